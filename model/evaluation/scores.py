"""What a metric is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from contextcodec.streaming.arrays import Audio


class UnscorableError(Exception):
    """One clip cannot be scored. The run goes on, and the report gives this reason beside the clip's name."""


@dataclass(frozen=True)
class Pair:
    """Two signals at 16 kHz, lined up and of one length."""

    reference: Audio
    decoded: Audio
    text: str | None = None
    narrowband: bool = False


class Score(NamedTuple):
    """One clip's part in a figure, which is the sum of all totals over the sum of all weights.

    An error rate weighs a clip by its words, and so is the rate of the whole folder.
    """

    total: float
    weight: float = 1
    heard: str | None = None


Scores: TypeAlias = dict[str, Score]
"""By the names in `FIGURES`."""


@dataclass(frozen=True)
class Metric:
    name: str
    method: str
    """What does the scoring, as the report credits it. Results are cached under it."""
    score: Callable[[Pair], Scores]
    needs_text: bool = False


class Figure(NamedTuple):
    title: str
    decimals: int
    is_peak: bool = False
    """The highest of any clip is reported, not the mean."""


FIGURES = {
    "pesq": Figure("PESQ", 2),
    "pesq_nb": Figure("Narrowband PESQ", 2),
    "stoi": Figure("STOI", 3),
    "wer": Figure("Word errors, Whisper %", 1),
    "cer": Figure("Character errors, Whisper %", 1),
    "wer_ctc": Figure("Word errors, CTC %", 1),
    "dnsmos": Figure("DNSMOS", 2),
    "p808": Figure("P.808", 2),
    "speaker": Figure("Speaker similarity", 3),
    "peak": Figure("Peak dBFS", 1, is_peak=True),
    "prelude_peak": Figure("Prelude peak dBFS", 1, is_peak=True),
}
