import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(not importlib.util.find_spec("atheris") and "CI" not in os.environ, reason="needs atheris")
@pytest.mark.parametrize("parser", ["packet", "handshake", "datagrams", "trunk", "ccx"])
def test_a_short_seeded_run_finds_nothing(parser, tmp_path):
    flags = ["-seed=1", "-atheris_runs=5000", f"-artifact_prefix={tmp_path}/"]
    # The shell forks, so that the fuzzer does not inherit this process's peak of memory as its own.
    command = ["sh", "-c", '"$@"; exit $?', "sh", sys.executable, "-m", "tests.fuzz.parsers", parser, "600", *flags]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Done 5000 in" in result.stderr
