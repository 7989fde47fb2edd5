"""The bit allocation is part of a model's config."""

import json

import pytest
import torch

from contextcodec.model.codec import WEIGHTS, Codec, read_config, read_tensors, write_tensors
from contextcodec.model.config import BLOCK, PHASES, ModelConfig, PaperConfig, SacConfig
from contextcodec.model.training.presets import PRESETS
from contextcodec.model.training.recipe import Recipe, apply
from contextcodec.model.training.run import LOG, train
from contextcodec.model.training.start import Start
from contextcodec.streaming.errors import CodecError

RATES = [300, 500, 1000, 2400]
QUICK = "batch=8 frames=8 recogniser=0 adversary_from=2 steps=1"


def table(*rates):
    """The same symbols in every phase, as `--set` takes them."""
    return ",".join("/".join(["+".join(map(str, symbols))] * PHASES) for symbols in rates)


FOUR_RATES = {
    "default": "width=32 encoder_depth=1 decoder_depths=1 detail_width=16 detail_depth=1 pitch_width=16 "
    f"pitch_bits={table([4], [4], [5], [9])} latent_dimensions=6,12,24,32 "
    f"latent_bits={table([8], [8, 8], [9, 9, 9, 8], [10] * 8 + [7])}",
    "paper": "width=32 encoder_channels=2 decoder_channels=32 predictor_width=16 attention_frames=6 "
    f"scalar_bits={table([3] * 4, [2] * 10, [4] * 10, [3] * 32)}",
}


@pytest.mark.parametrize("name", FOUR_RATES)
def test_a_model_of_four_rates_trains_and_codes(name, corpus, blocks, tmp_path):
    settings = f"{FOUR_RATES[name]} {QUICK}".split()
    start = Start(name, fresh=["*"])
    assert train(corpus, tmp_path, None, start, settings, device="cpu", recogniser="", compiled=False, sources=[])
    record = json.loads((tmp_path / LOG).read_text())
    assert all(0 < record[f"validation_{rate}"] < 100 for rate in RATES)

    codec, audio = Codec.load(tmp_path / WEIGHTS), blocks[:, : 8 * BLOCK]
    assert codec.config == apply(settings, *PRESETS[name])[0]
    assert codec.wire.bitrates == RATES
    for rate, (bits, *_) in zip(RATES, codec.wire.symbol_bits, strict=True):
        largest = codec.symbols(audio, rate)[0][0].amax(0)
        assert (largest[: len(bits)] < 2 ** torch.tensor(bits)).all()
        assert largest[len(bits) - 1] > 0
        assert not largest[len(bits) :].any()
    decoded = torch.cat([codec(audio, rate) for rate in RATES])
    assert decoded.isfinite().all()
    assert decoded.unique(dim=0).shape == (len(RATES), audio.shape[1])


def test_weights_that_state_no_allocation_have_the_first_one(tmp_path):
    codec = Codec(ModelConfig(16, 1, (1,), 8, 1, 8))
    codec.save(tmp_path / WEIGHTS)
    tensors, notes = read_tensors(tmp_path / WEIGHTS)
    for name in ("pitch_bits", "latent_bits", "latent_dimensions"):
        del notes["config"][name]
    write_tensors(tmp_path / WEIGHTS, tensors, notes)
    wire = Codec.load(tmp_path / WEIGHTS).wire
    assert [list(map(sum, rate)) for rate in wire.symbol_bits] == [[22, 20, 20, 18], [44, 40, 40, 36]]
    assert read_config(tmp_path / WEIGHTS) == codec.config


@pytest.mark.parametrize(
    ("config", "setting", "cause"),
    [
        (ModelConfig(), "latent_dimensions=12", "as many bit rates"),
        (ModelConfig(), "pitch_bits=6/4/4,8/5/5/5", "4 phases"),
        (ModelConfig(), "pitch_bits=6/4/4/0,8/5/5/5", "1 or more"),
        (ModelConfig(), f"latent_bits={table([8], [40])}", "at most 16 bits"),
        (PaperConfig(), f"scalar_bits={table([3] * 8, [3] * 4)}", "rising"),
        (SacConfig(), f"pitch_bits={table([4], [5])}", "must be 1, not 2"),
    ],
)
def test_a_bad_allocation_is_named(config, setting, cause):
    with pytest.raises(CodecError, match=f"{setting.partition('=')[0]}.*{cause}"):
        apply([setting], config, Recipe())
