"""Turns the user's choices into the clips, conditions, codecs and metrics of a run, before any slow work starts."""

import functools
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from contextcodec.model.data.layouts import Utterance
from contextcodec.model.evaluation.clips import list_clips, read_clip
from contextcodec.model.evaluation.codecs import OURS, PEERS, UNCODED, own_codecs
from contextcodec.model.evaluation.conditions import Condition, all_conditions
from contextcodec.model.evaluation.metrics import MEASURES, make_metric
from contextcodec.model.evaluation.scores import Metric, UnscorableError
from contextcodec.streaming.arrays import Audio
from contextcodec.streaming.codec.bundle import find_bundle
from contextcodec.streaming.errors import CodecError

_DEFAULT_CODECS = f"{UNCODED},{OURS},codec2-1200,opus"


@dataclass(frozen=True)
class Choices:
    """The command's options. Codecs, conditions and measures are lists with commas, as `choose` reads them."""

    codecs: str | None
    conditions: str
    measures: str
    model: str
    language: str
    whisper: str
    noise: Path | None
    music: Path | None
    limit: int | None


@dataclass(frozen=True)
class Plan:
    folder: Path
    utterances: list[Utterance]
    model: str
    model_id: str
    language: str
    codecs: list[str]
    conditions: dict[str, Condition]
    metrics: list[Metric]
    notes: list[str]

    def codecs_for(self, condition: str) -> list[str]:
        needs_concealment = self.conditions[condition].needs_concealment
        return [codec for codec in self.codecs if codec.startswith(OURS) or not needs_concealment]


def choose(kind: str, wanted: str, known: Iterable[str]) -> list[str]:
    """The names in a list such as `mimi,codec2-700c`. A name up to its dash is its whole family, and `all` is all."""
    known, chosen = list(known), set[str]()
    for word in wanted.replace(",", " ").split() or [""]:
        matches = [name for name in known if word.lower() in ("all", name.lower(), name.partition("-")[0])]
        if not matches:
            raise CodecError(f"unknown {kind} {word!r}: choose from {', '.join(known)}, or all")
        chosen.update(matches)
    return [name for name in known if name in chosen]


def make_plan(folder: Path, saved_audio: Path, choices: Choices) -> Plan:
    not_clips = [path for path in (saved_audio, choices.noise, choices.music) if path]
    utterances = list_clips(folder, not_clips, choices.limit)
    notes: list[str] = []
    codecs = _choose_codecs(choices, notes)
    conditions = _choose_conditions(choices, folder, utterances, notes)
    if lossy := [name for name, condition in conditions.items() if condition.needs_concealment]:
        if not any(codec.startswith(OURS) for codec in codecs):
            raise CodecError(f"only {OURS} is tested under {', '.join(lossy)}: add it to --codecs")
        if not all(codec.startswith(OURS) for codec in codecs):
            notes.append(f"Only {OURS} is tested under {', '.join(lossy)}.")
    metrics = []
    for measure in choose("measure", choices.measures, MEASURES):
        if metric := make_metric(measure, choices.language, choices.whisper):
            metrics.append(metric)
        else:
            notes.append(f"The measure {measure} is left out: it knows only English.")
    model, model_id = choices.model, find_bundle(choices.model).manifest.id
    return Plan(folder, utterances, model, model_id, choices.language, codecs, conditions, metrics, notes)


def _choose_codecs(choices: Choices, notes: list[str]) -> list[str]:
    """A peer that is not installed is an error if it was named, and a note if it came with `all` or the default."""
    codecs = choose("codec", choices.codecs or _DEFAULT_CODECS, [UNCODED, *own_codecs(choices.model), *PEERS])
    missing = {name: advice for name in codecs if name in PEERS and (advice := PEERS[name].missing())}
    for name, advice in missing.items():
        if (choices.codecs or "all").lower() != "all":
            raise CodecError(f"{name} {advice}")
        notes.append(f"The codec {name} is left out. It {advice}.")
    return [name for name in codecs if name not in missing]


def _choose_conditions(
    choices: Choices, folder: Path, utterances: Sequence[Utterance], notes: list[str]
) -> dict[str, Condition]:
    known = all_conditions(choices.noise, choices.music, functools.cache(lambda: _two_talkers(folder, utterances)))
    names = choose("condition", choices.conditions, dict.fromkeys([*known, "noise"]))
    if "noise" in names and not choices.noise:
        if choices.conditions.lower() != "all":
            raise CodecError("the condition noise needs a recording of noise: name one with --noise FILE")
        notes.append("The condition noise is left out. It needs a recording: name one with --noise FILE.")
        names.remove("noise")
    for option, path, name in (("--noise", choices.noise, "noise"), ("--music", choices.music, "after-music")):
        if path and name not in names:
            notes.append(f"The recording of {option} is not used: add {name} to --conditions.")
    baselines = {known[name].baseline for name in names}
    return {name: condition for name, condition in known.items() if name in names or name in baselines}


def _two_talkers(folder: Path, utterances: Sequence[Utterance]) -> list[Audio]:
    """The first and the last clip that can be read: the list is sorted, so they are likeliest to differ in speaker."""
    voices = []
    for candidates in (utterances, utterances[::-1]):
        for utterance in candidates:
            with suppress(UnscorableError):
                voices.append(read_clip(folder, utterance).audio)
                break
    if voices[0].tobytes() == voices[1].tobytes():
        raise UnscorableError("is the only clip, and two talkers take two")
    return voices
