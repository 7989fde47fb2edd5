import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def project(tmp_path):
    """The folders that the release made on the way from speech to a bundle."""
    with tarfile.open(Path(__file__).with_name("project.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path
