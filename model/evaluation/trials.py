"""Runs each clip through each condition and codec, and scores it by each metric."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from tqdm import tqdm

from contextcodec.model.evaluation.cache import Cache, digest
from contextcodec.model.evaluation.clips import Clip, read_clip
from contextcodec.model.evaluation.codecs import PEERS, UNCODED, own_codecs
from contextcodec.model.evaluation.conditions import Stimulus
from contextcodec.model.evaluation.listening import Excerpt, make_excerpt
from contextcodec.model.evaluation.plan import Plan
from contextcodec.model.evaluation.scores import Metric, Pair, Score, Scores, UnscorableError
from contextcodec.model.evaluation.signal_measures import align, peak_dbfs
from contextcodec.streaming.arrays import Audio, from_pcm, to_pcm
from contextcodec.streaming.errors import CodecError, printable
from contextcodec.streaming.files.audio import write_wav


@dataclass(frozen=True)
class Example:
    """A clip to be heard on the page, with each codec's whole output."""

    name: str
    stimulus: Stimulus
    outputs: dict[str, Audio]


@dataclass
class Outcome:
    scores: dict[tuple[str, str], dict[str, Scores]] = field(default_factory=lambda: defaultdict(dict))
    """By condition and codec, then by clip."""
    examples: dict[str, list[Example]] = field(default_factory=lambda: defaultdict(list))
    """By condition."""
    excerpts: list[Excerpt] = field(default_factory=list)
    """For the listening test."""
    problems: dict[tuple[str, str], list[str]] = field(default_factory=lambda: defaultdict(list))
    """Where each arose, by clip and reason. The list is empty for a problem with the clip itself."""
    seconds: dict[str, float] = field(default_factory=dict)
    """The length of each clip that was read."""
    untranscribed: list[str] = field(default_factory=list)


class Trials:
    """One clip at a time, so that the audio of a large folder is never all in memory."""

    def __init__(
        self, plan: Plan, cache: Cache, examples: int, listening_trials: int, saved_audio: Path | None
    ) -> None:
        self._plan, self._cache, self._examples, self._saved_audio = plan, cache, examples, saved_audio
        compared = sum(len(plan.codecs_for(condition)) > 1 for condition in plan.conditions)
        self._excerpts = math.ceil(listening_trials / max(compared, 1))
        self._own_codecs = own_codecs(plan.model)
        self._stems = Counter(utterance.path.with_suffix("") for utterance in plan.utterances)
        self._outputs: dict[bytes, Audio] = {}
        self._outcome = Outcome()

    def run(self) -> Outcome:
        plan, outcome = self._plan, self._outcome
        rows = sum(len(plan.codecs_for(condition)) for condition in plan.conditions)
        with tqdm(total=rows * len(plan.utterances), unit="trial", mininterval=2, smoothing=0) as progress:
            for done, utterance in enumerate(plan.utterances, 1):
                name = printable(utterance.path.relative_to(plan.folder).as_posix())
                try:
                    clip = read_clip(plan.folder, utterance)
                except UnscorableError as error:
                    outcome.problems[name, str(error)] = []
                else:
                    self._run_clip(name, clip, progress.update)
                progress.update(done * rows - progress.n)
        if not outcome.seconds:
            name, reason = next(iter(outcome.problems))
            raise CodecError(f"none of the clips in {plan.folder} can be scored: {name} {reason}")
        return outcome

    def _run_clip(self, name: str, clip: Clip, advance: Callable[[], object]) -> None:
        outcome = self._outcome
        self._outputs.clear()
        outcome.seconds[name] = clip.seconds
        if clip.remark:
            outcome.problems[name, clip.remark] = []
        elif clip.text is None:
            outcome.untranscribed.append(name)
        for title, condition in self._plan.conditions.items():
            try:
                stimulus = condition.apply(clip)
            except UnscorableError as error:
                outcome.problems[name, str(error)].append(title)
                continue
            outputs = {}
            for codec in self._plan.codecs_for(title):
                outputs[codec] = output = self._code(codec, stimulus)
                outcome.scores[title, codec][name] = self._score(stimulus, output, name, f"{title}/{codec}")
                if self._saved_audio:
                    with write_wav(self._saved_audio / title / codec / self._saved_name(clip)) as write:
                        write(output)
                advance()
            if self._is_due(len(outcome.examples[title]), self._examples):
                outcome.examples[title].append(Example(name, stimulus, outputs))
            kept = sum(excerpt.condition == title for excerpt in outcome.excerpts)
            if self._is_due(kept, self._excerpts) and (excerpt := make_excerpt(name, title, stimulus, outputs)):
                outcome.excerpts.append(excerpt)

    def _is_due(self, kept: int, wanted: int) -> bool:
        """Whether to keep this clip, if those kept are to be spread through the folder, and so over its speakers."""
        return kept * len(self._plan.utterances) < wanted * len(self._outcome.seconds)

    def _saved_name(self, clip: Clip) -> Path:
        shares_stem = self._stems[self._plan.folder / clip.path.with_suffix("")] > 1
        return Path(f"{clip.path}.wav") if shares_stem else clip.path.with_suffix(".wav")

    def _code(self, codec: str, stimulus: Stimulus) -> Audio:
        """The codec's output, rounded to 16 bits as in a file."""
        audio = stimulus.audio
        if codec == UNCODED:
            return audio
        if codec in PEERS:
            pcm = self._cache.fetch((codec, audio), lambda: to_pcm(PEERS[codec].roundtrip(audio)).tobytes())
            return from_pcm(np.frombuffer(pcm, "<i2"))
        # Not kept between runs: it is quick, and a change to the engine must show even though the model is the same.
        key = digest(codec, audio, sorted(stimulus.lost))
        if key not in self._outputs:
            self._outputs[key] = from_pcm(to_pcm(self._own_codecs[codec](audio, stimulus.lost)))
        return self._outputs[key]

    def _score(self, stimulus: Stimulus, output: Audio, name: str, place: str) -> Scores:
        decoded = align(stimulus.reference, output[stimulus.start :])
        pair = Pair(stimulus.reference, decoded, stimulus.text, stimulus.narrowband)
        scores = {"peak": peak_dbfs(output)}
        if stimulus.has_prelude:
            scores["prelude_peak"] = peak_dbfs(output[: stimulus.start])
        for metric in self._plan.metrics:
            if metric.needs_text and pair.text is None:
                continue
            try:
                scores |= self._measure(metric, pair)
            except UnscorableError as error:
                self._outcome.problems[name, str(error)].append(f"{place}/{metric.name}")
        return scores

    def _measure(self, metric: Metric, pair: Pair) -> Scores:
        text = pair.text if metric.needs_text else None
        inputs = (metric.method, pair.reference, pair.decoded, pair.narrowband, text)
        kept = json.loads(self._cache.fetch(inputs, lambda: json.dumps(metric.score(pair)).encode()))
        scores = {figure: Score(*score) for figure, score in kept.items()}
        if not all(np.isfinite(score.total) for score in scores.values()):
            raise UnscorableError("got a score that is not a number")
        return scores
