"""The release's notes and bundles, which need no torch."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from contextcodec import CodecError, Encoder, decode_file, encode_file
from contextcodec.streaming.codec.bundle import MANIFEST, TENSORS, find_bundle, shipped_bundles
from tests.support import read, stoi

HERE = Path(__file__).parent
ALIKE = 0.985
"""STOI against the release's own output. Another processor rounds otherwise, and its pulses drift out of step."""


def level_db(audio):
    return 20 * np.log10(audio.std())


def test_the_shipped_models_keep_their_ids():
    ids = {bundle.folder.name: bundle.manifest.id for bundle in shipped_bundles()}
    assert ids == {"default": "6202f2e3fe470c7a", "sac": "558eb0ce382207d9"}


@pytest.mark.parametrize("name", ["500", "1000", "sac"])
def test_a_note_plays_as_it_did(name, tmp_path):
    [path] = decode_file(HERE / "notes" / f"{name}.ccx", tmp_path / "a.wav")
    then, now = read(HERE / "notes" / f"{name}.flac"), read(path)
    assert len(now) == len(then)
    assert stoi(then, now) > ALIKE
    assert level_db(now) == pytest.approx(level_db(then), abs=0.2)


def test_a_users_bundle_opens_under_its_id_and_plays_its_note(project):
    assert Encoder(model=project / "bundle").model_id == "33c3498e3e372442"
    [path] = decode_file(project / "note.ccx", project / "a.wav", project / "bundle")
    then, now = read(project / "note.flac"), read(path)
    assert len(now) == len(then)
    assert stoi(then, now) > ALIKE
    [again] = encode_file(HERE / "speech" / "cori.flac", project / "b.ccx", model=project / "bundle")
    assert again.read_bytes()[:14] == (project / "note.ccx").read_bytes()[:14]


@pytest.mark.parametrize("name", ["default", "sac"])
def test_a_shipped_bundles_files_are_those_that_its_manifest_names(name):
    folder = find_bundle(name).folder
    assert find_bundle(folder).folder == folder.resolve()  # By its path, a bundle is checked in full.


def alter(folder, **fields):
    manifest = json.loads((folder / MANIFEST).read_text()) | fields
    (folder / MANIFEST).write_text(json.dumps(manifest))


def swapped_bits(manifest):
    return [[phase[::-1] for phase in rate] for rate in manifest.symbol_bits]


def test_an_altered_manifest_is_refused(bundle, tmp_path):
    copy = shutil.copytree(bundle.folder, tmp_path / "copy")
    alter(copy)  # Spacing and order are no part of it.
    assert find_bundle(copy).checksum == bundle.checksum
    for change in ({"symbol_bits": swapped_bits(bundle.manifest)}, {"lag_samples": 0}, {"id": "0" * 16}):
        shutil.copy(bundle.folder / MANIFEST, copy)
        alter(copy, **change)
        with pytest.raises(CodecError, match="altered"):
            find_bundle(copy)


def test_a_bundle_of_format_1_cannot_take_a_shipped_id_with_other_bits(project, monkeypatch):
    """The user's bundle stands for the release's own, which is too large to keep a copy of."""
    shutil.copytree(project / "bundle", project / "shipped" / "default")
    monkeypatch.setattr("contextcodec.streaming.codec.bundle.SHIPPED", project / "shipped")
    alter(project / "bundle", symbol_bits=swapped_bits(find_bundle(project / "bundle").manifest))
    with pytest.raises(CodecError, match="altered"):
        find_bundle(project / "bundle")


def test_a_bundle_of_format_1_that_was_cut_is_refused(project):
    (project / "bundle" / TENSORS).write_bytes(b"")
    with pytest.raises(CodecError, match="do not match"):
        find_bundle(project / "bundle")
