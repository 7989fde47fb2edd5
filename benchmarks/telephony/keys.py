"""Whether speech is ever taken for a key, at two sample rates and at every alignment of the detector's windows.

python -m benchmarks.telephony.keys SPEECH_FOLDER
"""

import argparse
from pathlib import Path

from numpy.lib.stride_tricks import sliding_window_view

from contextcodec.gateway.media.tones import HOP, WINDOW, find_keys
from contextcodec.streaming.files.audio import AUDIO_SUFFIXES, load_audio
from tests.gateway.rig import from_line, keys_in, line_audio
from tests.support import RATE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path)
    seconds, keys, windows, hits = 0.0, "", 0, 0
    for path in sorted(parser.parse_args().speech.rglob("*")):
        if path.suffix.lower() in AUDIO_SUFFIXES:
            wide = load_audio(path)
            seconds += len(wide) / RATE
            for audio in (wide, from_line(line_audio(wide))):
                for shift in range(0, HOP, 20):
                    found, _ = find_keys(sliding_window_view(audio[shift:], WINDOW)[::HOP])
                    keys, windows, hits = keys + keys_in(audio[shift:]), windows + len(found), hits + sum(found != "")
    print(f"{seconds / 60:.1f} minutes, each heard 16 ways: {len(keys)} keys {keys}")
    print(f"{hits} of {windows} windows looked like a key, and would mute their frame")


if __name__ == "__main__":
    main()
