"""Speech that is played faster keeps its pitch and its level, and has no clicks."""

import numpy as np
import pytest

from contextcodec.streaming.call.accelerate import MAX_CARRY, accelerate
from tests.support import FRAME, RATE


def hurry(audio):
    pieces, carry = [], audio[:0]
    for frame in audio.reshape(-1, FRAME):
        quick = accelerate(np.concatenate([carry, frame]), 480)
        assert 480 <= len(quick) <= 480 + MAX_CARRY
        pieces.append(quick[:480])
        carry = quick[480:]
    return np.concatenate(pieces)


@pytest.mark.parametrize("hz", [70, 93, 120, 187, 260, 410])
def test_a_steady_voice_is_the_same_voice_for_less_time(hz):
    turns = np.arange(40 * FRAME) * hz / RATE
    voice = sum(np.sin(2 * np.pi * k * turns + k) / (4 * k) for k in range(1, 6)).astype(np.float32)
    quick = hurry(voice)
    power = np.abs(np.fft.rfft(quick * np.hanning(len(quick)))) ** 2
    harmonic = np.fft.rfftfreq(len(quick), 1 / RATE) / hz
    assert power[np.abs(harmonic - harmonic.round()) < 0.1].sum() > 0.999 * power.sum()
    assert quick.std() == pytest.approx(voice.std(), rel=0.02)
    assert np.abs(np.diff(quick)).max() < 1.02 * np.abs(np.diff(voice)).max()


@pytest.mark.parametrize("seed", range(3))
def test_a_sound_with_no_pitch_keeps_pace_without_clicks(seed):
    rumble = np.convolve(np.random.default_rng(seed).standard_normal(40 * FRAME), np.hanning(60), "same")
    assert np.abs(np.diff(hurry(rumble.astype(np.float32)))).max() < 1.1 * np.abs(np.diff(rumble)).max()


def test_silence_keeps_pace():
    assert not hurry(np.zeros(10 * FRAME, np.float32)).any()
