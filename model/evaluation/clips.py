"""Lists the clips of a folder, and reads those that can be scored."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from contextcodec.model.data.layouts import Utterance, find_utterances
from contextcodec.model.evaluation.scores import UnscorableError
from contextcodec.streaming.arrays import NO_AUDIO, Audio, level_dbfs
from contextcodec.streaming.codec.bundle import SAMPLE_RATE
from contextcodec.streaming.errors import CodecError, describe
from contextcodec.streaming.files.audio import read_audio

MIN_SECONDS = 0.5
MAX_SECONDS = 30
"""Whisper hears no more, and PESQ's reference code overruns its arrays on a recording with over 50 pauses."""
_SILENCE_DBFS = -80


@dataclass(frozen=True)
class Clip:
    path: Path
    """Relative to the folder."""
    audio: Audio
    text: str | None
    remark: str | None = None
    """Why only part of it is scored."""

    @property
    def seconds(self) -> float:
        return len(self.audio) / SAMPLE_RATE


def list_clips(folder: Path, excluded: Sequence[Path], limit: int | None) -> list[Utterance]:
    """The clips to score, spread evenly if they are limited."""
    if not folder.is_dir():
        raise CodecError(f"{folder} is not a folder")
    others = [path.resolve() for path in excluded if not folder.resolve().is_relative_to(path.resolve())]

    def wanted(path: Path) -> bool:
        return not any(map(path.resolve().is_relative_to, others))

    found = [utterance for utterance in find_utterances(folder) if wanted(utterance.path)]
    if not found:
        raise CodecError(f"{folder} holds no audio files")
    count = min(len(found), limit or len(found))
    return [found[index * len(found) // count] for index in range(count)]


def read_start(path: Path, seconds: float) -> tuple[Audio, bool]:
    """Up to `seconds` of a recording, and whether it goes on."""
    kept, samples = [NO_AUDIO], round(seconds * SAMPLE_RATE)
    with read_audio(path) as pieces:
        for piece in pieces:
            kept.append(piece)
            if sum(map(len, kept)) > samples:
                break
    audio = np.concatenate(kept)
    return audio[:samples], len(audio) > samples


def is_silent(audio: Audio) -> bool:
    return level_dbfs(audio - audio.mean()) < _SILENCE_DBFS


def read_clip(folder: Path, utterance: Utterance) -> Clip:
    try:
        audio, goes_on = read_start(utterance.path, MAX_SECONDS)
    except (CodecError, OSError) as error:
        raise UnscorableError(describe(error).removeprefix(str(utterance.path)).lstrip(": ")) from error
    if len(audio) < MIN_SECONDS * SAMPLE_RATE:
        raise UnscorableError(f"is shorter than {MIN_SECONDS} s")
    if is_silent(audio):
        raise UnscorableError("is silent")
    path, text = utterance.path.relative_to(folder), " ".join((utterance.text or "").split())
    if goes_on:
        return Clip(path, audio, None, f"is cut to its first {MAX_SECONDS} s, and left out of the error rates")
    if "\ufffd" in text or "\0" in text:
        return Clip(path, audio, None, "has a transcript that is not UTF-8, and is left out of the error rates")
    return Clip(path, audio, text or None)
