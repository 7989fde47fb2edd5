"""The command line, as a process."""

import io
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import soundfile

from contextcodec import __version__, roundtrip
from contextcodec.client import Close, SessionError, connect
from tests.support import COMMAND, PCM_STEP, RATE, TOKEN, names_in, read, run_command


def test_encode_info_and_decode_work_through_pipes(bundle, speech, recording):
    coded = run_command("encode", "-", "-", "--bitrate", 500, input=recording.read_bytes()).stdout
    facts = json.loads(run_command("info", "-", "--json", input=coded).stdout)
    assert (facts["model"], facts["bitrate"], facts["samples"]) == (bundle.manifest.id, 500, len(speech))
    assert facts["file_bytes"] == len(coded)
    decoded = run_command("decode", "-", "-", input=coded).stdout
    np.testing.assert_allclose(read(io.BytesIO(decoded)), roundtrip(speech, 500), atol=PCM_STEP)


def test_info_and_version_describe_the_installation(bundle):
    assert bundle.manifest.id in run_command("info").stdout.decode()
    assert __version__ in run_command("--version").stdout.decode()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("encode missing.wav a.ccx", "missing.wav: No such file"),
        ("encode speech.wav speech.wav/a.ccx", "speech.wav"),
        ("encode speech.wav a.ccx --bitrate 64000", "500 or 1000"),
        ("encode speech.wav a.ccx --model nonesuch", "unknown model"),
        ("encode . -", "must be a folder"),
        ("decode speech.wav a.wav", "not a .ccx file"),
        ("decode . out", "holds no .ccx files"),
        ("info speech.wav", "not a .ccx file"),
        ("roundtrip speech.wav a.wav --loss 101", "0 to 100"),
        ("roundtrip speech.wav a.wav --server localhost:8000", "ws://"),
        ("demo --input speech.wav --output speech.wav", "would be overwritten"),
        ("demo --input speech.wav --output a.wav --bitrate 1", "500 or 1000"),
        ("serve --model nonesuch", "unknown model"),
    ],
)
def test_a_mistake_gets_one_line_and_no_output(recording, arguments, message):
    [line] = run_command(*arguments.split(), status=1, cwd=recording.parent).stderr.decode().splitlines()
    assert message in line
    assert names_in(recording.parent) == ["speech.wav"]


def signalled(folder, number, *prefix):
    """The exit status of a run that gets a signal while it writes."""
    soundfile.write(folder / "long.flac", np.zeros(200 * RATE, np.int16), RATE)
    command = [*prefix, *COMMAND, "roundtrip", "long.flac", "a.wav"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        while len(names_in(folder)) == 1:
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(number)
    return process.returncode


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGXCPU"])
def test_a_run_that_is_stopped_leaves_nothing(tmp_path, name):
    status = signalled(tmp_path, signal.Signals[name], "env", "--default-signal")
    assert names_in(tmp_path) == ["long.flac"]
    assert status == 128 + signal.Signals[name]


def test_a_run_under_nohup_outlives_its_terminal(tmp_path):
    assert signalled(tmp_path, signal.SIGHUP, "nohup") == 0
    assert len(read(tmp_path / "a.wav")) == 200 * RATE


async def test_serve_admits_its_token_and_says_goodbye(speech, recording, tmp_path):
    assert run_command("token").stdout.decode().strip() == TOKEN
    command = [*COMMAND, "serve", "--port", "0", "--require-token", "--drain-seconds", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:  # noqa: ASYNC220
        try:
            url = server.stderr.readline().split()[2]
            arguments = ["roundtrip", recording, tmp_path / "a.wav", "--server", url]
            assert b"token" in run_command(*arguments, "--token", "wrong", status=1).stderr
            run_command(*arguments, env=os.environ | {"CONTEXTCODEC_TOKEN": TOKEN})
            async with connect(url, "loopback", token=TOKEN) as session:
                server.terminate()
                with pytest.raises(SessionError) as caught:
                    await anext(session.samples())
        finally:
            server.terminate()
        log = server.stderr.read()
    assert caught.value.code is Close.RESTART
    np.testing.assert_allclose(read(tmp_path / "a.wav"), roundtrip(speech), atol=PCM_STEP)
    assert '"close": "done"' in log
    assert "Traceback" not in log


def test_bench_reports_figures_that_agree():
    result = json.loads(run_command("bench", "engine", "--seconds", 0, "--json").stdout)
    assert result["streams_per_core"] == max(batch["streams_per_core"] for batch in result["batches"])
    for batch in result["batches"]:
        assert batch["streams_per_core"] == pytest.approx(batch["streams"] * 40 / batch["step_ms"], rel=0.02)


def run_without(modules, *arguments):
    """Run a command as if these modules were not installed."""
    code = f"import sys; sys.modules.update(dict.fromkeys({modules})); import contextcodec.commands.main as m; m.main()"
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, check=False)


def test_help_loads_nothing_heavy():
    assert "roundtrip" in run_without(["numpy", "onnxruntime", "fastapi", "torch"], "--help").stdout


def test_a_call_needs_no_torch(recording, tmp_path):
    assert run_without(["torch", "onnx"], "demo", "--input", recording, "--output", tmp_path / "a.wav").returncode == 0


def test_a_missing_extra_is_named(tmp_path):
    result = run_without(["torch"], "export", tmp_path, tmp_path / "bundle")
    [line] = result.stderr.splitlines()
    assert result.returncode == 1
    assert "export needs torch: install the train extra" in line
