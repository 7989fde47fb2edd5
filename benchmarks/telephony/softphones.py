"""baresip calls baresip through two gateways, twice, and each hangs up once. Needs root, for the capture.

python -m benchmarks.telephony.softphones SPEECH_FOLDER [--seconds 40] [--codec PCMU|PCMA|G722]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
import soxr

from benchmarks.calls.scoring import RATE, make_script, score
from benchmarks.telephony.common import dissected, line_script, open_files
from tests.gateway.sites import LOOPBACK, softphone, two_sites

_SPARE_S = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path)
    parser.add_argument("--seconds", type=float, default=40)
    parser.add_argument("--codec", choices=["PCMU", "PCMA", "G722"], default="PCMU")
    options = parser.parse_args()
    wide = options.codec == "G722"
    make = make_script if wide else lambda *given, **named: line_script(*given, **named)[0]
    scripts = [make(options.speech, options.seconds, seed=seed, after_s=_SPARE_S + 30) for seed in range(2)]
    with tempfile.TemporaryDirectory() as name, two_sites(folder := Path(name)) as sites, dissected(folder, sites):
        for at, script in enumerate(scripts):
            rate = RATE if wide else 8000
            soundfile.write(folder / f"{at}.wav", soxr.resample(script.audio, RATE, rate), rate)
        before = list(map(open_files, sites))
        with (
            softphone(folder / "a", sites[0].phone, folder / "0.wav", options.codec) as a,
            softphone(folder / "b", sites[1].phone, folder / "1.wav", options.codec) as b,
        ):
            for seconds, first, second in ((1, b, a), (max(s.spans[-1][1] for s in scripts) / RATE + 1, a, b)):
                a.command("dial", f"sip:201@{LOOPBACK}:{sites[0].sip}")
                b.expect("CALL_INCOMING")
                b.command("accept")
                a.expect("CALL_ESTABLISHED")
                time.sleep(seconds)
                first.command("hangup")
                first.expect("CALL_CLOSED")
                second.expect("CALL_CLOSED")
        print(f"open files of the gateways: {before} before, {list(map(open_files, sites))} after")
        for script, phone in zip(scripts, (b, a), strict=True):
            heard, rate = soundfile.read(phone.recording(), dtype="float32")
            changes = [each.stoi_change for each in score(script, soxr.resample(heard, rate, RATE), late_s=0.5)]
            print(
                f"{len(changes)} utterances: STOI against roundtrip {np.mean(changes):+.4f} (worst {min(changes):+.3f})"
            )


if __name__ == "__main__":
    main()
