"""The programs in the release's manual and in today's, against `contextcodec serve` as it comes."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from contextcodec import Decoder
from contextcodec.streaming.arrays import to_pcm
from tests.deploy.programs import ROOT, Replica
from tests.support import INTELLIGIBLE, LAG, RATE, TOKEN, read, stoi


def released(page):
    return (Path(__file__).with_name("manual") / f"{page}.txt").read_text()


def current(page):
    [path] = ROOT.glob(f"docs/**/{page}.md")
    return "\n".join(re.findall(r"(?s)```python\n(.*?)```", path.read_text()))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    def run_program(program, folder, samples=b""):
        command = [sys.executable, "-c", program.replace("127.0.0.1:8000", server.address)]
        env = os.environ | {"PYTHONPATH": str(ROOT)}
        result = subprocess.run(command, cwd=folder, env=env, input=samples, capture_output=True, check=False)
        assert result.returncode == 0, result.stderr.decode()
        return result.stdout

    with Replica(tmp_path_factory.mktemp("server")) as server:
        yield run_program


@pytest.mark.parametrize("manual", [released, current])
def test_the_python_examples_run_unchanged(manual, run, speech, recording, tmp_path):
    np.save(tmp_path / "samples.npy", speech)
    soundfile.write(tmp_path / "note.mp3", speech, RATE)
    recording.parent.rename(tmp_path / "recordings")
    output = run(f"import numpy; samples = numpy.load('samples.npy')\n{manual('python')}", tmp_path)
    assert f"samples={len(speech)}" in output.decode()
    for name in ("note.wav", "out/speech.wav"):
        assert stoi(speech, read(tmp_path / name)[: len(speech)]) > INTELLIGIBLE


@pytest.mark.parametrize("manual", [released, current])
def test_the_protocols_client_needs_only_the_token(manual, run, speech, tmp_path, monkeypatch):
    program = manual("protocol")
    if manual is released:
        program = program.replace('"version": 1,', f'"version": 1, "token": "{TOKEN}",')
    monkeypatch.setenv("CONTEXTCODEC_TOKEN", TOKEN)
    decoder, frames = Decoder(500), run(program, tmp_path, to_pcm(speech).tobytes())
    audio = np.concatenate([decoder.decode(frame) for frame in decoder.unpack(frames)])
    assert stoi(speech, audio[LAG:][: len(speech)]) > INTELLIGIBLE
