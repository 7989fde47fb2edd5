"""Figures for a whole folder, with bootstrap confidence intervals."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from contextcodec.model.evaluation.scores import Score

_RESAMPLES = 2000
_PERCENTILES = (2.5, 97.5)


@dataclass(frozen=True)
class Estimate:
    value: float
    clips: int
    interval: tuple[float, float] | None = None
    """At 95 %. One clip gives none, and neither does a peak."""


def estimate(scores: Mapping[str, Score], minus: Mapping[str, Score] | None = None) -> Estimate | None:
    """A figure from its scores by clip, or its difference from another over the clips that both have.

    Both sides of a difference are resampled together, which takes out how hard each clip is: most of the spread.
    """
    sides = [scores] if minus is None else [scores, minus]
    names = [name for name in scores if name in sides[-1]]
    if not names:
        return None
    table = np.array([[(side[name].total, side[name].weight) for side in sides] for name in names], np.float64)

    def figure(rows: NDArray[np.int64]) -> float:
        totals, weights = table[rows].sum(axis=0).T
        return float(np.subtract.reduce(totals / weights))

    count, generator = len(names), np.random.default_rng(0)
    value = figure(np.arange(count))
    if count == 1:
        return Estimate(value, count)
    low, high = np.percentile([figure(generator.integers(count, size=count)) for _ in range(_RESAMPLES)], _PERCENTILES)
    return Estimate(value, count, (float(low), float(high)))
