import json
import signal
import subprocess
import sys
from dataclasses import asdict

import numpy as np
import pytest
import torch

from contextcodec.model.codec import WEIGHTS, Codec, read_tensors
from contextcodec.model.config import ModelConfig
from contextcodec.model.data.shards import Shard, write_shard
from contextcodec.model.networks.phases import modes
from contextcodec.model.training.augment import Augmenter
from contextcodec.model.training.corpus import Corpus, split_speakers
from contextcodec.model.training.portions import Portions
from contextcodec.model.training.presets import PRESETS
from contextcodec.model.training.recipe import Recipe, apply
from contextcodec.model.training.run import CHECKPOINT, LOG
from contextcodec.model.training.soap import Soap
from contextcodec.model.training.trainer import Trainer
from contextcodec.streaming.arrays import to_pcm
from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.files.coding import roundtrip
from tests.support import COMMAND, RATE, run_command

TINY = ModelConfig(width=32, encoder_depth=1, decoder_depths=(1,), detail_width=16, detail_depth=1, pitch_width=16)
QUICK = ["--no-compile", "--set", "batch=2", "--set", "frames=8", "--set", "recogniser=0"]
CPU = torch.device("cpu")


@pytest.fixture
def tiny(tmp_path):
    Codec(TINY).save(tmp_path / "tiny.safetensors")
    return tmp_path / "tiny.safetensors"


def log_of(run):
    return [json.loads(line) for line in (run / LOG).read_text().splitlines()]


def test_validation_speakers_are_not_trained_on(corpus):
    training, validation = split_speakers(corpus)
    assert validation
    assert sorted(training + validation) == sorted(corpus.glob("*.npz"))


def test_pitch_labels_follow_a_change_of_speed(tmp_path):
    tone = to_pcm(0.1 * np.sin(2 * np.pi * 320 * np.arange(RATE) / RATE, dtype=np.float32))
    write_shard(tmp_path / "a.npz", Shard(tone, np.ones(100), np.ones(100), np.full(100, "")))
    clips = Corpus([tmp_path / "a.npz"]).draw(12, RATE)
    hz = torch.fft.rfft(clips.audio).abs().argmax(1)
    assert len(hz.unique()) > 5
    torch.testing.assert_close(160 * 2 ** clips.pitch.mean(1), hz.float(), atol=1, rtol=0)


def test_portions_hold_every_speaker_once_a_round_and_number_phonemes_alike(tmp_path):
    for name in "abcdef":
        write_shard(tmp_path / f"{name}.npz", Shard(np.zeros(RATE, np.int16), *np.ones((2, 100)), np.full(100, name)))
    shards = sorted(tmp_path.glob("*.npz"))
    portions = Portions(shards, Recipe(portion_hours=2.1 / 3600, portion_steps=10))
    rounds = [[portions.load(portions.number(step)) for step in range(first, first + 30, 10)] for first in (0, 30)]
    for corpora in rounds:
        assert sorted(path for corpus in corpora for path in corpus.paths) == shards
        assert all(corpus.phones.unique().tolist() == list(map(shards.index, corpus.paths)) for corpus in corpora)
    assert [corpus.paths for corpus in rounds[0]] != [corpus.paths for corpus in rounds[1]]


def test_a_batch_covers_both_rates_loss_and_levels(corpus):
    batch = Augmenter(16, 2)(Corpus(split_speakers(corpus)[0]), 256)
    assert batch.heard.abs().max() <= 1
    assert batch.target.audio.isfinite().all()
    assert 0.4 < batch.rate.float().mean() < 0.6
    assert (batch.rate.view(256, -1, 4).diff() == 0).all()
    assert 0.005 < batch.lost.float().mean() < 0.1
    assert batch.gain.max() / batch.gain.min() > 20


def test_a_new_model_learns_and_uses_its_codebooks(corpus):
    trainer, data = Trainer(Codec(TINY), Recipe(4, 8, learning_rate=0.02), None, CPU), Corpus(split_speakers(corpus)[0])
    clips = data.draw(8, 5120).audio
    before = trainer.objective.validate(clips, 1000)
    for _ in range(120):
        trainer.step(data, 0)
    assert trainer.objective.validate(clips, 1000) < 0.8 * before
    encoder = trainer.objective.codec.encoder
    symbols, _ = encoder.encode(clips, modes(torch.ones(8, 1).long(), 8), encoder.initial_state(8))
    assert len(symbols[..., 1].unique()) > 12


