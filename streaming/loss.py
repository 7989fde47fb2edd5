"""Simulated loss of frames."""

import random
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from contextcodec.streaming.arrays import Frames
from contextcodec.streaming.packing import LOST

Loss: TypeAlias = Callable[[int], bool]
"""Says whether the frame with this number is lost. It is asked once for each frame of a stream, in order."""


def random_loss(percent: float, seed: str) -> Loss | None:
    """Independent losses for one stream, the same for the same seed."""
    generator = random.Random(seed.encode(errors="surrogateescape"))
    return (lambda _number: generator.random() * 100 < percent) if percent else None


def apply_loss(frames: Frames, first: int, lost: Loss | None) -> Frames:
    if lost is None:
        return frames
    return np.where([lost(number) for number in range(first, first + len(frames))], LOST, frames)
