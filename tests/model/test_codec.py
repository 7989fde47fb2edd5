import numpy as np
import pytest
import soundfile
import torch

from contextcodec.client.terminal.demo import SAMPLE
from contextcodec.model.codec import Codec
from contextcodec.model.config import BLOCK, FRAME, LAG, PHASES, ModelConfig
from contextcodec.model.networks.phases import modes
from contextcodec.model.networks.spectra import Transform, mel_bank, unit_window
from contextcodec.streaming.codec.engine import DecoderBank, EncoderBank
from contextcodec.streaming.codec.packing import LOST
from contextcodec.streaming.errors import CodecError
from tests.support import step_through


def encode(codec, audio, rate=1):
    mode = modes(torch.tensor([[rate]]), audio.shape[1] // FRAME)
    return codec.encoder.encode(audio, mode, codec.encoder.initial_state(1))[0], mode


def decode(codec, symbols, mode, lost=None):
    lost = torch.zeros_like(mode, dtype=torch.bool) if lost is None else lost
    return codec.decoder.decode(symbols, mode, lost, codec.decoder.initial_state(1))[0]


def level_db(audio):
    return 10 * np.log10(float((audio**2).mean()) + 1e-20)


def band_levels_db(audio):
    return 10 * (Transform(unit_window(640), 640).power(audio.unfold(-1, 640, 320)) @ mel_bank(16, 640) + 1e-9).log10()


@pytest.mark.parametrize("rate", [0, 1])
def test_the_shipped_bundle_and_torch_understand_each_other(codec, bundle, rate):
    """The bundle rounds to bytes, so it picks other symbols of equal worth, and its pulses drift out of step."""
    sample = soundfile.read(SAMPLE, dtype="float32")[0]
    audio = np.concatenate([np.zeros(BLOCK, np.float32), sample, 0.1 * sample])
    audio = audio[: len(audio) // BLOCK * BLOCK]
    symbols, mode = encode(codec, torch.tensor(audio)[None], rate)
    encoders, decoders = EncoderBank(bundle, 1), DecoderBank(bundle, 1)
    place = mode[0].numpy() % PHASES, mode[0].numpy() // PHASES

    def error_db(decoded, wanted):
        return float((band_levels_db(decoded.flatten()) - band_levels_db(wanted.flatten())).abs().mean())

    (frames,) = step_through(encoders, [encoders.open(codec.wire.bitrates[rate])], [audio.reshape(-1, FRAME)])
    own, crossed = (
        error_db(decode(codec, sent, mode)[:, LAG:], torch.tensor(audio[:-LAG]))
        for sent in (symbols, torch.tensor(encoders.layout.split(frames, *place))[None])
    )
    assert crossed < 1.05 * own

    lost = torch.rand(mode.shape) < 0.1
    sent = np.where(lost[0], LOST, encoders.layout.join(symbols[0].numpy(), *place))
    (stepped,) = step_through(decoders, [decoders.open(codec.wire.bitrates[rate])], [sent])
    assert error_db(torch.tensor(stepped), decode(codec, symbols, mode, lost)) < 0.2 * own


def test_blocks_in_several_calls_give_what_one_call_gives(codec, blocks):
    symbols, mode = encode(codec, blocks)
    encoder, decoder = codec.encoder.initial_state(1), codec.decoder.initial_state(1)
    coded, decoded = [], []
    for audio, known, place in zip(blocks.split(3 * BLOCK, 1), symbols.split(12, 1), mode.split(12, 1), strict=True):
        part, encoder = codec.encoder.encode(audio, place, encoder)
        sound, decoder = codec.decoder.decode(known, place, place < 0, decoder)
        coded.append(part)
        decoded.append(sound)
    assert (torch.cat(coded, 1) == symbols).all(-1).float().mean() > 0.9
    torch.testing.assert_close(torch.cat(decoded, 1), decode(codec, symbols, mode), atol=2e-3, rtol=0)


def test_later_input_changes_no_earlier_output(codec, blocks):
    cut = 22  # inside a block
    other = torch.cat([blocks[:, : cut * FRAME], blocks[:, cut * FRAME :].flip(1)], 1)
    first, second = (decode(codec, *encode(codec, audio)) for audio in (blocks, other))
    assert torch.equal(first[:, : cut * FRAME], second[:, : cut * FRAME])
    assert not torch.equal(first[:, cut * FRAME :][:, :FRAME], second[:, cut * FRAME :][:, :FRAME])


def test_nothing_of_a_lost_frame_reaches_the_output(codec, blocks):
    symbols, mode = encode(codec, blocks)
    lost = torch.rand(mode.shape) < 0.3
    blanked = symbols.masked_fill(lost[..., None], 0)
    assert torch.equal(decode(codec, symbols, mode, lost), decode(codec, blanked, mode, lost))


def test_a_gap_is_filled_and_then_fades(codec, blocks):
    symbols, mode = encode(codec, blocks)
    clean = decode(codec, symbols, mode).view(-1, FRAME)
    start = int(clean[:30].square().mean(1).argmax())
    frames = decode(codec, symbols, mode, torch.arange(mode.shape[1])[None] >= start).view(-1, FRAME)
    assert level_db(frames[start]) > level_db(clean[start]) - 12
    assert level_db(frames[start + 14 :]) < -70


def test_saved_weights_load_to_half_precision(tmp_path):
    codec = Codec(ModelConfig(16, 1, (1,), 8, 1, 8))
    codec.training_data = ["Some corpus"]
    codec.save(tmp_path / "weights")
    loaded = Codec.load(tmp_path / "weights")
    assert loaded.training_data == ["Some corpus"]
    for before, after in zip(codec.parameters(), loaded.parameters(), strict=True):
        assert torch.equal(before.half().float(), after)


def test_a_file_that_is_not_weights_is_named(tmp_path):
    (tmp_path / "notes.txt").write_text("not weights")
    with pytest.raises(CodecError, match=r"notes\.txt"):
        Codec.load(tmp_path / "notes.txt")
