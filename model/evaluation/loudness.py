"""Brings sounds that will be compared by ear to one loudness, since the louder of two tends to be preferred."""

import math
from collections.abc import Sequence

import numpy as np
import pyloudnorm

from contextcodec.streaming.arrays import Audio
from contextcodec.streaming.codec.bundle import SAMPLE_RATE
from contextcodec.streaming.files.ffmpeg import resample

TARGET_LUFS = -16
_CEILING_DBTP = -1
_BLOCK = 2 * SAMPLE_RATE // 5
"""BS.1770 measures nothing shorter."""


def loudness_lufs(audio: Audio) -> float:
    """ITU-R BS.1770 integrated loudness. Minus infinity if all of the sound is under the gate of -70 LUFS."""
    padded = np.pad(audio, (0, max(0, _BLOCK - len(audio))))
    return float(pyloudnorm.Meter(SAMPLE_RATE).integrated_loudness(padded))


def match_loudness(sounds: Sequence[Audio]) -> tuple[list[Audio], float]:
    """The sounds and their common loudness: the target, or less if one would clip. Silence is not raised."""
    raised = [_at_target(audio) for audio in sounds]
    peak = max(map(_true_peak, raised))
    gain = min(1.0, 10 ** (_CEILING_DBTP / 20) / max(peak, 1e-5))
    return [audio * np.float32(gain) for audio in raised], TARGET_LUFS + 20 * math.log10(gain)


def _at_target(audio: Audio) -> Audio:
    for _ in range(2):  # Raising a faint sound lifts more of it over the gate, which changes its reading.
        if math.isfinite(lufs := loudness_lufs(audio)):
            audio = audio * np.float32(10 ** ((TARGET_LUFS - lufs) / 20))
    return audio


def _true_peak(audio: Audio) -> float:
    """A browser resamples what it plays, so the peaks between samples would clip too."""
    return float(np.abs(np.concatenate([audio, resample(audio, SAMPLE_RATE, 12 * SAMPLE_RATE)])).max(initial=0))
