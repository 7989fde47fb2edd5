import json
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextcodec import CodecError, Decoder, Encoder, roundtrip
from contextcodec.client.terminal.demo import SAMPLE
from contextcodec.streaming.arrays import level_dbfs, to_pcm
from tests.support import FRAME, INTELLIGIBLE, LAG, exchange, read, stoi

each_bitrate = pytest.mark.parametrize("bitrate", [500, 1000])


def encode(audio, bitrate=1000):
    encoder = Encoder(bitrate)
    return encoder.encode(audio) + encoder.flush()


def decode(frames, bitrate=1000, **options):
    decoder = Decoder(bitrate, **options)
    return np.concatenate([decoder.decode(frame) for frame in frames])


@each_bitrate
def test_speech_survives(speech, bitrate):
    assert stoi(speech, roundtrip(speech, bitrate)) > INTELLIGIBLE


@each_bitrate
def test_frames_are_the_streaming_form_of_roundtrip(speech, bitrate):
    audio = decode(encode(speech, bitrate), bitrate)
    assert audio.dtype == np.float32
    assert np.array_equal(audio[LAG : LAG + len(speech)], roundtrip(speech, bitrate))


@pytest.mark.parametrize(("bitrate", "sizes"), [(500, [3, 3, 3, 3]), (1000, [6, 5, 5, 5])])
def test_packing_removes_the_padding_of_each_frame(speech, bitrate, sizes):
    frames = encode(speech, bitrate)[:8]
    assert [len(frame) for frame in frames] == sizes * 2
    packed = Encoder(bitrate).pack(frames[1:5], first_frame=1)
    assert len(packed) * 8 == bitrate * 0.16
    assert Decoder(bitrate).unpack(packed, first_frame=1) == frames[1:5]


@settings(max_examples=15)
@given(st.lists(st.integers(0, 9000), max_size=12))
def test_pieces_of_any_size_give_the_same_frames(speech, cuts):
    audio, encoder = speech[4000:13000], Encoder()
    frames = [frame for piece in np.split(audio, sorted(cuts)) for frame in encoder.encode(piece)]
    assert frames + encoder.flush() == encode(audio)


def test_later_input_never_changes_earlier_output(speech):
    changed = speech.copy()
    changed[21 * FRAME :] = speech[: -21 * FRAME]
    same = roundtrip(speech) == roundtrip(changed)
    assert same[: 21 * FRAME - LAG].all()
    assert not same[21 * FRAME - LAG : 23 * FRAME].all()


def test_delay_is_60_ms():
    """A frame waits 40 ms for its last sample. The rest is how far the decoder's envelope trails the input's."""
    sample = read(SAMPLE)
    before, after = (np.convolve(np.abs(audio), np.hanning(200), "same") for audio in (sample, decode(encode(sample))))
    lag = max(range(0, 800, 4), key=lambda lag: np.corrcoef(before[:-800], after[lag:][: len(before) - 800])[0, 1])
    assert (FRAME + lag) / 16 == pytest.approx(60, abs=3)


@pytest.mark.parametrize("length", [0, 1, 319, 320, 321, 640, 641, 2560])
def test_output_has_the_length_of_the_input(speech, length):
    assert len(roundtrip(speech[:length])) == length


