import subprocess

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

from contextcodec import CodecError
from contextcodec.streaming.arrays import level_dbfs
from contextcodec.streaming.files.audio import read_audio
from tests.support import RATE, needs, read


def load(path):
    with read_audio(path) as pieces:
        return np.concatenate(list(pieces))


def within_band(speech, rate):
    return soxr.resample(soxr.resample(speech, RATE, rate), rate, RATE)


def error_db(audio, original):
    assert len(audio) == len(original)
    return level_dbfs(audio - original) - level_dbfs(original)


@pytest.mark.parametrize(
    ("name", "rate", "options", "limit_db"),
    [
        ("a.wav", 8000, {"subtype": "ULAW"}, -30),
        ("a.wav", 16000, {"subtype": "PCM_U8"}, -20),
        ("a.WAV", 44100, {"subtype": "PCM_24"}, -30),
        ("a.wav", 96000, {"subtype": "DOUBLE"}, -30),
        ("a.flac", 22050, {}, -30),
        ("a.aiff", 48000, {}, -30),
        ("a.voc", 16000, {}, -30),
        ("a.ogg", 44100, {}, -12),
        ("a.opus", 48000, {"format": "OGG", "subtype": "OPUS"}, -12),
        ("a.mp3", 44100, {}, -15),
        ("a.raw", 32000, {"format": "FLAC"}, -30),
    ],
)
def test_any_rate_depth_and_container_give_the_same_speech(speech, tmp_path, name, rate, options, limit_db):
    speech = speech[:32000]
    soundfile.write(tmp_path / name, soxr.resample(speech, RATE, rate), rate, **options)
    assert error_db(load(tmp_path / name), within_band(speech, rate)) < limit_db


@pytest.mark.parametrize("gains", [[1, 1], [1, 0], [0, 1], [1, -1], [0.2, 1], [0, 0, 1, 0, 0, 0]])
@pytest.mark.parametrize("offset", [0, 0.2])
def test_speech_on_any_channels_keeps_its_level(speech, tmp_path, gains, offset):
    soundfile.write(tmp_path / "a.wav", np.outer(speech, gains) + offset, RATE, "FLOAT")
    assert error_db(load(tmp_path / "a.wav"), speech) < -50


def test_two_talkers_on_their_own_channels_are_both_kept(speech, tmp_path):
    silence = np.zeros_like(speech)
    soundfile.write(tmp_path / "a.wav", np.column_stack([np.r_[speech, silence], np.r_[silence, speech]]), RATE)
    for half in np.split(load(tmp_path / "a.wav"), 2):
        assert level_dbfs(half) == pytest.approx(level_dbfs(speech), abs=3.1)


def test_floats_far_past_full_scale_are_scaled_and_not_clipped(speech, tmp_path):
    soundfile.write(tmp_path / "a.wav", speech * 32768, RATE, "FLOAT")
    assert np.corrcoef(load(tmp_path / "a.wav"), speech)[0, 1] > 0.999


def test_a_few_wild_samples_spoil_nothing_else(speech, tmp_path):
    wild = soxr.resample(speech, RATE, 48000)
    wild[100:104] = [np.nan, np.inf, 3e38, -3e38]
    soundfile.write(tmp_path / "a.wav", np.column_stack([wild, wild]), 48000, "FLOAT")
    assert error_db(load(tmp_path / "a.wav")[400:], within_band(speech, 48000)[400:]) < -30


@pytest.mark.parametrize("rate", [8000, 16000, 96000])
def test_one_sample_is_audio(tmp_path, rate):
    soundfile.write(tmp_path / "a.wav", [0.5], rate)
    assert len(load(tmp_path / "a.wav")) == max(1, RATE // rate)


@needs("ffmpeg")
@pytest.mark.parametrize("kind", ["wav", "flac", "ogg"])
def test_a_file_that_was_written_to_a_pipe_and_so_states_no_length(speech, tmp_path, kind):
    command = f"ffmpeg -v error -f f32le -ar 16000 -i - -f {kind} -".split()
    (tmp_path / "a").write_bytes(
        subprocess.run(command, input=speech.tobytes(), capture_output=True, check=True).stdout
    )
    assert error_db(load(tmp_path / "a")[: len(speech)], speech) < -12


@pytest.mark.parametrize(
    ("data", "message"), [(b"", "is empty"), (b"Dear all,\n" * 99, "is not audio"), (b"RIFF", "is not audio")]
)
def test_what_is_not_audio_is_refused(tmp_path, data, message):
    (tmp_path / "a.wav").write_bytes(data)
    with pytest.raises(CodecError, match=message):
        load(tmp_path / "a.wav")


@pytest.mark.parametrize(("samples", "rate", "message"), [(0, 16000, "holds no audio"), (9, 50, "sampled at 50 Hz")])
def test_audio_outside_the_limits_is_refused(tmp_path, samples, rate, message):
    soundfile.write(tmp_path / "a.wav", np.zeros(samples), rate)
    with pytest.raises(CodecError, match=message):
        load(tmp_path / "a.wav")


def test_a_cut_or_overlong_flac_is_refused(speech, tmp_path):
    path = tmp_path / "a.flac"
    soundfile.write(path, speech, RATE)
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2])
    with pytest.raises(CodecError, match="damaged or cut short"):
        load(path)
    path.write_bytes(data[:22] + (25 * 3600 * RATE).to_bytes(4, "big") + data[26:])  # STREAMINFO's count of samples.
    with pytest.raises(CodecError, match="limit of 24 hours"):
        load(path)


@settings(max_examples=30)
@given(st.integers(4000, 384000), st.integers(1, 20000))
def test_any_rate_keeps_the_duration_and_the_alignment(tmp_path_factory, rate, samples):
    path = tmp_path_factory.getbasetemp() / "tone.wav"
    soundfile.write(path, 0.5 * np.sin(2 * np.pi * 1000 * np.arange(samples) / rate), rate, "FLOAT")
    audio = load(path)
    assert len(audio) == pytest.approx(max(samples * RATE / rate, 1), abs=0.5)
    tone = 0.5 * np.sin(2 * np.pi * 1000 * np.arange(len(audio)) / RATE)
    np.testing.assert_allclose(audio[300:-300], tone[300:-300], atol=0.011)


@pytest.mark.parametrize(("hz", "least_db", "most_db"), [(7300, -0.1, 0.1), (8100, -200, -75)])
def test_resampling_keeps_the_band_and_folds_nothing_into_it(tmp_path, hz, least_db, most_db):
    tone = np.sin(2 * np.pi * hz * np.arange(44100) / 44100)
    soundfile.write(tmp_path / "a.wav", tone / 2, 44100, "FLOAT")
    assert least_db < level_dbfs(2 * load(tmp_path / "a.wav")[400:-400]) - level_dbfs(tone) < most_db


@needs("ffmpeg")
@pytest.mark.parametrize("kind", ["aiff", "w64"])
def test_a_file_that_was_written_to_a_pipe_and_states_no_size_is_whole(kind, recording, tmp_path):
    piped = subprocess.run(["ffmpeg", "-v", "error", "-i", recording, "-f", kind, "-"], capture_output=True, check=True)
    (path := tmp_path / f"a.{kind}").write_bytes(piped.stdout)
    whole = read(recording)
    np.testing.assert_array_equal(load(path)[: len(whole)], whole)
