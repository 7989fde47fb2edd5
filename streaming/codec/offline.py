"""One whole stream, many frames to a step, for files. The frames are those that `engine` gives one at a time."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from contextcodec.streaming.arrays import Audio, Frames, sanitise
from contextcodec.streaming.codec.bundle import EMPTY_HISTORY, RUN_DECODER, RUN_ENCODER, Bundle, hidden_symbols
from contextcodec.streaming.codec.graphs import load_graph
from contextcodec.streaming.codec.packing import LOST, Layout


class _Stream:
    def __init__(self, bundle: Bundle, bitrate: int, graph: str, state: int, history: int) -> None:
        self.layout = Layout(bundle.manifest)
        self.phase = np.arange(bundle.manifest.run_frames, dtype=np.int32) % self.layout.phases
        self.rate = np.full_like(self.phase, self.layout.rate_index(bitrate))
        self._graph = load_graph(bundle, graph)
        self._carried = {
            "phase": self.phase[:1],
            "rate": self.rate[:1],
            "state": np.zeros((1, state), np.float32),
            "history": np.full((1, history), EMPTY_HISTORY, np.uint8),
        }

    def advance(self, **inputs: NDArray[Any]) -> NDArray[Any]:
        output: NDArray[Any]
        output, self._carried["state"], self._carried["history"] = self._graph.run(None, inputs | self._carried)
        return output


def encode_runs(bundle: Bundle, bitrate: int, pieces: Iterable[Audio]) -> Iterator[Frames]:
    """From pieces of a stream's audio, each [frames, frame_samples]."""
    manifest = bundle.manifest
    stream = _Stream(bundle, bitrate, RUN_ENCODER, manifest.encoder_state, manifest.encoder_history)
    for audio, count in _regroup(pieces, manifest.run_frames):
        yield stream.layout.join(stream.advance(audio=sanitise(audio)), stream.phase, stream.rate)[:count]


def decode_runs(bundle: Bundle, bitrate: int, pieces: Iterable[Frames], only: str | None = None) -> Iterator[Audio]:
    """`only` names one of the model's streams, to play alone."""
    manifest = bundle.manifest
    hidden = hidden_symbols(manifest.streams, only)
    stream = _Stream(bundle, bitrate, RUN_DECODER, manifest.decoder_state, manifest.decoder_history)
    for frames, count in _regroup(pieces, manifest.run_frames):
        symbols = stream.layout.split(np.maximum(frames, 0), stream.phase, stream.rate)
        symbols[:, hidden] = -1
        yield stream.advance(symbols=symbols, lost=frames == LOST)[:count]


def _regroup(pieces: Iterable[NDArray[Any]], size: int) -> Iterator[tuple[NDArray[Any], int]]:
    """Runs of `size` frames, and how many of each are real. The codec is causal, so padding the last is harmless."""
    held = None
    for piece in pieces:
        held = piece if held is None else np.concatenate([held, piece])
        while len(held) >= size:
            yield held[:size], size
            held = held[size:]
    if held is not None and len(held):
        yield np.concatenate([held, np.zeros((size - len(held), *held.shape[1:]), held.dtype)]), len(held)
