"""Silence suppression. When in doubt it sends: a clipped word costs more than a few bytes."""

import functools
import operator
from collections import deque
from collections.abc import Sequence

import numpy as np

from contextcodec.streaming.arrays import Audio
from contextcodec.streaming.call.talkspurts import BLOCK_FRAMES, Speech
from contextcodec.streaming.codec.bundle import SAMPLE_RATE

_EDGES_HZ = (100, 500, 1000, 2000, 4000, 8000)
_MARGINS_DB = (10, 9.5, 8, 7, 6.5)
"""How far above its background speech begins in each band. Steady noise varies more in a narrow one."""
_FLOOR_FRAMES = 125
"""A band's background is its quietest frame of the last five seconds."""
_SILENCE_DBFS = -90
"""The last bit of 16. It is added to every level, so that what flickers in that bit is no sound."""
_HANGOVER_FRAMES = 8
_CLEAR_DB, _HOLD_FRAMES_A_DB, _MAX_HOLD_FRAMES = 28, 3, 32
"""Noise hides the weak sounds of a talker whose peaks are less than this above it, so their speech is held longer."""
_PEAK_FALL_DB = 0.1
_FFT_SIZE, _TAPER_SAMPLES = 1024, 64


def _band_weights() -> Audio:
    """[bins, bands], from the power of a signal's differences. White noise gets its own level in every band."""
    hz = np.fft.rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE)[:, None]
    inside = (hz >= _EDGES_HZ[:-1]) & (hz < _EDGES_HZ[1:])
    weights: Audio = (inside / (inside * (2 * np.sin(np.pi * hz / SAMPLE_RATE)) ** 2).sum(axis=0)).astype(np.float32)
    return weights


_BAND_WEIGHTS = _band_weights()


@functools.cache
def _window(size: int) -> Audio:
    """Flat but for its ends, so that a sound which starts late in a frame still counts."""
    window = np.minimum(np.minimum(np.arange(1, size + 1), np.arange(size, 0, -1)) / _TAPER_SAMPLES, 1)
    scaled: Audio = (window / np.linalg.norm(window)).astype(np.float32)
    return scaled


def levels(frames: Audio) -> list[list[float]]:
    """Each frame's level in each band, in dBFS. Taking differences first keeps rumble from leaking into them."""
    differences = np.diff(frames)
    spectra = np.fft.rfft(differences * _window(differences.shape[1]), _FFT_SIZE)
    powers = (spectra.real**2 + spectra.imag**2) @ _BAND_WEIGHTS
    decibels: list[list[float]] = (10 * np.log10(powers + 10 ** (_SILENCE_DBFS / 10))).tolist()
    return decibels


class _Floor:
    """The least of the recent levels."""

    def __init__(self) -> None:
        self._least: float = _SILENCE_DBFS
        self._levels: deque[float] = deque([self._least])

    def push(self, level: float) -> float:
        self._levels.append(level)
        if len(self._levels) > _FLOOR_FRAMES and self._levels.popleft() == self._least < level:
            self._least = min(self._levels)
        elif level < self._least:
            self._least = level
        return self._least


class Detector:
    """Tells speech from a steady background, by differences of level alone, so a microphone's gain does not matter.

    Until it has heard five seconds, any sound is speech.
    """

    def __init__(self) -> None:
        self._floors = [_Floor() for _ in _MARGINS_DB]
        self._peak: float = _SILENCE_DBFS
        self._since_sound = _MAX_HOLD_FRAMES
        """Frames since two in a row stood out. One alone may be a click."""
        self._stood_out = False

    def is_speech(self, frame_levels: Sequence[float]) -> bool:
        floors = list(map(_Floor.push, self._floors, frame_levels))
        stands_out = any(map(operator.gt, map(operator.sub, frame_levels, floors), _MARGINS_DB))
        self._peak = max(*frame_levels, self._peak - _PEAK_FALL_DB)
        self._since_sound = 0 if stands_out and self._stood_out else self._since_sound + 1
        self._stood_out = stands_out
        hold = _HOLD_FRAMES_A_DB * (_CLEAR_DB - (self._peak - max(floors)))
        return stands_out or self._since_sound < min(hold, _MAX_HOLD_FRAMES)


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
