"""The file commands as whole processes: wall time and peak memory, on the speech of a folder repeated to length.

python -m benchmarks.capacity.files SPEECH_FOLDER
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path

import soundfile

from contextcodec.streaming.codec.bundle import SAMPLE_RATE

SECONDS = (5, 180, 1800)
REPEATS = 3


def write_speech(folder: Path, seconds: int, target: Path) -> None:
    left = seconds * SAMPLE_RATE
    with soundfile.SoundFile(target, "w", SAMPLE_RATE, 1) as file:
        for path in cycle(sorted(folder.glob("*.flac"))):
            clip = soundfile.read(path, frames=left, dtype="int16")[0]
            file.write(clip)
            if not (left := left - len(clip)):
                return


def run(*arguments: object) -> tuple[float, float]:
    """Seconds and megabytes, on one core."""
    command = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0))), sys.executable, "-m", "contextcodec"]
    started = time.perf_counter()
    with subprocess.Popen([*command, *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments[0]} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path, help="a folder of FLAC files at 16 kHz")
    parser.add_argument("--seconds", type=int, nargs="+", default=SECONDS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        speech, coded, decoded = (Path(name, file) for file in ("in.wav", "coded.ccx", "out.wav"))
        for seconds in options.seconds:
            write_speech(options.speech, seconds, speech)
            for job in (("encode", speech, coded), ("decode", coded, decoded), ("roundtrip", speech, decoded)):
                wall, memory = sorted(run(*job) for _ in range(REPEATS))[REPEATS // 2]
                print(f"{seconds} s, {job[0]}: {wall:.2f} s, {seconds / wall:.0f} times real time, {memory:.0f} MB")


if __name__ == "__main__":
    main()
