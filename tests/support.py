"""What several test files share."""

import os
import shutil
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import contextmanager

import numpy as np
import pystoi
import pytest
import soundfile
from prometheus_client.parser import text_string_to_metric_families
from scipy.signal import correlate

from contextcodec.client.session import connect, together
from contextcodec.server.admission.auth import access_token
from contextcodec.server.runner import background_server
from contextcodec.server.settings import Settings
from contextcodec.streaming.arrays import NO_AUDIO

RATE, FRAME, LAG = 16000, 640, 320
SECRET = "a secret for the tests"
TOKEN = access_token(SECRET)
COMMAND = [sys.executable, "-m", "contextcodec"]
INTELLIGIBLE = 0.75
"""A STOI that any usable model passes. Unrelated speech scores under 0.3."""
PCM_STEP = 1 / 32768


def stoi(original, decoded):
    return pystoi.stoi(original, decoded, RATE)


def best_stoi(speech, heard):
    """Second by second, each at its own delay: a busy machine may make the speaker wait, or skip a pause."""

    def envelope(audio):
        level = np.sqrt(np.convolve(audio**2, np.hanning(160), "same"))
        return level - level.mean()

    heard, found = np.pad(heard, RATE), []
    start = correlate(envelope(heard), envelope(speech), "valid").argmax()
    for second in np.split(speech[: len(speech) // RATE * RATE], len(speech) // RATE):
        near = heard[max(start - RATE // 5, 0) : start + RATE + RATE // 5]
        found.append(near[correlate(envelope(near), envelope(second), "valid").argmax() :][:RATE])
        start += RATE
    return stoi(speech[: len(found) * RATE], np.concatenate(found))


def read(path):
    audio, rate = soundfile.read(path, dtype="float32")
    assert rate == RATE
    return audio


def names_in(folder):
    """Every file below a folder, hidden ones too."""
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def run_command(*arguments, status=0, **options):
    result = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, check=False, timeout=600, **options)
    assert result.returncode == status, result.stderr.decode()
    assert b"Traceback" not in result.stderr
    return result


@contextmanager
def serving(require_token=False, **settings):
    with background_server(Settings(SECRET, port=0, require_token=require_token, **settings)) as url:
        yield url


def http_get(url, path, headers=None):
    """With the token, unless other headers are given."""
    headers = {"Authorization": f"Bearer {TOKEN}"} if headers is None else headers
    request = urllib.request.Request(url.replace("ws://", "http://") + path, headers=headers)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


def metric(url, name, **labels):
    families = text_string_to_metric_families(http_get(url, "/metrics")[1])
    samples = [sample for family in families for sample in family.samples]
    [value] = [sample.value for sample in samples if (sample.name, sample.labels) == (f"contextcodec_{name}", labels)]
    return value


async def exchange(url, mode, items, **terms):
    """Send everything through one session. Returns the answers (packets, or joined audio) and the session."""
    answers = []
    async with connect(url, mode, **terms) as session:

        async def collect():
            answers.extend([answer async for answer in (session.packets() if mode == "encode" else session.samples())])

        await together(session.send_all(items), collect())
    return (answers if mode == "encode" else np.concatenate([NO_AUDIO, *answers])), session


def needs(program):
    """Skips a test on a machine without this program, except in CI."""
    return pytest.mark.skipif(not shutil.which(program) and "CI" not in os.environ, reason=f"needs {program}")


def step_through(bank, rows, runs):
    """Each row's outputs for its run of frames, with the rows stepped together. The runs may differ in length."""
    outputs = [[] for _ in rows]
    for index in range(max(map(len, runs))):
        active = [at for at, run in enumerate(runs) if index < len(run)]
        results = bank.step([rows[at] for at in active], np.array([runs[at][index] for at in active]))
        for at, result in zip(active, results, strict=True):
            outputs[at].append(result)
    return [np.array(output) for output in outputs]
