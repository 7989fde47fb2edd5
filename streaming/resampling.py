"""Resampling for live audio. Files go through FFmpeg's, with a longer filter and so more delay."""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from contextcodec.streaming.arrays import NO_AUDIO, Audio, Indices

_REACH = 32
"""The filter's half-length in samples of the lower rate, and so its delay: 2 ms at 16 kHz."""
_CUTOFF = 0.95
_KAISER_BETA = 7.0
_BLOCK_OUTPUTS = 48


class _Filter(NamedTuple):
    """A windowed sinc over one period, after which output and input samples line up again.

    Neighbouring outputs read nearly the same inputs, so a block of them is one product of a window with a matrix.
    """

    inputs: int
    outputs: int
    half: int
    """An output reads this many inputs on each side."""
    starts: NDArray[np.int64]
    """Where each block's window begins."""
    matrices: Audio
    """[blocks, window, outputs of a block]"""


@functools.lru_cache(maxsize=32)
def _design(from_rate: int, to_rate: int) -> _Filter:
    common = math.gcd(from_rate, to_rate)
    repeats = max(_BLOCK_OUTPUTS * common // to_rate, 1)
    inputs, outputs, scale = repeats * from_rate // common, repeats * to_rate // common, min(1, to_rate / from_rate)
    half = math.ceil(_REACH / scale)
    block = max(size for size in range(1, _BLOCK_OUTPUTS + 1) if outputs % size == 0)
    whole, part = np.divmod(np.arange(outputs) * inputs, outputs)
    distance = np.arange(1 - half, half + 1) - part[:, None] / outputs
    taps = np.sinc(_CUTOFF * scale * distance) * np.i0(_KAISER_BETA * np.sqrt(1 - (distance / half) ** 2))
    starts = whole[::block]
    offsets = whole - starts.repeat(block)
    rows = np.zeros((outputs, offsets.max() + 2 * half), np.float32)
    np.put_along_axis(rows, offsets[:, None] + np.arange(2 * half), taps / taps.sum(axis=1, keepdims=True), axis=1)
    return _Filter(inputs, outputs, half, starts, rows.reshape(len(starts), block, -1).transpose(0, 2, 1).copy())


class Resampler:
    """Changes the rate of one stream, in pieces of any size. Output sample 0 lines up with input sample 0."""

    def __init__(self, from_rate: int, to_rate: int) -> None:
        self._filter = None if from_rate == to_rate else _design(from_rate, to_rate)
        self._history = np.zeros(self._filter.half - 1 if self._filter else 0, np.float32)
        """The input from the first window of the current period on."""
        self._given = 0
        """The outputs of that period that have been returned."""

    def push(self, audio: Audio) -> Audio:
        if not self._filter:
            return audio
        inputs, outputs, half, starts, matrices = self._filter
        known, window = len(self._history) + len(audio), matrices.shape[1]
        ready = -(-(known - 2 * half + 1) * outputs // inputs)
        # Whole periods are computed. The outputs that read the padding are left for the next time.
        padded = np.concatenate([self._history, audio, np.zeros(inputs + window, np.float32)], dtype=np.float32)
        if ready <= self._given:
            self._history = padded[:known]
            return NO_AUDIO
        shape, size = (-(-ready // outputs), inputs, 1, window), padded.itemsize
        windows = np.ndarray(shape, np.float32, padded, strides=(inputs * size, size, 0, size))[:, starts]
        resampled: Audio = (windows @ matrices).reshape(-1)[self._given : ready]
        periods, self._given = divmod(ready, outputs)
        self._history = padded[periods * inputs : known].copy()
        return resampled

    def flush(self) -> Audio:
        """The rest of the output, up to the end of the input."""
        return self.push(np.zeros(self._filter.half, np.float32)) if self._filter else NO_AUDIO


class BatchResampler:
    """`Resampler` for many streams in step: a matrix that makes 10 ms from that 10 ms and the one before."""

    def __init__(self, from_rate: int, to_rate: int, capacity: int) -> None:
        self._size, made = from_rate // 100, to_rate // 100
        impulses = np.eye(2 * self._size, dtype=np.float32)
        self._matrix = np.array([Resampler(from_rate, to_rate).push(impulse)[-made:] for impulse in impulses])
        self.history = np.zeros((capacity, self._size), np.float32)

    def push(self, rows: Indices, audio: Audio) -> Audio:
        windows = windows_of(self.history, rows, audio, 2 * self._size, self._size)
        return (windows @ self._matrix).reshape(len(rows), -1)


def windows_of(history: Audio, rows: Indices, audio: Audio, size: int, hop: int) -> Audio:
    """Each row's windows [rows * count, size] that end in `audio`. `history` keeps what the next ones need."""
    joined = np.hstack([history[rows], audio])
    history[rows] = joined[:, hop - size :]
    return sliding_window_view(joined, size, axis=1)[:, ::hop].reshape(-1, size)
