"""The floor under the default model's sound."""

from pathlib import Path

import numpy as np
import pytest

from contextcodec import Decoder, Encoder, roundtrip
from contextcodec.client.terminal.demo import SAMPLE
from contextcodec.streaming.arrays import level_dbfs
from tests.support import LAG, read, stoi

VOICES = [*sorted(Path(__file__).with_name("speech").glob("*.flac")), SAMPLE]
RELEASED = {500: 0.9148, 1000: 0.9457}
"""What `mean_stoi` gave at the release. Other starts, or another processor's rounding, move it by about 0.001."""
ALLOWED = 0.005


def mean_stoi(code):
    """Over four voices, each from three places in a block."""
    clips = [read(path)[start:] for path in VOICES for start in (0, 700, 1400)]
    return np.mean([stoi(clip, code(clip)) for clip in clips])


@pytest.mark.parametrize("bitrate", RELEASED)
def test_speech_is_as_clear_as_at_the_release(bitrate):
    assert mean_stoi(lambda clip: roundtrip(clip, bitrate)) > RELEASED[bitrate] - ALLOWED


def test_the_floor_catches_a_small_loss():
    score = mean_stoi(lambda clip: roundtrip(clip, 1000, lost=lambda number: number % 27 == 9))
    assert RELEASED[1000] - 0.012 < score < RELEASED[1000] - ALLOWED


def at_level(audio, dbfs):
    return np.clip(audio * 10 ** ((dbfs - level_dbfs(audio)) / 20), -1, 1)


@pytest.mark.parametrize(("model", "bitrate"), [("default", 500), ("default", 1000), ("sac", None)])
def test_loud_speech_is_not_clipped(model, bitrate):
    for path in VOICES[2:]:
        loud = at_level(read(path), -16)
        heard = roundtrip(loud, bitrate, model)
        assert 0.85 < np.abs(heard).max() < 0.98
        assert level_dbfs(heard) == pytest.approx(level_dbfs(loud), abs=2)
        assert stoi(loud, heard) > stoi(loud, roundtrip(loud / 4, bitrate, model)) - 0.02


def test_a_stream_is_limited_just_as_a_file_is():
    loud, encoder, decoder = at_level(read(SAMPLE), -12), Encoder(), Decoder()
    live = np.concatenate([decoder.decode(frame) for frame in encoder.encode(loud) + encoder.flush()])
    np.testing.assert_allclose(live[LAG:][: len(loud)], roundtrip(loud), atol=1 / 32768)
