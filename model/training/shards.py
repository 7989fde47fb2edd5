"""The prepared corpus on disk: `SPEAKER.flac` and its labels, `SPEAKER.npz`.

The audio may be replaced by `SPEAKER.opus`, which makes a corpus small enough to carry to a rented GPU.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

from contextcodec.model.config import HOP, SAMPLE_RATE
from contextcodec.streaming.arrays import to_pcm
from contextcodec.streaming.errors import CodecError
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
    soundfile.write(path.with_suffix(".flac"), shard.audio, SAMPLE_RATE)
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
    sound = path.with_suffix(".flac") if path.with_suffix(".flac").exists() else path.with_suffix(".opus")
    audio = read_pcm(sound)
    if len(audio) != len(pitch) * HOP:
        raise CodecError(f"{sound} is not as long as its labels; delete {path.name} and prepare it again")
    return Shard(audio, pitch / np.float32(PITCH_STEPS), confidence / np.float32(255), phones)


def read_pcm(path: Path) -> NDArray[np.int16]:
    try:
        audio, _ = soundfile.read(path, dtype="float32")
    except soundfile.LibsndfileError as error:
        raise CodecError(f"cannot read {path}: {error.error_string}") from error
    # Opus can overshoot full scale, which libsndfile's own conversion would wrap.
    return to_pcm(audio)
