"""Every preset at a tiny size, from training to a server. SAC's tokenizer is a tiny random Mimi."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers

from contextcodec.model.codec import WEIGHTS, Codec, read_tensors
from contextcodec.model.config import FRAME, PHASES
from contextcodec.model.export.bundle import export
from contextcodec.model.networks.phases import modes
from contextcodec.model.training.corpus import Corpus
from contextcodec.model.training.presets import PRESETS
from contextcodec.model.training.recipe import apply
from contextcodec.model.training.run import CHECKPOINT, LOG, train
from contextcodec.model.training.start import Start
from contextcodec.model.training.teachers import Lesson, Teacher
from contextcodec.streaming.codec.bundle import UNTRAINED, find_bundle, shipped_bundles
from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.files.coding import roundtrip
from tests.support import PCM_STEP, exchange, run_command, serving

SPECTRAL = "width=32 encoder_depth=1 decoder_depths=1 detail_width=16 detail_depth=1 pitch_width=16"
WAVEFORM = "width=32 encoder_channels=2 decoder_channels=32"
SAC = "adapter_depth=1 tokenizer_frames=6 decoder_depths=1"
TINY = {
    "default": SPECTRAL,
    "paper": f"{WAVEFORM} predictor_width=16 attention_frames=6",
    "sac": f"{SPECTRAL} {SAC}",
    "sac-25": f"{WAVEFORM} {SAC}",
    "sac-50": f"{WAVEFORM} {SAC}",
}
QUICK = ["batch=2", "frames=8", "recogniser=0", "adversary_from=0", "portion_hours=0.001", "portion_steps=1"]


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 64,
        "num_filters": 2,
        "num_hidden_layers": 1,
        "intermediate_size": 32,
        "upsample_groups": 64,
    }
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1}
    codebooks = {"codebook_dim": 16, "vector_quantization_hidden_dimension": 16, "num_quantizers": 2}
    mimi = transformers.MimiModel(transformers.MimiConfig(**sizes, **heads, **codebooks))
    mimi.get_buffer("quantizer.semantic_residual_vector_quantizer.layers.0.codebook.embed_sum").normal_(0, 0.02)
    folder = tmp_path_factory.mktemp("mimi")
    mimi.save_pretrained(folder)
    return lambda name: [*TINY[name].split(), *QUICK, *[f"tokenizer={folder}"] * name.startswith("sac")]


def tiny_codec(name, settings, *more):
    return Codec(apply([*settings(name), *more], *PRESETS[name])[0]).eval().requires_grad_(False)


def run(corpus, folder, start, settings):
    assert train(corpus, folder, None, start, settings, device="cpu", recogniser="", compiled=False, sources=[])
    return json.loads((folder / LOG).read_text().splitlines()[-1])


@pytest.mark.parametrize("name", PRESETS)
async def test_a_preset_trains_resumes_and_streams_what_a_whole_clip_gives(name, settings, corpus, speech, tmp_path):
    folder, model = tmp_path / "run", str(tmp_path / "bundle")
    first = run(corpus, folder, Start(name, fresh=["*"]), [*settings(name), "steps=2"])
    before = read_tensors(folder / CHECKPOINT)[0]
    last = run(corpus, folder, Start("default"), ["steps=3"])
    after = read_tensors(folder / CHECKPOINT)[0]
    assert (first["step"], last["step"], after["optimiser.steps"], after["adversary_optimiser.steps"]) == (2, 3, 3, 3)
    assert np.isfinite(list(last.values())).all()
    assert not [key for key in after if key.startswith("objective.codec") and torch.equal(before[key], after[key])]

    manifest = export(folder / WEIGHTS, tmp_path / "bundle", "CC0")
    speech = np.round(speech / PCM_STEP) * np.float32(PCM_STEP)
    with serving(model=model) as url:
        streamed, session = await exchange(url, "loopback", np.array_split(speech, 37))
    whole = roundtrip(speech, model=model)
    assert whole.std() > 10 * PCM_STEP
    np.testing.assert_allclose(streamed, whole, atol=1.01 * PCM_STEP)
    assert session.ready.bitrate == max(manifest.bitrates)
    assert session.done.payload_bits == pytest.approx(session.done.frames * session.ready.bitrate / 25, rel=0.01)

    # The bundle's layers in bytes round otherwise, and the synthesiser's pulses then drift out of step.
    wanted = Codec.load(folder / WEIGHTS)(torch.tensor(speech)[None], session.ready.bitrate)[0].numpy()
    if name == "paper":
        np.testing.assert_allclose(whole, wanted, atol=PCM_STEP)
    loudness = [x[: len(x) // 1280 * 1280].reshape(-1, 1280).std(1) for x in (whole, wanted)]
    np.testing.assert_allclose(*loudness, rtol=0.15)


@pytest.mark.parametrize(
    ("name", "more"),
    [*((name, []) for name in PRESETS), ("paper", ["phases=2", "injection=false"]), ("sac", ["tokens_per_second=25"])],
)
def test_frame_by_frame_gives_what_whole_blocks_give(name, more, settings, blocks):
    """So no layer looks ahead, and attention's cache holds all that it needs."""
    codec, audio = tiny_codec(name, settings, *more), blocks[:, : 24 * FRAME]
    mode, lost = modes(torch.zeros(1, 1).long(), 24), torch.rand(1, 24) < 0.2
    symbols, _ = codec.encoder.encode(audio, mode, codec.encoder.initial_state(1))
    whole, _ = codec.decoder.decode(symbols, mode, lost, codec.decoder.initial_state(1))
    encoder, decoder, coded, decoded = codec.encoder.initial_state(1), codec.decoder.initial_state(1), [], []
    for piece, known, place, gone in zip(
        audio.split(FRAME, 1), *(x.split(1, 1) for x in (symbols, mode, lost)), strict=True
    ):
        part, encoder = codec.encoder.encode(piece, place, encoder)
        sound, decoder = codec.decoder.decode(known.masked_fill(gone[..., None], 0), place, gone, decoder)
        coded.append(part)
        decoded.append(sound)
    assert (torch.cat(coded, 1) == symbols).all(-1).float().mean() > 0.9
    torch.testing.assert_close(torch.cat(decoded, 1), whole, atol=0.02 * float(whole.std()), rtol=0)
    for frame, values in enumerate(symbols[0].tolist()):
        bits = [*codec.wire.symbol_bits[0][frame % PHASES], *[0] * len(values)]
        assert all(0 <= value < 2**width for value, width in zip(values, bits, strict=False))