def test_the_last_sound_is_kept(speech):
    loudest = np.convolve(speech**2, np.ones(1600), "same").argmax()
    cut = speech[: loudest // FRAME * FRAME + FRAME]
    assert level_dbfs(roundtrip(cut)[-LAG:]) > level_dbfs(cut[-LAG:]) - 10


@each_bitrate
def test_silence_is_silent_from_the_first_sample(bitrate):
    audio = decode(encode(np.zeros(32000), bitrate), bitrate)
    assert max(map(level_dbfs, audio.reshape(-1, 160))) < -60


def test_a_dc_offset_does_no_harm(speech):
    audio = roundtrip(speech + 0.3)
    assert abs(audio.mean()) < 0.01
    assert stoi(speech, audio) > stoi(speech, roundtrip(speech)) - 0.05


@pytest.mark.parametrize(("bad", "taken_as"), [(np.nan, 0), (np.inf, 0), (-np.inf, 0), (1e30, 1), (-1e30, -1)])
def test_a_wild_sample_is_tamed(speech, bad, taken_as):
    wild, tame = speech.copy(), speech.copy()
    wild[5000], tame[5000] = bad, taken_as
    assert encode(wild) == encode(tame)


@each_bitrate
@pytest.mark.parametrize("pattern", ["random", 0x00, 0xFF, 0xAA])
def test_any_bits_decode_to_bounded_audio(bitrate, pattern):
    data = np.random.default_rng(0).bytes(300) if pattern == "random" else bytes([pattern]) * 300
    assert np.abs(decode(Decoder(bitrate).unpack(data), bitrate)).max() <= 1


def test_a_short_loss_is_bridged_and_a_long_one_fades(speech):
    loudest = int((speech[: 40 * FRAME] ** 2).reshape(-1, FRAME).sum(axis=1).argmax())
    audio = decode(encode(speech)[: loudest + 1] + [None] * 25).reshape(-1, FRAME)
    assert level_dbfs(audio[loudest + 1]) > level_dbfs(audio[loudest]) - 20
    assert level_dbfs(audio[-1]) < -50


def test_a_decoder_can_join_late(speech):
    audio = decode(encode(speech)[6:], first_frame=6)[LAG:]
    assert stoi(speech[6 * FRAME :], audio[: len(speech) - 6 * FRAME]) > INTELLIGIBLE - 0.05


def test_an_encoder_goes_on_after_a_flush(speech):
    encoder = Encoder()
    first = encoder.encode(speech[:1000]) + encoder.flush()
    assert encoder.flush() == []
    audio = decode(first + encoder.encode(speech) + encoder.flush())
    assert stoi(speech, audio[len(first) * FRAME + LAG :][: len(speech)]) > INTELLIGIBLE


def test_int16_lists_and_a_single_column_are_samples_too(speech):
    audio = speech[:6400]
    assert encode(to_pcm(audio)) == encode(audio.tolist()) == encode(audio[:, None]) == encode(audio)


@pytest.mark.parametrize("samples", [np.zeros((640, 2)), np.zeros(640, np.int32), b"\1\2", "text", None])
def test_other_samples_are_refused(samples):
    with pytest.raises(CodecError, match="samples must be"):
        Encoder().encode(samples)


def test_a_frame_of_the_wrong_rate_is_refused_and_changes_nothing(speech):
    frames, decoder = encode(speech[:640]), Decoder(1000)
    with pytest.raises(CodecError, match="check the bit rate"):
        decoder.decode(encode(speech[:640], 500)[0])
    assert np.array_equal(decoder.decode(frames[0]), decode(frames[:1]))


def test_unknown_rates_and_models_are_refused(tmp_path):
    with pytest.raises(CodecError, match="500 or 1000"):
        Encoder(750)
    with pytest.raises(CodecError, match="unknown model 'nonesuch'"):
        Encoder(model="nonesuch")
    with pytest.raises(CodecError, match="not a model bundle"):
        Decoder(model=tmp_path)


def test_a_bundle_loads_by_path_unless_it_was_altered(bundle, tmp_path):
    copy = shutil.copytree(bundle.folder, tmp_path / "copy")
    assert Encoder(model=copy).model_id == bundle.manifest.id
    (copy / "decoder.onnx").write_bytes(b"cut")
    with pytest.raises(CodecError, match="do not match"):
        Encoder(model=copy)
    (copy / "manifest.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(CodecError, match="format 3"):
        Encoder(model=copy)


@pytest.mark.parametrize("scale", [32768, 2**31, 2000, 128])
def test_floats_on_the_scale_of_integers_are_refused(speech, scale):
    with pytest.raises(CodecError, match="divide them by their full scale"):
        roundtrip(np.r_[np.zeros(2_000_000), speech * scale])


@pytest.mark.parametrize("size", [1, 7, 160, 640])
def test_the_wrong_scale_is_refused_in_pieces_of_any_size(speech, size):
    encoder, wrong = Encoder(), to_pcm(speech[4000:8480]).astype(np.float32)
    with pytest.raises(CodecError, match="divide them"):
        [encoder.encode(piece) for piece in wrong.reshape(-1, size)]
    assert encoder.next_frame == 0


def test_a_refused_piece_changes_nothing(speech):
    encoder = Encoder()
    with pytest.raises(CodecError, match="divide them"):
        encoder.encode(speech * 32768)
    assert encoder.encode(speech) + encoder.flush() == encode(speech)


@settings(max_examples=15)
@given(st.floats(1, 12), st.integers(1, 100), st.integers(1, 3000))
def test_hot_audio_and_spikes_are_clipped_in_pieces_of_any_size(speech, gain, spike, size):
    audio, encoder = speech[4000:13000] * np.float32(gain), Encoder()
    audio[::500], audio[2001 : 2001 + spike], audio[6000:7000] = 32767, -1e9, np.inf
    frames = [frame for at in range(0, len(audio), size) for frame in encoder.encode(audio[at : at + size])]
    assert frames + encoder.flush() == encode(np.nan_to_num(audio, posinf=0).clip(-1, 1))


@pytest.mark.parametrize("size", [8, 8000])
async def test_the_client_refuses_the_wrong_scale(server, speech, size):
    with pytest.raises(CodecError, match="divide them"):
        await exchange(server, "loopback", speech[:8000].reshape(-1, size) * 32768)
