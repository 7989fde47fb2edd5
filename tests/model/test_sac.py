"""The real tokenizer, and the shipped small SAC. Mimi comes from Hugging Face."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
import soxr
import torch
import transformers

from contextcodec.client.call import Call
from contextcodec.client.terminal.demo import SAMPLE
from contextcodec.model.config import FRAME, SacConfig
from contextcodec.model.networks.coded import Quantised
from contextcodec.model.networks.convolutions import convolve
from contextcodec.model.networks.sac.tokenizer import RESAMPLER_LAG, Embeddings, Tokenizer
from contextcodec.model.training.codebooks import IDLE_ROUNDS, Revival
from contextcodec.streaming.call.invite import parse_invite
from contextcodec.streaming.codec import external_weights
from contextcodec.streaming.codec.bundle import FILES, TENSORS, find_bundle, write_bundle
from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.files.coding import decode_file, encode_file, roundtrip
from tests.support import INTELLIGIBLE, PCM_STEP, RATE, exchange, http_get, read, run_command, serving, stoi


@pytest.fixture(scope="module")
def tokenizer():
    return Tokenizer(SacConfig.tokenizer, SacConfig.tokenizer_frames)


def at_24_khz(tokenizer, audio):
    return convolve(audio[..., None], tokenizer.initial_state(1)[0], tokenizer.resampler, None, 2)[0].flatten(1)


def test_the_resampler_agrees_with_soxr_up_to_7_khz(tokenizer, speech):
    audio = soxr.resample(soxr.resample(speech[: 2 * RATE], RATE, 14000), 14000, RATE)
    ours = at_24_khz(tokenizer, torch.tensor(audio)[None])[0, RESAMPLER_LAG * 3 // 2 :].numpy()
    theirs = soxr.resample(audio, RATE, 24000)[: len(ours)]
    assert (ours - theirs).std() < 0.003 * theirs.std()


def test_the_tokens_are_mimis_for_longer_than_its_attention_reaches(tokenizer):
    audio, state, features = torch.tensor(np.resize(read(SAMPLE), 300 * FRAME))[None], tokenizer.initial_state(1), []
    for piece in audio.split(70 * FRAME, 1):
        part, state = tokenizer(piece, state)
        features.append(part)
    ours = Embeddings(SacConfig.tokenizer).tokens(torch.cat(features, 1))[0, 1::2]
    with torch.no_grad():
        mimi = transformers.MimiModel.from_pretrained(SacConfig.tokenizer)
        theirs = mimi.encode(at_24_khz(tokenizer, audio)[None], num_quantizers=1).audio_codes[0, 0]
    assert len(theirs.unique()) > 30
    assert (ours == theirs).float().mean() > 0.98


def test_the_bundle_holds_none_of_mimis_weights(tokenizer):
    held = b"".join(path.read_bytes() for path in find_bundle("sac").folder.iterdir())
    for weight in (Embeddings(SacConfig.tokenizer)(), *(x for name, x in tokenizer.named_buffers() if "/" in name)):
        for form in (weight.flatten(), weight.flatten().half(), weight.transpose(0, -1).flatten()):
            assert form[:16].numpy().tobytes() not in held


def test_each_stream_plays_alone_and_neither_is_the_whole(recording, speech, tmp_path):
    run_command("encode", recording, tmp_path / "a.ccx", "--model", "sac")
    facts = json.loads(run_command("info", tmp_path / "a.ccx", "--json").stdout)
    assert facts["bitrate"] == 875
    assert facts["payload_bytes"] * 8 == pytest.approx(875 * (facts["seconds"] + 0.14), abs=44)
    run_command("decode", tmp_path / "a.ccx", tmp_path / "semantic.wav", "--only", "semantic")
    decode_file(tmp_path / "a.ccx", tmp_path / "acoustic.wav", only="acoustic")
    decode_file(tmp_path / "a.ccx", tmp_path / "all.wav")
    scores = {name: stoi(speech, read(tmp_path / f"{name}.wav")) for name in ("all", "semantic", "acoustic")}
    assert scores["all"] > INTELLIGIBLE
    assert 0.4 < min(scores.values()) <= max(scores["semantic"], scores["acoustic"]) < scores["all"] - 0.05


@pytest.mark.parametrize(("model", "only", "cause"), [("sac", "voice", "semantic and"), ("default", "semantic", "one")])
def test_a_stream_that_the_model_lacks_is_refused(model, only, cause, recording, tmp_path):
    encode_file(recording, tmp_path / "a.ccx", model=model)
    with pytest.raises(CodecError, match=cause):
        decode_file(tmp_path / "a.ccx", tmp_path / "a.wav", only=only)
    assert not (tmp_path / "a.wav").exists()


async def test_sessions_carry_it_and_calls_refuse_it(speech):
    bundle = find_bundle("sac")
    with serving(model="sac") as url:
        packets, encoding = await exchange(url, "encode", [speech], frames_per_packet=4)
        heard, _ = await exchange(url, "decode", packets, model_id=bundle.manifest.id)
        assert "does not carry calls" in http_get(url, "/")[1]
        with pytest.raises(CodecError, match="does not carry calls"):
            Call(parse_invite(url), bundle)
    assert (encoding.ready.bitrate, encoding.ready.lag_ms) == (875, 140)
    pcm = np.round(speech / PCM_STEP) * np.float32(PCM_STEP)
    assert stoi(roundtrip(pcm, model="sac"), heard[: len(speech)]) > 0.97


def test_silence_stays_silent():
    assert np.abs(roundtrip(np.zeros(3 * RATE, np.float32), model="sac")).max() < 10 ** (-60 / 20)


def test_another_tokenizer_file_is_refused(tmp_path):
    shipped, lender = find_bundle("sac"), tmp_path / "mimi"
    lender.mkdir()
    shutil.copy(shipped.folder / TENSORS, lender / external_weights.FILE)
    elsewhere = dataclasses.replace(shipped.manifest, borrowed=shipped.manifest.borrowed | {"source": str(lender)})
    write_bundle(tmp_path / "bundle", elsewhere, {name: (shipped.folder / name).read_bytes() for name in FILES})
    with pytest.raises(CodecError, match="not the file that this model was made with"):
        roundtrip(np.zeros(FRAME, np.float32), model=tmp_path / "bundle")


def test_only_idle_entries_are_reinitialised():
    codebook, revival = torch.zeros(8, 2), Revival(8)
    vectors = torch.full((1, 8, 2), 5.0)
    for _ in range(IDLE_ROUNDS + 1):
        assert not codebook.any()
        revival.observe(Quantised(vectors, torch.arange(8).view(1, 8, 1) % 3, vectors))
        revival.replace_idle(codebook)
    assert codebook.round()[:, 0].tolist() == [0, 0, 0, 5, 5, 5, 5, 5]
