import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from contextcodec.streaming.arrays import level_dbfs
from contextcodec.streaming.protocol import SAMPLE_RATES
from contextcodec.streaming.resampling import Resampler

PAIRS = [pair for rate in (*SAMPLE_RATES, 22255) for pair in ((rate, 16000), (16000, rate))]


def tone(hertz, rate):
    return np.sin(2 * np.pi * hertz * np.arange(rate // 5) / rate).astype(np.float32)


def resample(pieces, from_rate, to_rate):
    resampler = Resampler(from_rate, to_rate)
    return np.concatenate([*map(resampler.push, pieces), resampler.flush()])


@pytest.mark.parametrize(("from_rate", "to_rate"), PAIRS)
def test_a_tone_keeps_its_pitch_level_and_place(from_rate, to_rate):
    error = resample([tone(3000, from_rate)], from_rate, to_rate) - tone(3000, to_rate)
    assert level_dbfs(error[400:-400]) < -65


def test_what_would_alias_is_removed():
    assert level_dbfs(resample([tone(8400, 44100)], 44100, 16000)[100:-100]) < -65


def test_at_most_two_milliseconds_are_held_back():
    assert len(Resampler(48000, 16000).push(np.zeros(480, np.float32))) >= 160 - 32


@given(st.sampled_from(PAIRS), st.integers(0, 1500), st.lists(st.integers(0, 1500), max_size=8))
def test_pieces_of_any_size_give_the_same_samples(pair, length, cuts):
    audio = np.random.default_rng(length).uniform(-1, 1, length).astype(np.float32)
    whole = resample([audio], *pair)
    assert len(whole) == -(-length * pair[1] // pair[0])
    np.testing.assert_allclose(resample(np.split(audio, sorted(cuts)), *pair), whole, atol=1e-6)
