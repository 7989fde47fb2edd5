import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextcodec.client.terminal.demo import SAMPLE
from contextcodec.streaming.codec.engine import DecoderBank, EncoderBank
from contextcodec.streaming.codec.offline import decode_runs, encode_runs
from contextcodec.streaming.codec.packing import LOST
from tests.support import FRAME, read, step_through


@pytest.fixture(scope="module")
def audio():
    sample = read(SAMPLE)
    return sample[: len(sample) // FRAME * FRAME].reshape(-1, FRAME)


@pytest.mark.parametrize("bitrate", [500, 1000])
def test_a_file_gets_the_frames_and_samples_of_a_stream(bundle, audio, bitrate):
    encoders, decoders = EncoderBank(bundle, 1), DecoderBank(bundle, 1)
    (stepped,) = step_through(encoders, [encoders.open(bitrate)], [audio])
    frames = np.concatenate(list(encode_runs(bundle, bitrate, [audio])))
    assert len(frames) > bundle.manifest.run_frames
    assert (frames == stepped).mean() >= 0.99

    frames[np.random.default_rng(0).random(len(frames)) < 0.1] = LOST
    (heard,) = step_through(decoders, [decoders.open(bitrate)], [frames])
    np.testing.assert_allclose(np.concatenate(list(decode_runs(bundle, bitrate, [frames]))), heard, atol=1e-5)


@settings(max_examples=15)
@given(cuts=st.lists(st.integers(0, 140), max_size=5), length=st.integers(1, 140))
def test_neither_the_pieces_nor_what_follows_changes_a_frame(bundle, audio, cuts, length):
    whole = np.concatenate(list(encode_runs(bundle, 1000, [audio[:140]])))
    pieces = np.split(audio[:length], sorted(cuts))
    assert np.array_equal(np.concatenate(list(encode_runs(bundle, 1000, pieces))), whole[:length])
