"""Parameters, multiply-accumulates and real-time factors of bundles, on one thread.

python -m benchmarks.papers.sizes BUNDLE ...
"""

import argparse
import json
import time
from collections.abc import Callable

import numpy as np
import soundfile
import torch
from torch.utils.flop_counter import FlopCounterMode

from contextcodec import Decoder, Encoder
from contextcodec.client.terminal.demo import SAMPLE
from contextcodec.model.codec import Codec, find_weights
from contextcodec.model.config import FRAME, PHASES, SAMPLE_RATE
from contextcodec.streaming.codec.bundle import find_bundle
from contextcodec.streaming.codec.offline import decode_runs, encode_runs

SECONDS, RUNS = 10, 10
LIVE_RUNS = 1  # A run is 250 frames, each timed alike.


def multiply_accumulates(codec: Codec) -> float:
    """For a second of a stream, both ways, in matrix products and convolutions. Fourier transforms are not counted."""
    encoder, decoder = codec.encoder.initial_state(1), codec.decoder.initial_state(1)
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        for mode in torch.arange(PHASES).view(-1, 1, 1):
            symbols, encoder = codec.encoder.encode(torch.zeros(1, FRAME), mode, encoder)
            _, decoder = codec.decoder.decode(symbols, mode, mode < 0, decoder)
    return counter.get_total_flops() / 2 * SAMPLE_RATE / (PHASES * FRAME)


def real_time_factor(run: Callable[[], object], runs: int) -> float:
    began = time.perf_counter()
    for _ in range(runs):
        run()
    return (time.perf_counter() - began) / (runs * SECONDS)


def measure(model: str) -> dict[str, object]:
    bundle, speech = find_bundle(model), np.resize(soundfile.read(SAMPLE, dtype="float32")[0], SECONDS * SAMPLE_RATE)
    encoder, decoder = Encoder(model=model), Decoder(model=model)

    def whole() -> None:
        list(decode_runs(bundle, encoder.bitrate, encode_runs(bundle, encoder.bitrate, [speech.reshape(-1, FRAME)])))

    def live(audio: np.ndarray = speech) -> None:
        for frame in encoder.encode(audio):
            decoder.decode(frame)

    whole()
    live(speech[:SAMPLE_RATE])
    return {
        "model": model,
        "parameters": bundle.manifest.parameters,
        "gmac_a_second": round(multiply_accumulates(Codec.load(find_weights(model))) / 1e9, 3),
        "file_rtf": round(real_time_factor(whole, RUNS), 4),
        "live_rtf": round(real_time_factor(live, LIVE_RUNS), 4),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundles", nargs="+")
    for name in parser.parse_args().bundles:
        print(json.dumps(measure(name)), flush=True)
