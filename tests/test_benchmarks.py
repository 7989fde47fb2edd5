"""Every benchmark starts, and the cheap ones run at a tiny size. No figure is judged."""

import importlib
import json
import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest

from contextcodec.client.terminal.demo import SAMPLE
from tests.support import serving

ROOT = Path(__file__).parent.parent
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in sorted(ROOT.glob("benchmarks/*/*.py"))
}
COMMANDS = [name for name, path in MODULES.items() if '__name__ == "__main__"' in path.read_text()]

pytestmark = pytest.mark.filterwarnings("ignore:.*found in sys.modules:RuntimeWarning")


@pytest.fixture
def run(monkeypatch, capsys):
    def run(module, *arguments):
        monkeypatch.setattr(sys, "argv", [module, *map(str, arguments)])
        runpy.run_module(module, run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.fixture
def folder(tmp_path):
    shutil.copy(SAMPLE, tmp_path)
    return tmp_path


@pytest.mark.parametrize("module", [name for name in MODULES if name not in COMMANDS])
def test_a_helper_imports(module):
    importlib.import_module(module)


@pytest.mark.parametrize("module", COMMANDS)
def test_a_benchmark_gives_its_help(module, run, capsys):
    with pytest.raises(SystemExit) as stop:
        run(module, "--help")
    assert stop.value.code == 0
    assert capsys.readouterr().out.startswith("usage:")


def test_a_simulated_call_is_scored(run, folder):
    printed = run("benchmarks.calls.simulated", folder, "--minutes", 0.02, "--drift", 0.1)
    assert re.search(r"drift \+0.1 %.*STOI.*'played': [1-9]", printed)


def test_the_engines_time_is_split_by_stage(run):
    printed = run("benchmarks.capacity.stages", 2)
    assert all(f"| {stage} |" in printed for stage in ("analysis", "encoder", "decoder", "synthesiser"))


def test_the_file_commands_are_timed(run, folder):
    printed = run("benchmarks.capacity.files", folder, "--seconds", 1)
    assert re.findall(r"1 s, (\w+):", printed) == ["encode", "decode", "roundtrip"]


def test_speech_is_searched_for_keys(run, folder):
    assert re.search(r"of [1-9]\d* windows", run("benchmarks.telephony.keys", folder))


def test_pings_are_timed(run):
    with serving() as url:
        assert len(json.loads(run("benchmarks.operations.probe", url, 1))) == 3


def test_a_bundle_is_sized(run):
    assert json.loads(run("benchmarks.papers.sizes", "default"))["gmac_a_second"] == pytest.approx(0.23, abs=0.01)
