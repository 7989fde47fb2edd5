"""Keeps slow results between runs, under a hash of all that went into them."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from contextcodec.streaming.errors import CodecError

_METHOD_VERSION = 2
"""Raise this when a metric or a peer would give another result for the same audio."""


def digest(*parts: object) -> bytes:
    """A hash of arrays, by their samples, and of plain values."""
    encoded = (part.tobytes() if isinstance(part, np.ndarray) else ascii(part).encode() for part in parts)
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in encoded)).digest()


class Cache:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.computed = self.reused = 0
        self._database = database
        database.execute("CREATE TABLE IF NOT EXISTS results (key BLOB PRIMARY KEY, value BLOB)")

    def fetch(self, inputs: tuple[object, ...], compute: Callable[[], bytes]) -> bytes:
        key = digest(_METHOD_VERSION, *inputs)
        if rows := self._database.execute("SELECT value FROM results WHERE key = ?", (key,)).fetchall():
            self.reused += 1
            return bytes(rows[0][0])
        value = compute()
        self._database.execute("INSERT OR REPLACE INTO results VALUES (?, ?)", (key, value))
        self.computed += 1
        return value


@contextmanager
def open_cache(path: Path) -> Iterator[Cache]:
    """Each result is committed at once, so a run that is stopped loses nothing, and several may share the file."""
    try:
        with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as database:
            yield Cache(database)
    except sqlite3.Error as error:
        raise CodecError(f"the cache {path} cannot be used ({error}): if it is damaged, delete it") from error
