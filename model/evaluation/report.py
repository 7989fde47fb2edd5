"""Sums up a run. A `Report` is the JSON file, field for field, and the page and the terminal show the same one."""

from collections.abc import Iterator
from dataclasses import dataclass

from contextcodec import __version__
from contextcodec.model.evaluation.codecs import OURS, PEERS
from contextcodec.model.evaluation.intervals import Estimate, estimate
from contextcodec.model.evaluation.plan import Plan
from contextcodec.model.evaluation.scores import FIGURES, Score, Scores
from contextcodec.model.evaluation.trials import Outcome
from contextcodec.streaming.errors import printable

Row = dict[str, Estimate]
"""By the names in `FIGURES`."""


@dataclass(frozen=True)
class ConditionReport:
    description: str
    codecs: dict[str, Row]
    baseline: str | None
    change: dict[str, Row]
    """Each codec here, minus itself under the baseline."""
    versus: dict[str, dict[str, Row]]
    """Each of our bit rates, minus each peer."""
    clips: dict[str, dict[str, dict[str, float | str]]]
    """By codec and clip: each figure, and under `FIGURE_heard` what a recogniser heard."""


@dataclass(frozen=True)
class Problem:
    clip: str
    reason: str
    where: list[str]

    def __str__(self) -> str:
        places = ", ".join(self.where[:3]) + (f" and {len(self.where) - 3} more" if len(self.where) > 3 else "")
        return f"{self.clip} {self.reason}" + (f" ({places})" if places else "")


@dataclass(frozen=True)
class Report:
    version: str
    model: str
    folder: str
    language: str
    files: int
    scored: int
    seconds: float
    methods: dict[str, str]
    notes: list[str]
    problems: list[Problem]
    untranscribed: list[str]
    conditions: dict[str, ConditionReport]


def make_report(plan: Plan, outcome: Outcome) -> Report:
    notes = list(plan.notes)
    if outcome.untranscribed and any(metric.needs_text for metric in plan.metrics):
        share = f"{len(outcome.untranscribed)} of {len(outcome.seconds)}"
        notes.append(f"Clips without a transcript are left out of the error rates: {share}.")
    return Report(
        version=__version__,
        model=plan.model_id,
        folder=printable(plan.folder.resolve().name),
        language=printable(plan.language),
        files=len(plan.utterances),
        scored=len(outcome.seconds),
        seconds=sum(outcome.seconds.values()),
        methods={metric.name: printable(metric.method) for metric in plan.metrics},
        notes=notes,
        problems=[Problem(clip, reason, where) for (clip, reason), where in outcome.problems.items()],
        untranscribed=outcome.untranscribed,
        conditions={name: _condition_report(name, plan, outcome) for name in plan.conditions},
    )


def _condition_report(name: str, plan: Plan, outcome: Outcome) -> ConditionReport:
    baseline = plan.conditions[name].baseline
    scores = {codec: outcome.scores[name, codec] for codec in plan.codecs_for(name)}
    peers = [codec for codec in scores if codec in PEERS]
    return ConditionReport(
        description=printable(plan.conditions[name].description),
        codecs={codec: _row(clips) for codec, clips in scores.items()},
        baseline=baseline,
        change={codec: _row(clips, outcome.scores[baseline, codec]) for codec, clips in scores.items() if baseline},
        versus={
            codec: {peer: _row(clips, scores[peer]) for peer in peers}
            for codec, clips in scores.items()
            if peers and codec.startswith(OURS)
        },
        clips={codec: {clip: dict(_values(own)) for clip, own in clips.items()} for codec, clips in scores.items()},
    )


def _row(clips: dict[str, Scores], minus: dict[str, Scores] | None = None) -> Row:
    row = {}
    for name, figure in FIGURES.items():
        scores = _column(clips, name)
        if figure.is_peak:
            if scores and minus is None:
                row[name] = Estimate(max(score.total for score in scores.values()), len(scores))
        elif result := estimate(scores, None if minus is None else _column(minus, name)):
            row[name] = result
    return row


def _column(clips: dict[str, Scores], figure: str) -> dict[str, Score]:
    return {clip: scores[figure] for clip, scores in clips.items() if figure in scores}


def _values(scores: Scores) -> Iterator[tuple[str, float | str]]:
    for figure, score in scores.items():
        yield figure, score.total / score.weight
        if score.heard is not None:
            yield f"{figure}_heard", score.heard
