import json
import multiprocessing
import os
import struct
import zlib

import numpy as np
import pytest
import soundfile

from contextcodec import CodecError, Encoder, decode_file, encode_file, roundtrip, roundtrip_file
from contextcodec.streaming.errors import FolderError
from contextcodec.streaming.files import ccx
from tests.support import INTELLIGIBLE, PCM_STEP, RATE, names_in, read, run_command, stoi


def ccx_file(payload, model_id, bitrate, samples, version=1):
    """A file made from docs/reference/ccx.md alone."""
    fields = b"CCX" + struct.pack(">B8sHI", version, bytes.fromhex(model_id), bitrate, samples)
    return fields + struct.pack(">I", zlib.crc32(payload + fields)) + payload


@pytest.mark.parametrize("bitrate", [500, 1000])
def test_a_ccx_file_is_the_documented_header_and_the_packed_frames(speech, recording, tmp_path, bitrate):
    encoder = Encoder(bitrate)
    payload = encoder.pack(encoder.encode(speech) + encoder.flush())
    [coded] = encode_file(recording, tmp_path / "a.ccx", bitrate)
    assert coded.read_bytes() == ccx_file(payload, encoder.model_id, bitrate, len(speech))
    [decoded] = decode_file(coded, tmp_path / "b.wav")
    np.testing.assert_allclose(read(decoded), roundtrip(speech, bitrate), atol=PCM_STEP)


def test_every_cut_and_every_changed_byte_is_caught(bundle, tmp_path):
    data, path = ccx_file(bytes(range(20)), bundle.manifest.id, 1000, 2000), tmp_path / "a.ccx"
    cuts = [data[:size] for size in range(len(data))]
    changes = [data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :] for at in range(len(data))]
    for damaged in [*cuts, *changes, data + b"\0"]:
        path.write_bytes(damaged)
        with pytest.raises(CodecError, match=r"cut short|not a \.ccx|is empty|version 5"):
            decode_file(path, tmp_path / "a.wav")
    assert names_in(tmp_path) == ["a.ccx"]
    path.write_bytes(data)
    assert len(read(*decode_file(path, tmp_path / "a.wav"))) == 2000


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_id": "00" * 8}, "unknown model 0000"),
        ({"bitrate": 700}, "malformed"),
        ({"samples": 2**32 - 1}, "malformed"),
        ({"version": 2}, "version 2"),
    ],
)
def test_a_header_that_cannot_be_honoured_is_refused(bundle, tmp_path, change, message):
    fields = {"model_id": bundle.manifest.id, "bitrate": 1000, "samples": 2000} | change
    (tmp_path / "a.ccx").write_bytes(ccx_file(bytes(20), **fields))
    with pytest.raises(CodecError, match=message):
        decode_file(tmp_path / "a.ccx", tmp_path / "a.wav")


def test_a_folder_keeps_its_shape_and_each_file_its_own_speech(speech, tmp_path):
    clips = {"a.WAV": speech, "deep/b.1.flac": speech[::-1], "deep/b.2.flac": speech[9000:]}
    clips |= {f"many/{number:02}.wav": speech[: number + 1] for number in range(5)}
    for name, audio in clips.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(tmp_path / "in" / name, audio, RATE)
    (tmp_path / "in/notes.txt").write_text("not audio")
    (tmp_path / "in/._a.wav").write_text("a resource fork")
    (tmp_path / "in/deep/loop").symlink_to(tmp_path / "in")

    encode_file(tmp_path / "in", tmp_path / "coded")
    written = decode_file(tmp_path / "coded", tmp_path / "out")

    assert names_in(tmp_path / "out") == [name.rpartition(".")[0] + ".wav" for name in clips]
    for path, audio in zip(written, clips.values(), strict=True):
        assert len(read(path)) == len(audio)
        assert len(audio) < RATE or stoi(audio, read(path)) > INTELLIGIBLE - 0.1


