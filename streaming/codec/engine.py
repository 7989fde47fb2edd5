"""The batched engine: any number of streams share one copy of the weights, and each owns a row of state."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from contextcodec.streaming.arrays import Audio, Frames, Indices, sanitise
from contextcodec.streaming.codec.bundle import DECODER, EMPTY_HISTORY, ENCODER, Bundle, Manifest
from contextcodec.streaming.codec.graphs import load_graph
from contextcodec.streaming.codec.packing import LOST, RATE_SHIFT, Layout
from contextcodec.streaming.errors import CodecError

In = TypeVar("In", bound=np.generic)
Out = TypeVar("Out", bound=np.generic)

BATCH_ROWS = 128
"""The most rows in one call of a graph. Larger batches fall out of the processor's cache, and gain nothing."""
_BATCH_BYTES = 2**25
"""Of state, for the same reason. Only an attention cache comes near it."""


def stream_bytes(manifest: Manifest) -> int:
    """The state of one stream, both ways."""
    return 4 * (manifest.encoder_state + manifest.decoder_state) + manifest.encoder_history + manifest.decoder_history


def batch_rows(manifest: Manifest) -> int:
    return max(min(BATCH_ROWS, _BATCH_BYTES // stream_bytes(manifest)), 1)


class Bank(ABC, Generic[In, Out]):
    """One direction of the codec for up to `capacity` streams.

    One thread at a time may step. Another may open rows meanwhile, but may not close a row that is in the step.
    """

    def __init__(self, bundle: Bundle, graph: str, state: int, history: int, capacity: int) -> None:
        self.manifest = bundle.manifest
        self.layout = Layout(bundle.manifest)
        self._graph = load_graph(bundle, graph)
        self._state = np.zeros((capacity, state), np.float32)
        self._history = np.zeros((capacity, history), np.uint8)
        self._phase = np.zeros(capacity, np.int32)
        self._rate = np.zeros(capacity, np.int32)
        self._batch_rows = batch_rows(self.manifest)
        self._free = list(reversed(range(capacity)))

    def open(self, bitrate: int, first_frame: int = 0) -> int:
        """Start a stream, and return its row."""
        rate = self.layout.rate_index(bitrate)
        if not self._free:
            raise CodecError(f"all {len(self._state)} streams of the engine are in use")
        row = self._free.pop()
        self._state[row], self._history[row] = 0, EMPTY_HISTORY
        self._phase[row], self._rate[row] = first_frame % self.layout.phases, rate
        return row

    def close(self, row: int) -> None:
        self._free.append(row)

    def seek(self, row: int, number: int) -> None:
        """Make the row's next frame the one with this number, as after frames that were left out."""
        self._phase[row] = number % self.layout.phases

    def copy(self, source: int, target: int) -> None:
        """Make one row carry on from where another stands."""
        for array in (self._state, self._history, self._phase, self._rate):
            array[target] = array[source]

    @contextmanager
    def stream(self, bitrate: int) -> Iterator[int]:
        row = self.open(bitrate)
        try:
            yield row
        finally:
            self.close(row)

    def step(self, rows: Sequence[int] | Indices, batch: NDArray[In]) -> NDArray[Out]:
        """Advance each of `rows` by the one frame that `batch` holds for it."""
        if len(rows) <= self._batch_rows:
            return self._step(np.asarray(rows, np.int32), batch)
        half = len(rows) // 2
        return np.concatenate([self.step(rows[:half], batch[:half]), self.step(rows[half:], batch[half:])])

    def _advance(self, rows: Indices, **inputs: NDArray[Any]) -> NDArray[Any]:
        output: NDArray[Any]
        inputs["state"], inputs["history"] = self._state[rows], self._history[rows]
        output, state, history = self._graph.run(None, inputs)
        # Recurrent state would keep a NaN for the rest of the call, so such a stream starts afresh.
        if not np.isfinite(state).all():
            broken = ~np.isfinite(state).all(axis=1)
            state[broken] = output[broken] = 0
        self._state[rows], self._history[rows] = state, history
        self._phase[rows] = (inputs["phase"] + 1) % self.layout.phases
        return output

    @abstractmethod
    def _step(self, rows: Indices, batch: NDArray[In]) -> NDArray[Out]: ...


class EncoderBank(Bank[np.float32, np.int64]):
    """Audio [rows, frame_samples] to frames [rows]."""

    def __init__(self, bundle: Bundle, capacity: int) -> None:
        super().__init__(bundle, ENCODER, bundle.manifest.encoder_state, bundle.manifest.encoder_history, capacity)

    def set_bitrate(self, row: int, bitrate: int) -> None:
        """Call it only before a frame of phase 0."""
        self._rate[row] = self.layout.rate_index(bitrate)

    def _step(self, rows: Indices, batch: Audio) -> Frames:
        phase, rate = self._phase[rows], self._rate[rows]
        return self.layout.join(self._advance(rows, audio=sanitise(batch), phase=phase, rate=rate), phase, rate)


class DecoderBank(Bank[np.int64, np.float32]):
    """Frames [rows] to audio [rows, frame_samples]. Each frame names its bit rate; `LOST` is concealed."""

    def __init__(self, bundle: Bundle, capacity: int) -> None:
        super().__init__(bundle, DECODER, bundle.manifest.decoder_state, bundle.manifest.decoder_history, capacity)

    def _step(self, rows: Indices, batch: Frames) -> Audio:
        lost, phase = batch == LOST, self._phase[rows]
        rate = np.where(lost, self._rate[rows], batch >> RATE_SHIFT).astype(np.int32)
        self._rate[rows] = rate
        symbols = self.layout.split(np.maximum(batch, 0), phase, rate)
        return self._advance(rows, symbols=symbols, phase=phase, rate=rate, lost=lost)
