"""Keypad tones (ITU-T Q.23), found in and made as 16 kHz audio, and a ringing tone."""

import numpy as np
from numpy.typing import NDArray

from contextcodec.streaming.arrays import Audio
from contextcodec.streaming.codec.bundle import SAMPLE_RATE

_GRID = "123A456B789C*0#D"
_HZ = np.array([697, 770, 852, 941, 1209, 1336, 1477, 1633])
WINDOW, HOP = SAMPLE_RATE // 50, SAMPLE_RATE // 100
_TUNINGS = np.linspace(0.986, 1.014, 5)
_ANGLES = 2 * np.pi / SAMPLE_RATE * np.outer(np.arange(WINDOW), np.outer(_TUNINGS, _HZ))
_PROBES = (np.hstack([np.cos(_ANGLES), np.sin(_ANGLES)]) * np.sqrt(2 / WINDOW)).astype(np.float32)
"""Several for each tone, since a telephone's may be 1.5 % off. A probe's squared output is its tone's energy."""
_PRESENT, _PURE = 0.72, 0.88
"""Shares of a window's energy in the two tones. Two harmonics of a vowel can reach the first."""
_MAX_TWIST, _MIN_CONTRAST = 10.0, 6.0
"""As ratios of energy: between the two tones, and from each to the next strongest of its group."""
_MIN_ENERGY = WINDOW * 10 ** (-42 / 10)
_AMPLITUDE = 0.22
"""-10 dBm0, where a full-scale sine is 3.14."""


def find_keys(windows: Audio) -> tuple[NDArray[np.str_], NDArray[np.bool_]]:
    """The key that sounds in each of `windows` [count, WINDOW], or an empty string; and whether it sounds alone."""
    tuned = np.square(windows @ _PROBES).reshape(-1, 2, len(_TUNINGS), 2, 4).sum(axis=1)
    probes, tunings = tuned.max(axis=1), tuned.max(axis=3).argmax(axis=1)
    # No two of the tones are harmonics of one pitch, so a voice fits a pair best with one sharp and the other flat.
    alike = np.abs(tunings[:, 0] - tunings[:, 1]) < len(_TUNINGS) - 1
    ranked = np.sort(probes, axis=2)
    best, second = ranked[..., -1], ranked[..., -2]
    weaker, stronger = best.min(axis=1), best.max(axis=1)
    share = (weaker + stronger) / (np.einsum("ws,ws->w", windows, windows) + 1e-12)
    found = (
        (share > _PRESENT)
        & (weaker > np.maximum(_MIN_ENERGY, stronger / _MAX_TWIST))
        & (best > _MIN_CONTRAST * second).all(axis=1)
    )
    return np.where(found, np.array(list(_GRID))[probes.argmax(axis=2) @ (4, 1)], ""), found & alike & (share > _PURE)


def _sines(hz: NDArray[np.int64], start: int, count: int) -> Audio:
    angles = 2 * np.pi / SAMPLE_RATE * np.outer(np.arange(start, start + count), hz)
    audio: Audio = (_AMPLITUDE * np.sin(angles).sum(axis=1)).astype(np.float32)
    return audio


def key_tone(key: str, start: int, count: int) -> Audio:
    row, column = divmod(_GRID.index(key), 4)
    return _sines(_HZ[[row, 4 + column]], start, count)


def ringing_tone(start: int, count: int) -> Audio:
    """425 Hz, for one second in five."""
    return _sines(np.array([425]), start, count) * np.float32(start // SAMPLE_RATE % 5 == 0)