def test_bad_files_in_a_folder_are_reported_and_stop_no_others(recording, tmp_path):
    (recording.parent / "a memo.m4a").write_bytes(b"\0\0\0\x18ftypM4A " + bytes(99))
    (recording.parent / "z\nempty.wav").touch()
    with pytest.raises(FolderError, match="2 of 3 files failed") as caught:
        roundtrip_file(recording.parent, tmp_path / "out")
    assert "a memo.m4a is not audio" in caught.value.failures[0]
    assert caught.value.failures[1].endswith("z\\nempty.wav is empty")
    assert names_in(tmp_path / "out") == ["speech.wav"]


def test_two_inputs_never_share_an_output(recording, tmp_path):
    recording.with_name("Speech.flac").touch()
    with pytest.raises(CodecError, match="would both be written"):
        roundtrip_file(recording.parent, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_input_is_never_overwritten(recording, tmp_path):
    before = recording.read_bytes()
    (tmp_path / "link.wav").symlink_to(recording)
    for source, target in [(recording, recording), (recording, tmp_path / "link.wav"), (recording.parent,) * 2]:
        with pytest.raises(CodecError, match="would be overwritten"):
            roundtrip_file(source, target)
    assert recording.read_bytes() == before


def test_an_output_folder_inside_the_input_is_not_read_back(recording):
    for _ in range(2):
        roundtrip_file(recording.parent, recording.parent / "out")
    assert names_in(recording.parent) == ["out/speech.wav", "speech.wav"]


def test_a_file_goes_into_a_folder_under_its_own_name(recording, tmp_path):
    assert encode_file(recording, f"{tmp_path}/new/") == [tmp_path / "new/speech.ccx"]


def test_an_output_named_as_another_format_is_refused(recording, tmp_path):
    with pytest.raises(CodecError, match=r"name it \.ccx"):
        encode_file(recording, tmp_path / "second.wav")
    with pytest.raises(CodecError, match=r"name it \.wav"):
        roundtrip_file(recording, tmp_path / "a.mp3")


def test_an_interrupted_run_leaves_the_old_output(recording, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    [target] = encode_file(recording, tmp_path / "out/a.ccx", 500)
    before = target.read_bytes()
    monkeypatch.setattr(ccx.Writer, "finish", interrupt)
    with pytest.raises(KeyboardInterrupt):
        encode_file(recording, target)
    assert names_in(target.parent) == ["a.ccx"]
    assert target.read_bytes() == before


def test_a_named_pipe_is_written_to_and_not_replaced(recording, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        encode_file(recording, tmp_path / "pipe")
        assert reader.read().startswith(b"CCX")


def test_loss_repeats_and_costs_quality(speech, recording, tmp_path):
    clean, lossy, again = (
        read(*roundtrip_file(recording, tmp_path / "a.wav", loss_percent=percent)) for percent in (0, 30, 30)
    )
    assert np.array_equal(lossy, again)
    assert stoi(speech, lossy) < stoi(speech, clean) - 0.03


def test_a_bad_file_comes_back_from_a_pool_as_an_error(recording, tmp_path):
    recording.with_name("bad.wav").touch()
    with multiprocessing.get_context("spawn").Pool(1) as pool, pytest.raises(FolderError, match="1 of 2") as caught:
        pool.apply_async(encode_file, (recording.parent, tmp_path / "out")).get(timeout=60)
    assert caught.value.failures == [f"{recording.parent}/bad.wav is empty"]


@pytest.mark.parametrize(
    "change",
    [
        {"samples": 2**32 - 1},
        {"samples": 2241},
        {"samples": 1},
        {"bitrate": 700},
        {"model_id": "00" * 8, "samples": RATE},
        {"model_id": "00" * 8, "bitrate": 0},
    ],
)
def test_info_refuses_a_length_that_the_payload_does_not_hold(bundle, change):
    fields = {"model_id": bundle.manifest.id, "bitrate": 1000, "samples": 2000} | change
    assert b"malformed" in run_command("info", "-", input=ccx_file(bytes(20), **fields), status=1).stderr


def test_info_describes_a_sound_file_of_an_unknown_model():
    facts = json.loads(run_command("info", "-", "--json", input=ccx_file(bytes(20), "00" * 8, 1000, 2240)).stdout)
    assert (facts["model_present"], facts["samples"]) == (False, 2240)
