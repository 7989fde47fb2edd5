"""Names for the arrays that pass between the parts of the codec."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Audio: TypeAlias = NDArray[np.float32]
"""Mono samples with a full scale of 1: either [samples] or [frames, frame_samples]."""

Frames: TypeAlias = NDArray[np.int64]
"""Coded frames, one integer each. `packing` describes the value."""

Indices: TypeAlias = NDArray[np.int32]

NO_AUDIO: Audio = np.zeros(0, np.float32)
NO_FRAMES: Frames = np.zeros(0, np.int64)


def sanitise(audio: Audio) -> Audio:
    """A copy with silence for whatever is not a number, and the rest clipped to full scale."""
    clean: Audio = np.clip(audio, -1, 1)
    clean[~np.isfinite(audio)] = 0
    return clean


def to_pcm(audio: Audio) -> NDArray[np.int16]:
    return np.minimum(np.rint(sanitise(audio) * 32768), 32767).astype("<i2")


def from_pcm(pcm: NDArray[np.int16]) -> Audio:
    return pcm * np.float32(1 / 32768)


def level_dbfs(audio: Audio) -> float:
    """The RMS level against full scale, down to -100 for silence."""
    return float(10 * np.log10(audio @ audio / max(len(audio), 1) + 1e-10))


def is_clipped(audio: Audio) -> bool:
    return bool(np.abs(audio).max() >= 0.99)
