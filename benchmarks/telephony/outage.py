"""A call on a trunk through a fade, or a change of the connecting gateway's address, or both.

python -m benchmarks.telephony.outage SPEECH_FOLDER [--fade 45] [--readdress] [--link-kbps 9.6] [--round-trip-ms 600]

Both ends talk with no pause, and each presses a key as the link comes back. Needs Linux and root.
"""

import argparse
import itertools
import time
from pathlib import Path

import numpy as np

from benchmarks.telephony.common import line_script
from benchmarks.telephony.phones import Handset, add_link_options, connections, two_offices
from contextcodec.streaming.arrays import level_dbfs
from tests.gateway.rig import from_line, pieces

_BEFORE_S, _AFTER_S = 10, 25
_SPEECH_DBFS = -40
"""Comfort noise is never this loud."""


def speech_times(handset: Handset) -> np.ndarray:
    levels = [level_dbfs(piece) for piece in from_line(bytes(handset.heard)).reshape(-1, 320)]
    return np.array(handset.arrived)[np.array(levels) > _SPEECH_DBFS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path)
    parser.add_argument("--fade", type=float, default=0, help="seconds")
    parser.add_argument("--readdress", action="store_true")
    add_link_options(parser, 9.6, 600)
    options = parser.parse_args()
    scripts = [line_script(options.speech, 20, seed=seed, pauses=False, before_s=0, after_s=0)[1] for seed in range(2)]
    with two_offices(options) as phones:
        if refusal := phones.call():
            raise SystemExit(refusal)
        (ends,) = phones.calls
        for handset, script in zip(ends, scripts, strict=True):
            handset.script = itertools.cycle(pieces(script))
        with phones.talking():
            time.sleep(_BEFORE_S)
            phones.link.wire.fade(options.fade)
            back = time.time() + options.fade
            if options.readdress:
                phones.link.readdress()
            time.sleep(max(back - time.time(), 0))
            for handset in ends:
                handset.press("5")
            time.sleep(_AFTER_S)
        print(f"the hang-up took {phones.hang_up():.1f} s; {connections(phones.sites[0])} WebSockets in all")
    for number, handset in enumerate(ends, 1):
        times = speech_times(handset) - back
        longest = int(np.diff(times).argmax())
        print(f"site {number}: the longest silence was from {times[longest]:+.1f} to {times[longest + 1]:+.1f} s")
        print(f"  keys: {[f'{key} at {at - back:+.1f} s' for at, key in handset.keys.values()]}")
    print("Times are from the moment at which the link came back.")


if __name__ == "__main__":
    main()
