import json
from pathlib import Path

import pytest
import soundfile

from contextcodec.client.terminal.demo import SAMPLE
from contextcodec.commands.evaluate import evaluate
from contextcodec.model.evaluation.clips import Clip
from contextcodec.streaming.arrays import to_pcm
from tests.support import RATE, read


@pytest.fixture(scope="session")
def clip():
    return Clip(Path("one.wav"), read(SAMPLE)[: 4 * RATE], "some words")


@pytest.fixture
def folder(clip, tmp_path):
    """Two different clips, without transcripts."""
    path = tmp_path / "speech"
    path.mkdir()
    soundfile.write(path / "one.wav", to_pcm(clip.audio), RATE)
    soundfile.write(path / "two.wav", to_pcm(read(SAMPLE)[-4 * RATE :]), RATE)
    return path


@pytest.fixture
def run(folder, tmp_path):
    """Evaluates `folder` into `out`, and returns the JSON."""

    def run(**options):
        evaluate(
            folder, tmp_path / "out", **{"codecs": "contextcodec-1000", "measures": "stoi", "examples": 0} | options
        )
        return json.loads((tmp_path / "out" / "report.json").read_bytes())

    return run
