"""Resampling for live audio. soxr, which reads our files, works in blocks that would add 20 to 120 ms to a call."""

import functools
import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from contextcodec.streaming.arrays import NO_AUDIO, Audio

_REACH = 32
"""The filter's half-length in samples of the lower rate, and so its delay: 2 ms at 16 kHz."""
_CUTOFF = 0.95
_KAISER_BETA = 7.0


@functools.lru_cache(maxsize=32)
def _filters(up: int, down: int) -> Audio:
    """A windowed sinc [up, taps] for each place between two input samples where an output sample can fall."""
    scale = min(1, up / down)
    half = math.ceil(_REACH / scale)
    distance = np.arange(1 - half, half + 1) - np.arange(up)[:, None] / up
    taps = np.sinc(_CUTOFF * scale * distance) * np.i0(_KAISER_BETA * np.sqrt(1 - (distance / half) ** 2))
    filters: Audio = (taps / taps.sum(axis=1, keepdims=True)).astype(np.float32)
    return filters


class Resampler:
    """Changes the rate of one stream, in pieces of any size. Output sample 0 lines up with input sample 0."""

    def __init__(self, from_rate: int, to_rate: int) -> None:
        common = math.gcd(from_rate, to_rate)
        self._up, self._down = to_rate // common, from_rate // common
        self._filters = _filters(self._up, self._down)
        self._half = self._filters.shape[1] // 2
        self._history = np.zeros(self._half - 1, np.float32)
        self._position = 0  # Where the next output's window starts in the history, in 1/up of a sample.

    def push(self, audio: Audio) -> Audio:
        if self._up == self._down:
            return audio
        history = np.concatenate([self._history, audio])
        positions = np.arange(self._position, (len(history) - 2 * self._half + 1) * self._up, self._down)
        used, self._position = divmod(self._position + len(positions) * self._down, self._up)
        self._history = history[used:]
        if not len(positions):
            return NO_AUDIO
        starts, fractions = np.divmod(positions, self._up)
        windows = sliding_window_view(history, 2 * self._half)[starts]
        resampled: Audio = np.einsum("st,st->s", windows, self._filters[fractions])
        return resampled

    def flush(self) -> Audio:
        """The rest of the output, up to the end of the input."""
        return NO_AUDIO if self._up == self._down else self.push(np.zeros(self._half, np.float32))
