import numpy as np
import pytest

from contextcodec import CodecError
from contextcodec.streaming.codec.engine import BATCH_ROWS, DecoderBank, EncoderBank
from contextcodec.streaming.codec.packing import LOST
from tests.support import FRAME, step_through


@pytest.fixture
def frames_of_speech(speech):
    return speech[: 24 * FRAME].reshape(-1, FRAME)


def encode_alone(bundle, audio, bitrate=1000):
    bank = EncoderBank(bundle, 1)
    return step_through(bank, [bank.open(bitrate)], [audio])[0]


def decode_alone(bundle, frames):
    bank = DecoderBank(bundle, 1)
    return step_through(bank, [bank.open(1000)], [frames])[0]


def test_a_stream_does_not_hear_its_neighbours(bundle, frames_of_speech):
    def middle_stream(neighbour, bitrate, first, lose):
        encoders, decoders = EncoderBank(bundle, 3), DecoderBank(bundle, 3)
        terms = [(bitrate, first), (1000, 0), (bitrate, first + 1)]
        coded = step_through(
            encoders, [encoders.open(*term) for term in terms], [neighbour, frames_of_speech, neighbour]
        )
        coded[0][lose] = LOST
        return coded[1], step_through(decoders, [decoders.open(*term) for term in terms], coded)[1]

    wild = np.random.default_rng(0).normal(0, 1e6, frames_of_speech.shape).astype(np.float32)
    wild[3], wild[7] = np.nan, np.inf
    beside_silence = middle_stream(np.zeros_like(wild), 1000, 0, [])
    beside_noise = middle_stream(wild, 500, 1, [0, 5, 6])
    assert all(map(np.array_equal, beside_silence, beside_noise))


def test_a_row_forgets_its_last_owner(bundle, frames_of_speech):
    encoders, decoders = EncoderBank(bundle, 1), DecoderBank(bundle, 1)
    for bitrate, audio in [(500, frames_of_speech[5:]), (1000, frames_of_speech)]:
        with encoders.stream(bitrate) as encoder, decoders.stream(bitrate) as decoder:
            [frames] = step_through(encoders, [encoder], [audio])
            [decoded] = step_through(decoders, [decoder], [frames])
    assert np.array_equal(frames, encode_alone(bundle, frames_of_speech))
    assert np.array_equal(decoded, decode_alone(bundle, frames))


def test_ragged_runs_in_more_than_one_batch_decode_as_they_do_alone(bundle, frames_of_speech):
    runs = [encode_alone(bundle, frames_of_speech[start:], rate) for start, rate in [(12, 500), (15, 1000), (24, 500)]]
    bank = DecoderBank(bundle, 3 * BATCH_ROWS)
    together = step_through(bank, [bank.open(1000) for _ in range(3 * BATCH_ROWS)], runs * BATCH_ROWS)
    for audio, alone in zip(together, [decode_alone(bundle, run) for run in runs] * BATCH_ROWS, strict=True):
        np.testing.assert_allclose(audio, alone, atol=1e-5)


def test_state_that_is_not_a_number_lasts_one_frame(bundle, frames_of_speech):
    frames, bank = encode_alone(bundle, frames_of_speech), DecoderBank(bundle, 2)
    broken, healthy = bank.open(1000), bank.open(1000)
    bank._state[broken] = np.nan
    first, second = step_through(bank, [broken, healthy], [frames, frames])
    assert np.isfinite(first).all()
    assert first[-8:].std() == pytest.approx(second[-8:].std(), rel=0.3)


def test_a_full_bank_says_so(bundle):
    bank = EncoderBank(bundle, 1)
    bank.open(500)
    with pytest.raises(CodecError, match="in use"):
        bank.open(500)
