"""Which frames a talker sends, with no model."""

from pathlib import Path

import numpy as np
import pytest

from contextcodec.streaming.call.dtx import Detector, Suppressor, levels
from tests.support import FRAME, RATE, read

VOICES = sorted((Path(__file__).parents[2] / "release" / "speech").glob("*.flac"))
BEFORE, AFTER = 225, 100  # Frames of background.


def pink(samples):
    hz = np.fft.rfftfreq(samples, 1 / RATE)
    noise = np.fft.irfft(np.fft.rfft(np.random.default_rng(0).standard_normal(samples)) / np.sqrt(hz.clip(20)), samples)
    return noise / noise.std()


def sent_frames(audio):
    detector, suppressor, sent = Detector(), Suppressor(), set()
    for number, bands in enumerate(levels(audio.astype(np.float32).reshape(-1, FRAME))):
        for run in suppressor.push(number, 1000, number, detector.is_speech(bands)):
            sent.update(run.frames)
    return sent


def scene(path, snr_db):
    """Speech with an RMS of 1 between stretches of noise, and the frames within 25 dB of its loudest."""
    speech = read(path)
    speech = np.pad(speech / speech.std(), (BEFORE * FRAME, AFTER * FRAME + -len(speech) % FRAME))
    powers = speech.reshape(-1, FRAME).var(axis=1)
    return speech + pink(len(speech)) * 10 ** (-snr_db / 20), set(np.flatnonzero(powers > powers.max() / 10**2.5))


@pytest.mark.parametrize("path", VOICES, ids=lambda path: path.stem)
@pytest.mark.parametrize("snr_db", [5, 15])
def test_speech_in_noise_is_sent_and_the_noise_is_not_whatever_the_gain(path, snr_db):
    audio, spoken = scene(path, snr_db)
    frames = len(audio) // FRAME
    quiet, *others = (sent_frames(audio * 10 ** (dbfs / 20)) for dbfs in (-46, -36, -26, -16))
    assert spoken - quiet <= ({min(spoken)} if snr_db < 10 else set())  # The first 40 ms may lie under the noise.
    assert not quiet & {*range(BEFORE - 45, BEFORE - 4), *range(frames - 50, frames)}
    assert others == [quiet] * 3


def test_in_a_quiet_room_a_talkspurt_ends_half_a_second_after_its_last_word():
    audio, spoken = scene(VOICES[0], 40)
    assert max(spoken) + 8 <= max(sent_frames(audio / 20)) <= max(spoken) + 16


def test_a_flickering_last_bit_is_silence():
    chance = np.random.default_rng(0)
    flicker = chance.integers(-1, 2, (200, FRAME)) * (chance.random((200, 1)) < 0.5) / 32768
    assert sent_frames(flicker) == set()


@pytest.mark.parametrize("dbfs", [-60, -20])
def test_white_noise_has_its_own_level_in_every_band(dbfs):
    noise = np.random.default_rng(0).normal(0, 10 ** (dbfs / 20), (100, FRAME)).astype(np.float32)
    np.testing.assert_allclose(np.mean(levels(noise), axis=0), dbfs, atol=0.5)
