"""Simulated loss of frames."""

import os
import random
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import numpy as np

from contextcodec.streaming.arrays import Frames
from contextcodec.streaming.codec.packing import LOST
from contextcodec.streaming.errors import CodecError

Loss: TypeAlias = Callable[[int], bool]
"""Says whether the frame with this number is lost. It is asked once for each frame of a stream, in order."""


def random_loss(percent: float, source: Path) -> Loss | None:
    """Independent losses for one file. Its name is the seed, so runs repeat and files differ."""
    if not 0 <= percent <= 100:
        raise CodecError(f"the loss must be from 0 to 100 percent, not {percent}")
    generator = random.Random(os.fsencode(source.stem))
    return (lambda _number: generator.random() * 100 < percent) if percent else None


def apply_loss(frames: Frames, first: int, lost: Loss | None) -> Frames:
    if lost is None:
        return frames
    return np.where([lost(number) for number in range(first, first + len(frames))], LOST, frames)
