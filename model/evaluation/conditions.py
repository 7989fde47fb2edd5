"""What happens to a clip on its way to the codec, and to the frames on their way to the decoder."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from contextcodec.model.evaluation import sounds
from contextcodec.model.evaluation.cache import digest
from contextcodec.model.evaluation.clips import Clip, is_silent, read_start
from contextcodec.model.evaluation.scores import UnscorableError
from contextcodec.streaming.arrays import Audio, from_pcm, level_dbfs, to_pcm
from contextcodec.streaming.codec.bundle import SAMPLE_RATE
from contextcodec.streaming.codec.loss import random_loss
from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.files.ffmpeg import resample, through_mu_law

LINE_RATE = 8000
_FRAMES_A_SECOND = 25
_SNR_DB = 10
_LOSS_PERCENT = 5
_GAP = frozenset(range(_FRAMES_A_SECOND, 2 * _FRAMES_A_SECOND))
"""The clip's second second. It ends in mid-block, so the frames that follow cannot be decoded exactly either."""
_RECOVERED = 5 * SAMPLE_RATE // 2
_PRELUDE_SAMPLES = 4 * SAMPLE_RATE
"""A whole number of blocks, so that the speech is framed as it is alone."""
_PRELUDE_DBFS = -20
_RECORDING_SECONDS = 600


@dataclass(frozen=True)
class Stimulus:
    audio: Audio
    """What the codec is given."""
    reference: Audio
    """What its output should be, from `start` to the end."""
    text: str | None
    start: int = 0
    lost: frozenset[int] = frozenset()
    narrowband: bool = False
    has_prelude: bool = False


@dataclass(frozen=True)
class Condition:
    description: str
    apply: Callable[[Clip], Stimulus]
    baseline: str | None = None
    """The condition that this one is compared with, clip by clip."""
    needs_concealment: bool = False


def all_conditions(
    noise: Path | None, music: Path | None, talkers: Callable[[], Sequence[Audio]]
) -> dict[str, Condition]:
    """Every condition that can be made. `talkers` gives the two voices that speak at once."""
    conditions = {
        "clean": Condition("The clips as they are.", lambda clip: Stimulus(clip.audio, clip.audio, clip.text))
    }
    for dbfs in (-26, -46, -16):
        baseline = None if dbfs == -26 else "level-26"
        conditions[f"level{dbfs}"] = Condition(f"Speech at {dbfs} dBFS RMS.", partial(_at_level, dbfs), baseline)
    conditions["mulaw"] = Condition("Through a telephone line: 8 kHz, G.711 mu-law.", _through_line)
    if noise:
        description = f"With {noise.name} at {_SNR_DB} dB SNR, scored against the clean speech."
        conditions["noise"] = Condition(description, partial(_with_noise, _read_recording(noise)))
    conditions["loss"] = Condition(f"{_LOSS_PERCENT} % of frames lost at random.", _with_loss, "clean", True)
    conditions["no-gap"] = Condition("Nothing lost, scored from 2.5 s on.", partial(_recovery, frozenset()), None, True)
    conditions["gap"] = Condition("Lost from 1 to 2 s, scored from 2.5 s on.", partial(_recovery, _GAP), "no-gap", True)
    tune, tones = _read_recording(music) if music else sounds.music(), sounds.tones()
    preludes: dict[str, tuple[str, Callable[[], Sequence[Audio]]]] = {
        "music": (music.name if music else "synthesised music", lambda: [tune]),
        "tones": ("telephone tones and a sweep", lambda: [tones]),
        "talkers": ("two talkers at once", talkers),
    }
    for name, (what, sources) in preludes.items():
        description = f"Straight after 4 s of {what}. Only the speech is scored."
        conditions[f"after-{name}"] = Condition(description, partial(_after, sources), "clean")
    return conditions


def _read_recording(path: Path) -> Audio:
    audio, _ = read_start(path, _RECORDING_SECONDS)
    if is_silent(audio):
        raise CodecError(f"{path} is silent")
    return audio


def _scaled(audio: Audio, dbfs: float) -> Audio:
    return audio * np.float32(10 ** ((dbfs - level_dbfs(audio)) / 20))


def _unclipped(audio: Audio) -> Audio:
    return audio / np.float32(max(1, np.abs(audio).max()))


def _excerpt(recording: Audio, samples: int, clip: Clip) -> Audio:
    """A stretch of a looped recording. The clip's audio chooses it, so that every codec and run gets the same."""
    start = int.from_bytes(digest(clip.audio)) % len(recording)
    excerpt = recording.take(np.arange(start, start + samples), mode="wrap")
    if is_silent(excerpt):
        raise UnscorableError("falls on a silent stretch of the added recording")
    return excerpt


def _at_level(dbfs: int, clip: Clip) -> Stimulus:
    audio = from_pcm(to_pcm(_scaled(clip.audio, dbfs)))  # Rounded and clipped, as by a sound card.
    return Stimulus(audio, audio, clip.text)


def _through_line(clip: Clip) -> Stimulus:
    line = through_mu_law(to_pcm(resample(clip.audio, SAMPLE_RATE, LINE_RATE)), LINE_RATE)
    audio = resample(line, LINE_RATE, SAMPLE_RATE)
    return Stimulus(audio, audio, clip.text, narrowband=True)


def _with_noise(recording: Audio, clip: Clip) -> Stimulus:
    noise = _scaled(_excerpt(recording, len(clip.audio), clip), level_dbfs(clip.audio) - _SNR_DB)
    return Stimulus(_unclipped(clip.audio + noise), clip.audio, clip.text)


def _with_loss(clip: Clip) -> Stimulus:
    frames = math.ceil(len(clip.audio) / SAMPLE_RATE * _FRAMES_A_SECOND) + 1  # One more, for the look-ahead.
    lost = frozenset(filter(random_loss(_LOSS_PERCENT, clip.path), range(frames)))
    return Stimulus(clip.audio, clip.audio, clip.text, lost=lost)


def _recovery(lost: frozenset[int], clip: Clip) -> Stimulus:
    stretch = clip.audio[_RECOVERED:]
    if len(stretch) < SAMPLE_RATE or is_silent(stretch):
        raise UnscorableError("has less than 1 s of sound after its first 2.5 s")
    return Stimulus(clip.audio, stretch, None, _RECOVERED, lost)


def _after(sources: Callable[[], Sequence[Audio]], clip: Clip) -> Stimulus:
    parts = [_scaled(_excerpt(source, _PRELUDE_SAMPLES, clip), _PRELUDE_DBFS) for source in sources()]
    prelude = _unclipped(_scaled(np.sum(parts, axis=0), _PRELUDE_DBFS))
    return Stimulus(np.concatenate([prelude, clip.audio]), clip.audio, clip.text, len(prelude), has_prelude=True)
