"""Turn a folder of speech into shards: for each speaker, levelled audio and its labels."""

import functools
import hashlib
import multiprocessing
import re
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from contextcodec.model.config import HOP, SAMPLE_RATE
from contextcodec.model.training.labels import label_phones, label_pitch
from contextcodec.model.training.layouts import Utterance, find_utterances
from contextcodec.model.training.shards import LEVEL_RMS, NOISE_FOLDER, UNLABELLED, Shard, write_pcm, write_shard
from contextcodec.streaming.arrays import to_pcm
from contextcodec.streaming.audio_files import read_audio
from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.storage import exit_on_signals

MARGIN_HOPS = 15  # of silence kept at each end of a clip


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
    level = np.sqrt(np.square(audio.reshape(-1, HOP)).mean(1))
    active = np.flatnonzero(level >= np.percentile(level, 95) * 0.06)
    start, end = max(active[0] - MARGIN_HOPS, 0), active[-1] + MARGIN_HOPS
    audio = _level(audio[start * HOP : end * HOP])
    return Shard(to_pcm(audio), *label_pitch(audio), phones[start:end])


def _prepare_noise(source: Path, target: Path) -> None:
    clips = [(found.path, audio) for found in find_utterances(source) if (audio := read_speech(found.path)) is not None]
    if not clips:
        raise CodecError(f"{source} holds no readable noise recordings")
    target.mkdir(exist_ok=True)
    for path, audio in clips:
        write_pcm(target / f"{path.stem}-{_digest(str(path.relative_to(source)))}.flac", to_pcm(audio))


def read_speech(path: Path) -> NDArray[np.float32] | None:
    """Levelled mono audio in whole hops, or None, with a message, for a file that is of no use."""
    try:
        with read_audio(path) as pieces:
            audio = np.concatenate(list(pieces))
    except CodecError as error:
        tqdm.write(f"skipped: {error}")
        return None
    audio = audio[: len(audio) // HOP * HOP]
    if len(audio) < SAMPLE_RATE // 2 or audio.std() < 1e-4:
        tqdm.write(f"skipped: {path} is silent or under half a second long")
        return None
    return _level(audio - audio.mean())


def _level(audio: NDArray[np.float32]) -> NDArray[np.float32]:
    return audio * np.float32(min(LEVEL_RMS / audio.std(), 0.99 / abs(audio).max()))


def _file_name(utterance: Utterance) -> str:
    """Unique to the speaker and safe on any file system."""
    return (
        f"{re.sub(r'[^A-Za-z0-9]+', '-', utterance.speaker).strip('-')[-48:] or 'speaker'}-{_digest(utterance.speaker)}"
    )


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:8]
