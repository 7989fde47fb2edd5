"""The prepared corpus on disk: `SPEAKER.flac` and its labels, `SPEAKER.npz`.

The audio may be replaced by `SPEAKER.opus`, which makes a corpus small enough to carry to a rented GPU.
"""

import itertools
from contextlib import closing
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile

import numpy as np
from numpy.typing import NDArray

from contextcodec.model.config import HOP, SAMPLE_RATE
from contextcodec.streaming.arrays import to_pcm
from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.files.ffmpeg import decode, resample_pieces, write_flac
from contextcodec.streaming.storage import open_output

LEVEL_RMS = 0.05  # -26 dBFS
NOISE_FOLDER = "noise"
UNLABELLED = ""  # in place of a phoneme
PITCH_STEPS = 1200  # pitch is stored in cents


class Shard(NamedTuple):
    """Audio at 16 kHz, with one label of each kind for every 160th sample."""

    audio: NDArray[np.int16]
    pitch: NDArray[np.floating]
    confidence: NDArray[np.floating]
    phones: NDArray[np.str_]


def write_shard(path: Path, shard: Shard) -> None:
    """The labels appear last and at once, so their file marks a finished shard."""
    write_pcm(path.with_suffix(".flac"), shard.audio)
    with open_output(path) as file:
        np.savez_compressed(
            file,
            pitch=np.round(shard.pitch * PITCH_STEPS).astype(np.int16),
            confidence=np.round(shard.confidence * 255).astype(np.uint8),
            phones=shard.phones,
        )


def read_shard(path: Path) -> Shard:
    with np.load(path) as labels:
        pitch, confidence, phones = labels["pitch"], labels["confidence"], labels["phones"]
    sound = audio_of(path)
    audio = read_pcm(sound)
    if len(audio) != len(pitch) * HOP:
        raise CodecError(f"{sound} is not as long as its labels; delete {path.name} and prepare it again")
    return Shard(audio, pitch / np.float32(PITCH_STEPS), confidence / np.float32(255), phones)


def count_hops(path: Path) -> int:
    """From a header, without reading the labels."""
    with ZipFile(path) as labels, labels.open("phones.npy") as file:
        np.lib.format.read_magic(file)
        return np.lib.format.read_array_header_1_0(file)[0][0]


def read_phonemes(path: Path) -> set[str]:
    with np.load(path) as labels:
        return set(np.unique(labels["phones"]).tolist())


def audio_of(shard: Path) -> Path:
    return shard.with_suffix(".flac") if shard.with_suffix(".flac").exists() else shard.with_suffix(".opus")


def write_pcm(path: Path, pcm: NDArray[np.int16]) -> None:
    with open_output(path) as file:
        write_flac(file, pcm, SAMPLE_RATE)


def read_pcm(path: Path, seconds: int | None = None) -> NDArray[np.int16]:
    """A corpus's own audio, or up to its first `seconds`. It is mono and levelled, but Opus decodes at 48 kHz."""
    with path.open("rb") as file, closing(decode(file, str(path))) as blocks:
        runs = itertools.groupby(itertools.islice(blocks, seconds), lambda block: block.rate)
        pieces = (
            piece
            for rate, run in runs
            for piece in resample_pieces((block.samples[:, 0] for block in run), rate, SAMPLE_RATE)
        )
        return np.concatenate([np.zeros(0, np.int16), *map(to_pcm, pieces)])
