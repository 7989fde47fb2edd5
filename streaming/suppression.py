"""Silence suppression. When in doubt it sends: a clipped word costs more than a few bytes."""

from collections import deque

import numpy as np

from contextcodec.streaming.arrays import Audio, level_dbfs
from contextcodec.streaming.talkspurts import BLOCK_FRAMES, Speech

_FLOOR_FRAMES = 125
"""The background is the quietest frame of the last five seconds."""
_MARGINS_DB = (9, 5)
"""How far above the background speech begins: in the whole signal, and in its treble, where weak consonants show."""
_NEVER_DBFS, _ALWAYS_DBFS = -70, -35
_HANGOVER_FRAMES = 8


def levels(frame: Audio) -> tuple[float, float]:
    """In dBFS: the frame without its mean, and its differences from sample to sample."""
    return level_dbfs(frame - frame.mean()), level_dbfs(np.diff(frame))


class _Floor:
    """The least of the recent levels."""

    def __init__(self) -> None:
        self._levels, self._least = deque([-100.0]), -100.0

    def push(self, level: float) -> float:
        self._levels.append(level)
        if len(self._levels) > _FLOOR_FRAMES and self._levels.popleft() == self._least < level:
            self._least = min(self._levels)
        self._least = min(self._least, level)
        return self._least


class Detector:
    """Tells speech from a steady background. Until it has heard five seconds, any sound is speech."""

    def __init__(self) -> None:
        self._floors = [_Floor() for _ in _MARGINS_DB]

    def is_speech(self, frame_levels: tuple[float, float]) -> bool:
        speech = False
        for level, floor, margin in zip(frame_levels, self._floors, _MARGINS_DB, strict=True):
            speech |= level > min(max(floor.push(level) + margin, _NEVER_DBFS), _ALWAYS_DBFS)
        return speech


class Suppressor:
    """Takes every frame of a stream, and passes on talkspurts: whole blocks, with a hangover after the speech."""

    def __init__(self) -> None:
        self.talking = False
        self._block: list[int] = []
        self._quiet = 0

    def push(self, number: int, bitrate: int, frame: int, speech: bool) -> list[Speech]:
        phase = number % BLOCK_FRAMES
        if phase == 0:
            self._block = []
        self._quiet = 0 if speech else self._quiet + 1
        if not self.talking and not speech:
            self._block.append(frame)
            return []
        lead, self._block = tuple(self._block), []
        self.talking = self._quiet < _HANGOVER_FRAMES or phase < BLOCK_FRAMES - 1
        runs = [Speech(number - len(lead), bitrate, lead, lead=True)] if lead else []
        return [*runs, Speech(number, bitrate, (frame,), last=not self.talking)]
