"""Chooses the trials of the listening test."""

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from contextcodec.model.evaluation.conditions import Stimulus
from contextcodec.model.evaluation.loudness import loudness_lufs
from contextcodec.model.evaluation.signal_measures import align
from contextcodec.streaming.arrays import Audio
from contextcodec.streaming.codec.bundle import SAMPLE_RATE

_MAX_SAMPLES = 10 * SAMPLE_RATE
_FADE_SAMPLES = SAMPLE_RATE // 100


@dataclass(frozen=True, eq=False)
class Excerpt:
    """One clip under one condition. Its sounds are in step and of one length, so that timing tells nothing."""

    clip: str
    condition: str
    reference: Audio
    outputs: dict[str, Audio]


@dataclass(frozen=True)
class Comparison:
    """A trial, before a listener's browser has given it a place and sides."""

    excerpt: Excerpt
    codecs: tuple[str, str]


def make_excerpt(clip: str, condition: str, stimulus: Stimulus, outputs: dict[str, Audio]) -> Excerpt | None:
    """The start of the stretch that is scored, unless there is nothing to hear or to compare."""
    reference = _cut(stimulus.reference)
    if len(outputs) < 2 or not math.isfinite(loudness_lufs(reference)):
        return None
    heard = {codec: _cut(align(stimulus.reference, output[stimulus.start :])) for codec, output in outputs.items()}
    return Excerpt(clip, condition, reference, heard)


def _cut(audio: Audio) -> Audio:
    """Faded at both ends, since a cut in mid-word clicks."""
    ramp = np.arange(min(len(audio), _MAX_SAMPLES), dtype=np.float32) / _FADE_SAMPLES
    return np.asarray(audio[:_MAX_SAMPLES] * np.minimum(ramp, ramp[::-1]).clip(max=1))


def choose_comparisons(excerpts: Sequence[Excerpt], limit: int) -> list[Comparison]:
    """Up to `limit`, shared evenly among the pairs of codecs, then among the conditions, then among the clips."""
    left = [Comparison(excerpt, pair) for excerpt in excerpts for pair in itertools.combinations(excerpt.outputs, 2)]
    chosen, uses = list[Comparison](), Counter[Hashable]()
    while left and len(chosen) < limit:
        rarest = min(left, key=lambda comparison: [uses[group] for group in _groups(comparison)])
        left.remove(rarest)
        chosen.append(rarest)
        uses.update(_groups(rarest))
    return chosen


def _groups(comparison: Comparison) -> list[Hashable]:
    codecs, excerpt = comparison.codecs, comparison.excerpt
    return [codecs, (codecs, excerpt.condition), excerpt.condition, excerpt, ("clip", excerpt.clip)]