@pytest.mark.parametrize("widest", [None, 1024, 20])
def test_a_restored_trainer_takes_the_same_step(corpus, tmp_path, widest):
    """Another kind of device is simulated by its optimiser, which rotates sides of another length."""
    data = Corpus(split_speakers(corpus)[0])
    first, second = (Trainer(Codec(TINY), Recipe(2, 8, adversary_from=0), None, CPU) for _ in range(2))
    if widest:
        first.optimiser = Soap([*first.objective.codec.parameters(), *first.objective.coding.parameters()], widest)
    for _ in range(2):
        first.step(data, 0)
    first.save(tmp_path / CHECKPOINT, {})
    tensors, notes = read_tensors(tmp_path / CHECKPOINT)
    second.restore(tensors, notes["steps"])
    assert second.steps == 2
    for trainer in (first, second):
        torch.manual_seed(1)
        trainer.step(data, 0)
    torch.testing.assert_close(first.state_dict(), second.state_dict())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_run_stops_on_a_signal_resumes_and_exports(corpus, tiny, tmp_path, speech, number):
    run = tmp_path / "run"
    arguments = ["train", corpus, run, "--model", tiny, "--credit", "A corpus", *QUICK]
    with subprocess.Popen(
        ["env", "--default-signal", *COMMAND, *map(str, arguments)], stderr=subprocess.PIPE
    ) as process:
        while b"step=" not in process.stderr.read1():
            assert process.poll() is None
        process.send_signal(number)
        assert b"stopped early" in process.communicate(timeout=120)[1]
    (stopped,) = log_of(run)

    run_command("train", corpus, run, "--no-compile", "--minutes", stopped["minutes"] + 0.01)
    resumed = log_of(run)[-1]
    assert resumed["step"] > stopped["step"]
    assert resumed["validation_500"] > 0

    run_command("export", run, tmp_path / "bundle")
    assert json.loads((tmp_path / "bundle/manifest.json").read_text())["training_data"] == ["A corpus"]
    wanted = Codec.load(run / WEIGHTS)(torch.tensor(speech)[None], 1000)[0].numpy()
    made = roundtrip(speech, model=str(tmp_path / "bundle"))
    loudness = [x[: len(x) // 1280 * 1280].reshape(-1, 1280).std(1) for x in (made, wanted)]
    np.testing.assert_allclose(*loudness, rtol=0.1)


def test_two_processes_train_under_torchrun(corpus, tiny, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--nnodes=1"]
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    arguments = ["train", corpus, tmp_path / "run", "--model", tiny, "--minutes", 0.02, "--device", "cpu", *QUICK]
    subprocess.run([*torchrun, *meeting, "-m", "contextcodec", *map(str, arguments)], check=True, timeout=600)
    assert len(log_of(tmp_path / "run")) == 1
    assert not torch.equal(*(Codec.load(path).decoder.head.weight for path in (tiny, tmp_path / "run" / WEIGHTS)))


@pytest.mark.parametrize(
    "setting",
    [
        "speed=1",
        "batch=many",
        "batch=1",
        "frames=10",
        "pitch=nan",
        "pitch=-1",
        "phases=3",
        "injection=2",
        "width=0",
        "width=33",
    ],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(CodecError, match=setting.partition("=")[0]):
        apply([setting], ModelConfig(), Recipe())


@pytest.mark.parametrize("name", PRESETS)
def test_a_stored_recipe_without_the_discriminators_settings_has_its_presets(name):
    recipe = PRESETS[name].recipe
    stored = {
        key: value for key, value in asdict(recipe).items() if key not in ("adversary_rate", "adversary_head_start")
    }
    assert Recipe.stored(stored) == recipe
    assert Recipe.stored(stored | {"adversary_head_start": 7}).adversary_head_start == 7
