from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile

from contextcodec.model.evaluation.conditions import all_conditions
from contextcodec.model.evaluation.scores import UnscorableError
from contextcodec.streaming.arrays import level_dbfs
from contextcodec.streaming.errors import CodecError
from tests.support import FRAME, RATE


@pytest.fixture
def conditions(clip, tmp_path):
    soundfile.write(tmp_path / "noise.flac", np.random.default_rng(0).uniform(-0.5, 0.5, (44100, 2)), 44100)
    return all_conditions(tmp_path / "noise.flac", None, lambda: [clip.audio, clip.audio[::-1]])


@pytest.mark.parametrize("dbfs", [-46, -26, -16])
def test_levels_are_as_named_and_within_full_scale(conditions, clip, dbfs):
    audio = conditions[f"level{dbfs}"].apply(clip).audio
    assert level_dbfs(audio) == pytest.approx(dbfs, abs=0.2)
    assert np.abs(audio).max() <= 1


def test_line_removes_the_high_band_and_adds_the_noise_of_g711(conditions, clip):
    time = np.arange(RATE) / RATE
    low, high = (np.float32(0.3 * np.sin(2 * np.pi * hertz * time)) for hertz in (997, 6000))
    stimulus = conditions["mulaw"].apply(replace(clip, audio=low + high))
    assert stimulus.narrowband
    assert 33 < level_dbfs(low) - level_dbfs((stimulus.audio - low)[200:-200]) < 42


def test_noise_is_looped_10_db_under_the_speech_and_the_same_each_time(conditions, clip):
    stimulus = conditions["noise"].apply(clip)
    added = stimulus.audio - clip.audio
    assert level_dbfs(clip.audio) - level_dbfs(added[-RATE:]) == pytest.approx(10, abs=0.1)
    assert np.array_equal(stimulus.reference, clip.audio)
    assert np.array_equal(stimulus.audio, conditions["noise"].apply(clip).audio)


def test_silent_noise_is_refused(tmp_path):
    soundfile.write(tmp_path / "hush.wav", np.zeros(RATE), RATE)
    with pytest.raises(CodecError, match=r"hush\.wav is silent"):
        all_conditions(tmp_path / "hush.wav", None, list)


def test_one_frame_in_twenty_is_lost_and_clips_differ(conditions, clip):
    losses = [conditions["loss"].apply(replace(clip, path=Path(f"{number}.wav"))).lost for number in range(200)]
    assert sum(map(len, losses)) / (200 * len(clip.audio) / FRAME) == pytest.approx(0.05, abs=0.005)
    assert len(set(losses)) > 190


def test_gap_lasts_a_second_and_scoring_starts_half_a_second_later(conditions, clip):
    gap, lossless = conditions["gap"].apply(clip), conditions[conditions["gap"].baseline].apply(clip)
    assert (len(gap.lost) * FRAME, lossless.lost) == (RATE, frozenset())
    assert gap.start == lossless.start == (max(gap.lost) + 1) * FRAME + RATE // 2
    assert np.array_equal(gap.reference, clip.audio[gap.start :])
    with pytest.raises(UnscorableError, match="less than 1 s"):
        conditions["gap"].apply(replace(clip, audio=clip.audio[: 3 * RATE]))


@pytest.mark.parametrize("name", ["after-music", "after-tones", "after-talkers"])
def test_speech_follows_a_loud_prelude_untouched_and_on_a_block(conditions, clip, name):
    stimulus = conditions[name].apply(clip)
    assert stimulus.audio.dtype == np.float32
    assert np.array_equal(stimulus.audio[stimulus.start :], clip.audio)
    assert stimulus.start % (4 * FRAME) == 0
    assert level_dbfs(stimulus.audio[: stimulus.start]) == pytest.approx(-20, abs=1)
