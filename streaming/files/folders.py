"""Pairs each input file with its output, so that nothing is overwritten that should not be."""

import os
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from contextcodec.streaming.errors import CodecError, FolderError, describe
from contextcodec.streaming.files import ccx
from contextcodec.streaming.files.audio import is_audio
from contextcodec.streaming.storage import PIPE


class Task(NamedTuple):
    source: Path
    target: Path


class Kind(NamedTuple):
    """The files of a folder that are to be worked on."""

    name: str
    includes: Callable[[Path], bool]


AUDIO = Kind("audio", is_audio)
CODED = Kind(ccx.SUFFIX, lambda path: path.suffix.lower() == ccx.SUFFIX)


class Plan:
    """The work for one file, or for every file of a kind below a folder."""

    def __init__(self, source: str | Path, target: str | Path, kind: Kind, new_suffix: str) -> None:
        into_folder = str(target).endswith(("/", os.sep))
        source, target = Path(source), Path(target)
        self._failures: list[str] = []
        self._is_folder = source != PIPE and source.is_dir()
        if self._is_folder:
            if target == PIPE or (target.exists() and not target.is_dir()):
                raise CodecError(f"{source} is a folder, so the output must be a folder too, and {target} is not")
            found = _find(source, kind, skip=target.resolve())
            self.tasks = [Task(path, target / _renamed(path.relative_to(source), new_suffix)) for path in found]
            if not self.tasks:
                raise CodecError(f"{source} holds no {kind.name} files")
        elif PIPE not in (source, target) and (into_folder or target.is_dir()):
            self.tasks = [Task(source, target / _renamed(source, new_suffix).name)]
        else:
            self.tasks = [Task(source, target)]
        check_targets(self.tasks)

    @contextmanager
    def attempt(self, fatal: type[Exception] | tuple[()] = ()) -> Iterator[None]:
        """Wraps one task. In a folder, an error does not stop the other tasks, unless it is `fatal`."""
        try:
            yield
        except (CodecError, OSError) as error:
            if not self._is_folder or isinstance(error, fatal):
                raise
            self._failures.append(describe(error))

    def finish(self) -> list[Path]:
        """The files that were written, if all were."""
        if self._failures:
            raise FolderError(self._failures, len(self.tasks))
        return [task.target for task in self.tasks]


def check_targets(tasks: list[Task]) -> None:
    """Refuse a target that is one of the sources, under any name, or that two tasks share."""
    sources = {_identity(task.source) for task in tasks} - {None}
    claimed: dict[str, Path] = {}
    for source, target in tasks:
        if _identity(target) in sources:
            raise CodecError(f"{target} is an input, and would be overwritten: choose another output")
        # Many file systems take names that differ only in case or in the form of an accent to be the same.
        other = claimed.setdefault(unicodedata.normalize("NFC", str(target)).casefold(), source)
        if other != source:
            raise CodecError(f"{other} and {source} would both be written to {target}: rename one")


def _renamed(path: Path, suffix: str) -> Path:
    """A number after the last dot is part of the name, as in a PBX's `1700000000.42`."""
    return path.with_name(path.name + suffix) if path.suffix[1:].isdigit() else path.with_suffix(suffix)


def _identity(path: Path) -> tuple[int, int] | None:
    if path == PIPE or not path.is_file():
        return None
    status = path.stat()
    return status.st_dev, status.st_ino


def _find(folder: Path, kind: Kind, skip: Path) -> Iterator[Path]:
    """Hidden names are passed over, such as the `._` files that macOS adds. So is the output's own folder."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir():
            leads_back = path.resolve() in map(Path.resolve, path.parents)
            if path.resolve() != skip and not leads_back:
                yield from _find(path, kind, skip)
        elif kind.includes(path):
            yield path
