"""Measures the engine on this machine, with real speech, on one core."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from contextcodec.client.terminal.demo import SAMPLE
from contextcodec.streaming.arrays import Audio
from contextcodec.streaming.codec.bundle import Bundle, find_bundle
from contextcodec.streaming.codec.engine import BATCH_ROWS, DecoderBank, EncoderBank
from contextcodec.streaming.codec.framing import Framer
from contextcodec.streaming.codec.stream import Decoder, Encoder
from contextcodec.streaming.files.audio import load_audio

_BATCHES = (1, 8, 32, 64, BATCH_ROWS)
_WARM_UP_STEPS = 4


@dataclass(frozen=True)
class BatchResult:
    streams: int
    step_ms: float
    """The mean time to encode and decode one frame of every stream."""
    streams_per_core: float


@dataclass(frozen=True)
class EngineResult:
    model: str
    bitrate: int
    streams_per_core: float
    """Seconds of speech encoded and decoded in one second, at the best batch size."""
    single_stream_ms: float
    """The median time of a frame through `Encoder` and `Decoder`."""
    single_stream_p99_ms: float
    cpu_share: float
    """Processor time over wall time. Well under 1, other programs had the core, and the figures are too low."""
    batches: list[BatchResult]


def measure_engine(model: str, bitrate: int | None, seconds: float) -> EngineResult:
    bundle, each_s = find_bundle(model), seconds / (len(_BATCHES) + 1)
    encoder, decoder = Encoder(bitrate, model), Decoder(bitrate, model)
    bitrate = encoder.bitrate
    speech = np.concatenate(list(Framer(bundle.manifest).cut([load_audio(SAMPLE)])))

    def one_stream(step: int) -> None:
        for frame in encoder.encode(speech[step % len(speech)]):
            decoder.decode(frame)

    wall, processor = time.perf_counter(), time.process_time()
    median, worst = np.percentile(_time_steps(one_stream, each_s), [50, 99])
    batches = [_measure_batch(bundle, bitrate, speech, streams, each_s) for streams in _BATCHES]
    share = (time.process_time() - processor) / (time.perf_counter() - wall)
    best = max(batch.streams_per_core for batch in batches)
    return EngineResult(bundle.manifest.id, bitrate, best, round(median, 3), round(worst, 3), round(share, 2), batches)


def _measure_batch(bundle: Bundle, bitrate: int, speech: Audio, streams: int, seconds: float) -> BatchResult:
    """As in a server, the streams differ in phase and in what they say."""
    encoders, decoders = EncoderBank(bundle, streams), DecoderBank(bundle, streams)
    encoding = np.array([encoders.open(bitrate, first) for first in range(streams)], np.int32)
    decoding = np.array([decoders.open(bitrate, first) for first in range(streams)], np.int32)
    places = np.arange(streams) * len(speech) // streams

    def all_streams(step: int) -> None:
        decoders.step(decoding, encoders.step(encoding, speech[(places + step) % len(speech)]))

    step_ms = float(np.mean(_time_steps(all_streams, seconds)))
    return BatchResult(streams, round(step_ms, 3), round(streams * bundle.manifest.frame_ms / step_ms, 1))


def _time_steps(run: Callable[[int], None], seconds: float) -> list[float]:
    """The milliseconds of each step that fits in `seconds`, and of at least one."""
    for step in range(_WARM_UP_STEPS):
        run(step)
    marks = [time.perf_counter()]
    while len(marks) < 2 or marks[-1] - marks[0] < seconds:
        run(_WARM_UP_STEPS + len(marks) - 1)
        marks.append(time.perf_counter())
    return list(1000 * np.diff(marks))
