"""The engine and the server beside Mimi, Opus and Codec2, each on one core in one run, as JSON.

    python -m benchmarks.capacity.peers SPEECH_FOLDER

A peer's figure is the seconds of speech that it encodes and decodes in a second, at its best of three tries. It is
given whole clips, which spares it the cost of streaming.
"""

import argparse
import json
import os
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from contextcodec.bench.process import COMMAND
from contextcodec.model.evaluation.codecs import PEERS
from contextcodec.streaming.arrays import Audio
from contextcodec.streaming.codec.bundle import SAMPLE_RATE
from contextcodec.streaming.files.audio import read_audio

CLIP_SECONDS = {"mimi-1100": 4, "opus-6000": 120, "codec2-1200": 120}


def fastest(work: Callable[[], object], tries: int = 3) -> float:
    times = []
    for _ in range(tries):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def load_speech(folder: Path, seconds: int) -> Audio:
    pieces: list[Audio] = []
    for path in sorted(path for path in folder.rglob("*") if path.suffix in (".flac", ".wav")):
        with read_audio(path) as clip:
            pieces += clip
        if sum(map(len, pieces)) >= seconds * SAMPLE_RATE:
            return np.concatenate(pieces)
    raise SystemExit(f"{folder} holds less than {seconds} s of FLAC or WAV")


def measure_peers(speech: Audio) -> dict[str, float]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    torch.set_num_threads(1)
    figures = {}
    for name, seconds in CLIP_SECONDS.items():
        peer, clip = PEERS[name], speech[: seconds * SAMPLE_RATE]
        if problem := peer.missing():
            raise SystemExit(f"{name} {problem}")
        figures[name] = round(seconds / fastest(partial(peer.roundtrip, clip)), 1)
    left, right = torch.randn(512, 1024), torch.randn(1024, 1024)
    figures["matmul_gflops"] = round(2 * 512 * 1024 * 1024 / fastest(lambda: left @ right, 30) / 1e9, 1)
    os.sched_setaffinity(0, cores)
    return figures


def bench(*arguments: str) -> Any:
    return json.loads(subprocess.check_output([*COMMAND, "bench", *arguments, "--json"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("speech", type=Path, help="a folder with two minutes of speech or more")
    speech = load_speech(parser.parse_args().speech, max(CLIP_SECONDS.values()))
    before = measure_peers(speech)
    ours = {part: bench(part) for part in ("engine", "server")}
    # A shared machine's speed drifts, so each peer gets the better of its turns before and after.
    peers = {name: max(figure, before[name]) for name, figure in measure_peers(speech).items()}
    ratios = {
        part: {name: round(result["streams_per_core"] / peers[name], 2) for name in CLIP_SECONDS}
        for part, result in ours.items()
    }
    print(json.dumps({"peers": peers, "times_each_peer": ratios, **ours}, indent=1))


if __name__ == "__main__":
    main()
