"""A real wheel. An editable install finds what a wheel would leave out, so no other test would notice."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
UNSHIPPED = (".gitattributes", ".npmrc", "package.json", "package-lock.json", "update.js")
"""The tools that bring the page's libraries up to date."""


def test_a_wheel_holds_every_file_of_the_package(tmp_path):
    litter = shutil.ignore_patterns(".*", "__pycache__", "node_modules", "build", "runs", "*.egg-info", "tests", "docs")
    source = shutil.copytree(ROOT, tmp_path / "source", symlinks=True, ignore=litter)
    wanted = set()
    for part in (source / "contextcodec").iterdir():
        found = [path for path in (part, *part.glob("**/*")) if path.is_file() and path.name not in UNSHIPPED]
        wanted |= {path.relative_to(source).as_posix() for path in found}
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, source], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == wanted
    assert "contextcodec/gateway/sip/agent.py" in wanted
