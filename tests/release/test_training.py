"""The release's weights, checkpoint and corpus, and the ids that its models get when they are exported again."""

import json
from dataclasses import replace

import pytest
import torch

from contextcodec import decode_file
from contextcodec.model.codec import WEIGHTS, Codec, read_tensors
from contextcodec.model.data.shards import read_shard
from contextcodec.model.export.identity import bitstream_hash, model_id
from contextcodec.model.training.run import CHECKPOINT, LOG
from contextcodec.streaming.codec.bundle import find_bundle
from tests.support import read, run_command, stoi


def test_a_prepared_corpus_opens_whole(project):
    for speaker in ("cori", "john"):
        [path] = (project / "corpus").glob(f"{speaker}-*.npz")
        shard = read_shard(path)
        assert len(shard.audio) == 160 * len(shard.pitch) == 160 * len(shard.phones) >= 2.6 * 16000
        assert (shard.audio == 32768 * read(path.with_suffix(".flac"))).all()


def test_a_run_goes_on_from_its_checkpoint(project):
    run = project / "run"
    before = Codec.load(run / WEIGHTS)
    run_command("train", project / "corpus", run, "--device", "cpu", "--no-compile", "--set", "steps=3")
    assert [json.loads(line)["step"] for line in (run / LOG).read_text().splitlines()] == [2, 3]
    assert read_tensors(run / CHECKPOINT)[0]["optimiser.steps"] == 3
    after = Codec.load(run / WEIGHTS)
    assert after.training_data == ["Synthesised speech"]
    for one, other in zip(before.parameters(), after.parameters(), strict=True):
        torch.testing.assert_close(one, other, atol=0.02, rtol=0.01)


def test_exporting_a_users_model_again_orphans_no_note(project):
    old = find_bundle(project / "bundle")
    run_command("export", project / "run", project / "bundle")
    new = find_bundle(project / "bundle")
    assert (old.manifest.format, new.manifest.format, new.manifest.id) == (1, 2, old.manifest.id)
    assert model_id(new.manifest.bitstream, [project / "bundle"]) == old.manifest.id
    [path] = decode_file(project / "note.ccx", project / "a.wav", project / "bundle")
    assert stoi(read(project / "note.flac"), read(path)) > 0.985


@pytest.mark.parametrize("name", ["default", "sac"])
def test_the_shipped_weights_would_be_exported_under_their_ids(name):
    bundle = find_bundle(name)
    assert model_id(bitstream_hash(Codec.load(bundle.folder / WEIGHTS), bundle.manifest), []) == bundle.manifest.id


@pytest.mark.parametrize(
    ("tensor", "fields", "kept"),
    [
        ("decoder.head.weight", {}, True),
        (None, {"run_frames": 64, "decoder_state": 1, "licence": "MIT"}, True),
        ("decoder.refiner.quantiser.codebooks", {}, False),
        ("encoder.pitch_coder.codebooks", {}, False),
        (None, {"lag_samples": 640}, False),
        (None, {"symbol_bits": [[[8, 6, 8], [4, 8, 8], [4, 8, 8], [4, 8, 6]]] * 2}, False),
    ],
)
def test_an_id_changes_only_with_what_the_bits_mean(bundle, tensor, fields, kept):
    codec = Codec.load(bundle.folder / WEIGHTS)
    if tensor:
        owner, _, name = tensor.rpartition(".")
        getattr(codec.get_submodule(owner), name).data.view(-1)[0] += 1
    found = model_id(bitstream_hash(codec, replace(bundle.manifest, **fields)), [bundle.folder])
    assert (found == bundle.manifest.id) == kept