@pytest.mark.parametrize("name", ["default", "paper"])
@pytest.mark.parametrize(("phases", "reached"), [(4, [0, 1, 2, 3]), (2, [0, 1]), (1, [0])])
def test_a_frame_helps_to_restore_only_its_later_phases(name, phases, reached, settings):
    refiner, mode = tiny_codec(name, settings, f"phases={phases}").encoder.refiner, torch.arange(PHASES)[None]
    codes = torch.randn(1, PHASES, refiner.project.out_features)
    other = torch.cat([-codes[:, :1], codes[:, 1:]], 1)
    first, second = (refiner.restore(x, mode, refiner.initial_state(1))[0][0] for x in (codes, other))
    assert (first != second).any(1).nonzero().flatten().tolist() == reached


def test_the_rates_are_the_papers_less_the_bits_that_mimis_tokens_save():
    wires = {name: preset.config.wire() for name, preset in PRESETS.items()}
    assert [[sum(phase) for phase in rate] for rate in wires["paper"].symbol_bits] == [
        [22, 20, 20, 18],
        [44, 40, 40, 36],
    ]
    assert wires["paper"].lag == 0
    assert [wires[name].bitrates for name in ("sac", "sac-25", "sac-50")] == [[875], [488], [838]]


def test_a_teachers_rows_follow_the_frames_that_were_drawn(corpus, tmp_path):
    for path in corpus.glob("[ab].*"):
        shutil.copy(path, tmp_path)
    data = Corpus(sorted(tmp_path.glob("*.npz")))
    teacher = Teacher("samples", lambda *_: lambda audio: audio.view(1, -1, FRAME))
    lesson = Lesson(teacher, data, bf16=False, compiled=False)
    clips = data.draw(16, 40 * FRAME, in_step=True)
    torch.testing.assert_close(lesson(clips.frame).flatten(1), clips.audio, atol=1e-3, rtol=0)


def test_distillation_trains_in_place_of_alignment(settings, corpus, tmp_path):
    ablation = ["phonemes=0", "distillation=1", "injection=false", "steps=30", "warm_up_steps=1", "learning_rate=0.01"]
    record = run(
        corpus,
        tmp_path,
        Start("default", fresh=["*"]),
        [*settings("default"), *ablation, "adversary_from=2", "portion_hours=1"],
    )
    assert record["distillation"] < 0.8  # Unrelated vectors give 1.


def test_a_run_takes_the_weights_that_fit_but_for_the_fresh_ones(codec):
    started = Start("sac", "default", ["decoder.head.*"]).codec(PRESETS["sac"].config)
    assert torch.equal(started.decoder.upsample.weight, codec.decoder.upsample.weight)
    assert not torch.equal(started.decoder.head.weight, codec.decoder.head.weight)
    assert started.training_data == codec.training_data
    with pytest.raises(CodecError, match="decodr"):
        Start("default", fresh=["decodr.*"]).codec(codec.config)


def test_every_preset_is_shipped_or_says_how_to_train_it():
    assert sorted([*UNTRAINED, *(bundle.folder.name for bundle in shipped_bundles())]) == sorted(PRESETS)
    for name in UNTRAINED:
        with pytest.raises(CodecError, match=f"contextcodec train CORPUS RUN --model {name}"):
            find_bundle(name)
    assert b"train CORPUS RUN --model paper" in run_command("serve", "--model", "paper", status=1).stderr
