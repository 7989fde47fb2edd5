"""Turn a folder of speech into shards: for each speaker, levelled audio and its labels."""

import functools
import hashlib
import itertools
import multiprocessing
import re
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from contextcodec.model.config import HOP, SAMPLE_RATE
from contextcodec.model.data.labels import label_phones, label_pitch
from contextcodec.model.data.layouts import Utterance, find_utterances
from contextcodec.model.data.shards import (
    LEVEL_RMS,
    NOISE_FOLDER,
    UNLABELLED,
    Shard,
    audio_of,
    read_pcm,
    write_pcm,
    write_shard,
)
from contextcodec.streaming.arrays import Audio, from_pcm, to_pcm
from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.files.audio import load_audio
from contextcodec.streaming.storage import exit_on_signals

MARGIN_HOPS = 15  # of silence kept at each end of a clip
_OPENING_S = 30  # by which a recording is known again
_WINDOW, _LIKENESS = 512, 0.65


@dataclass(frozen=True)
class Summary:
    speakers: int
    hours: float
    aligned_hours: float


def prepare(
    source: Path, target: Path, *, noise: Path | None = None, minutes_per_speaker: float = 30, jobs: int | None = None
) -> Summary:
    """Write a shard for each speaker under `source`. Finished shards are kept, so a second run resumes."""
    speakers: dict[str, list[Utterance]] = defaultdict(list)
    for utterance in find_utterances(source):
        speakers[utterance.speaker].append(utterance)
    if not speakers:
        raise CodecError(f"{source} holds no audio files")
    target.mkdir(parents=True, exist_ok=True)
    if noise:
        _prepare_noise(noise, target / NOISE_FOLDER)
    work = functools.partial(_prepare_speaker, target=target, limit_hops=minutes_per_speaker * 60 * SAMPLE_RATE / HOP)
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        counts = list(tqdm(pool.map(work, speakers.values()), total=len(speakers), unit="speaker"))
    hops, aligned = np.array(counts).T
    if not hops.any():
        raise CodecError(f"{source} holds no readable speech")
    hours_a_hop = HOP / SAMPLE_RATE / 3600
    return Summary(int(np.count_nonzero(hops)), hops.sum() * hours_a_hop, aligned.sum() * hours_a_hop)


def _prepare_speaker(utterances: list[Utterance], target: Path, limit_hops: float) -> tuple[int, int]:
    """Returns how many hops the speaker's shard holds, and how many of them have a phoneme."""
    path = target / f"{_file_name(utterances[0])}.npz"
    if not utterances[0].named:
        speech = (read_speech(utterance.path) for utterance in utterances)
        path = _place(path, (_trim(audio)[0] for audio in speech if audio is not None))
    if not path.exists():
        clips: list[Shard] = []
        hops = 0
        for utterance in utterances:
            if hops < limit_hops and (clip := _prepare_clip(utterance)):
                clips.append(clip)
                hops += len(clip.pitch)
        if not clips:
            return 0, 0
        with exit_on_signals():
            write_shard(path, Shard(*map(np.concatenate, zip(*clips, strict=True))))
    with np.load(path) as labels:
        return len(labels["phones"]), int((labels["phones"] != UNLABELLED).sum())


def _prepare_clip(utterance: Utterance) -> Shard | None:
    audio = read_speech(utterance.path)
    if audio is None:
        return None
    phones = np.array(label_phones(audio, utterance.text, utterance.textgrid))
    audio, hops = _trim(audio)
    return Shard(to_pcm(audio), *label_pitch(audio), phones[hops])


def _trim(audio: Audio) -> tuple[Audio, slice]:
    """The clip without the silence at its ends, and the hops that are kept."""
    level = np.sqrt(np.square(audio.reshape(-1, HOP)).mean(1))
    active = np.flatnonzero(level >= np.percentile(level, 95) * 0.06)
    start, end = max(active[0] - MARGIN_HOPS, 0), active[-1] + MARGIN_HOPS
    return _level(audio[start * HOP : end * HOP]), slice(start, end)


def _place(path: Path, clips: Iterable[Audio]) -> Path:
    """Of `path` and its numbered namesakes, the one that begins with one of the clips, or else the first free one.

    A name does not tell two sources apart, and a source may have moved, so the sound decides.
    """
    names = (path.with_stem(f"{path.stem}-{number}") if number > 1 else path for number in itertools.count(1))
    openings = {}
    while (free := next(names)).exists():
        openings[free] = from_pcm(read_pcm(audio_of(free), _OPENING_S))
    if not openings:
        return free
    for clip in clips:
        for name, opening in openings.items():
            if _begins_with(opening, clip):
                return name
        path = free  # With no usable clip, there is nothing to tell it from the one that is there.
    return path


def _begins_with(opening: Audio, clip: Audio) -> bool:
    """Spectrograms are compared, since Opus changes a waveform's phase. What all speech has in common is taken out."""
    shared = min(len(opening), len(clip)) // _WINDOW * _WINDOW
    levels = np.sqrt(np.abs(np.fft.rfft(np.reshape([opening[:shared], clip[:shared]], (2, -1, _WINDOW)))))
    levels -= levels.mean(axis=1, keepdims=True)
    levels -= levels.mean(axis=2, keepdims=True)
    return bool(np.corrcoef(levels.reshape(2, -1))[0, 1] > _LIKENESS)


def _prepare_noise(source: Path, target: Path) -> None:
    clips = [(found.path, audio) for found in find_utterances(source) if (audio := read_speech(found.path)) is not None]
    if not clips:
        raise CodecError(f"{source} holds no readable noise recordings")
    for path, audio in clips:
        name = f"{path.stem}-{_digest(str(path.relative_to(source)))}.flac"
        write_pcm(_place(target / name, [audio]), to_pcm(audio))


def read_speech(path: Path) -> Audio | None:
    """Levelled mono audio in whole hops, or None, with a message, for a file that is of no use."""
    try:
        audio = load_audio(path)
    except CodecError as error:
        tqdm.write(f"skipped: {error}")
        return None
    audio = audio[: len(audio) // HOP * HOP]
    if len(audio) < SAMPLE_RATE // 2 or audio.std() < 1e-4:
        tqdm.write(f"skipped: {path} is silent or under half a second long")
        return None
    return _level(audio - audio.mean())


def _level(audio: Audio) -> Audio:
    return audio * np.float32(min(LEVEL_RMS / audio.std(), 0.99 / abs(audio).max()))


def _file_name(utterance: Utterance) -> str:
    """Unique to the speaker and safe on any file system."""
    readable = re.sub(r"[^A-Za-z0-9]+", "-", utterance.speaker).strip("-")[-48:]
    return f"{readable or 'speaker'}-{_digest(utterance.speaker)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:8]
