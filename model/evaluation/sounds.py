"""Sounds other than speech, made here so that every installation tests with the same ones."""

import numpy as np
from numpy.typing import NDArray

from contextcodec.streaming.arrays import Audio
from contextcodec.streaming.codec.bundle import SAMPLE_RATE

_TIME = np.arange(SAMPLE_RATE // 4) / SAMPLE_RATE
"""A quarter of a second: one key press, or one note."""
_CHORDS = [(48, 60, 64, 67), (45, 57, 60, 64), (41, 57, 60, 65), (43, 55, 59, 62)]  # C, Am, F and G, as MIDI notes


def tones() -> Audio:
    """Eight seconds: the 16 DTMF keys (ITU-T Q.23), dial tone, a 1 kHz test tone and a sweep from 50 to 7500 Hz."""
    keys = [_sines(low, high) * (_TIME < 0.15) for low in (697, 770, 852, 941) for high in (1209, 1336, 1477, 1633)]
    sweep = np.sin(2 * np.pi * np.geomspace(50, 7500, 2 * SAMPLE_RATE).cumsum() / SAMPLE_RATE)
    steady = [_sines(*hertz, time=np.arange(SAMPLE_RATE) / SAMPLE_RATE) for hertz in ((350, 440), (1000,))]
    return np.concatenate([*keys, *steady, sweep], dtype=np.float32)


def music() -> Audio:
    """Eight seconds of plucked chords under a melody, with a bass drum and a hi-hat."""
    generator, notes = np.random.default_rng(0), []
    for beat in range(32):
        chord = _CHORDS[beat // 8]
        melody = int(generator.choice(chord[1:])) + 12
        hi_hat = np.diff(generator.standard_normal(len(_TIME) + 1)) * np.exp(-40 * _TIME) / 2
        drum = hi_hat if beat % 2 else 3 * _sines(60) * np.exp(-20 * _TIME)
        notes.append(sum(map(_pluck, chord)) / 2 + _pluck(melody) + drum)
    return np.concatenate(notes, dtype=np.float32)


def _sines(*hertz: float, time: NDArray[np.float64] = _TIME) -> NDArray[np.float64]:
    mixed: NDArray[np.float64] = np.sin(2 * np.pi * np.outer(hertz, time)).mean(axis=0)
    return mixed


def _pluck(note: int) -> NDArray[np.float64]:
    pitch = 440 * 2 ** ((note - 69) / 12)
    partials = [_sines(pitch * number) * np.exp(-(4 + number) * _TIME) / number for number in range(1, 9)]
    plucked: NDArray[np.float64] = np.sum(partials, axis=0)
    return plucked
