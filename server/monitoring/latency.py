"""The stages of a frame's delay, and a histogram of each: over the last seconds, and since the start."""

import math
from collections import deque
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from contextcodec.streaming.codec.bundle import Manifest

DEADLINE_S = 0.04
WINDOW = 10
"""The folds, one a second, that a percentile covers."""
PERCENTILES = (50, 95, 99)
BUCKETS_S = (
    *(0.0005, 0.001, 0.002, 0.005, 0.015),
    *(step / 100 for step in range(1, 41)),  # So that Prometheus's percentiles are within 10 ms.
    *(0.42, 0.45, 0.5, 0.55, 0.6, 0.7, 0.8, 1.0, 1.5, 2.0, 5.0),
)
_BUCKETS_S = np.sort(BUCKETS_S)
_BINS_S = np.geomspace(2e-5, 70, 1500)
"""Each is 1 % wider than the last."""


class Stage(StrEnum):
    FRAMING = "framing"
    NETWORK = "network"
    CPU_WAIT = "cpu_wait"
    QUEUE = "queue"
    INFERENCE = "inference"
    JITTER_BUFFER = "jitter_buffer"


def framing_ms(packet_frames: int, manifest: Manifest) -> int:
    """The time to fill a packet, and the codec's look-ahead."""
    return packet_frames * manifest.frame_ms + manifest.lag_ms


def combined_p99(stages: list[list[float]]) -> float:
    """An estimate from each stage's percentiles. Their worst moments seldom meet, so the tails add as squares."""
    return sum(p50 for p50, _, _ in stages) + math.hypot(*(p99 - p50 for p50, _, p99 in stages))


class Histogram:
    """Append seconds to `pending`. `fold` counts them all at once."""

    def __init__(self) -> None:
        self.pending: list[float] = []
        self.sum = 0.0
        self._buckets = np.zeros(len(_BUCKETS_S) + 1, np.int64)
        self._recent: deque[NDArray[np.intp]] = deque(maxlen=WINDOW)

    def fold(self) -> None:
        seconds, self.pending = np.array(self.pending), []
        self.sum += float(seconds.sum())
        self._buckets += np.bincount(np.searchsorted(_BUCKETS_S, seconds), minlength=len(self._buckets))
        self._recent.append(np.bincount(np.searchsorted(_BINS_S[:-1], seconds), minlength=len(_BINS_S)))

    def buckets(self) -> list[tuple[float, int]]:
        """Each upper bound, and the count up to it since the start."""
        return list(zip([*_BUCKETS_S.tolist(), np.inf], self._buckets.cumsum().tolist(), strict=True))

    def percentiles_ms(self) -> list[float] | None:
        """None where nothing was measured, which is not the same as no delay."""
        counts = np.cumsum(sum(self._recent))
        if not counts[-1]:
            return None
        bins = np.searchsorted(counts, counts[-1] * np.array(PERCENTILES) / 100)
        return [round(1000 * seconds, 1) for seconds in _BINS_S[bins].tolist()]
