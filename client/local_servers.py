"""How a client finds the token of a server that the same user runs on the same machine.

Each server leaves its token in a private file that is named for its port. A client uses it only if the process that
wrote it is the one that it has reached, so a tunnel or a stranger that takes the port later is never sent the token.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import typer

from contextcodec.streaming.addresses import is_loopback


def config_folder() -> Path:
    return Path(typer.get_app_dir("contextcodec"))


def _note(port: int) -> Path:
    return config_folder() / "servers" / str(port)


@contextmanager
def publish_token(port: int, token: str) -> Iterator[None]:
    """For as long as this process listens on the port. A server with no folder to write in goes without."""
    note = _note(port)
    with suppress(OSError):
        note.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=note.parent, delete=False) as draft:  # Only its owner can read it.
            draft.write(f"{os.getpid()} {token}\n")
        Path(draft.name).replace(note)
    try:
        yield
    finally:
        with suppress(OSError):
            if note.read_text().startswith(f"{os.getpid()} "):  # A successor may have the port already.
                note.unlink()


def find_token(own_host: str, host: str, port: int) -> str | None:
    """For the server at the far end of a connection from `own_host` to `host` and `port`."""
    if is_loopback(host) or host == own_host:
        with suppress(OSError, ValueError, psutil.Error):
            pid, token = _note(port).read_text().split()
            sockets = psutil.Process(int(pid)).net_connections("tcp")
            listening = {tuple(each.laddr) for each in sockets if each.status == psutil.CONN_LISTEN}
            if listening & {(host, port), ("::" if ":" in host else "0.0.0.0", port)}:
                return token
    return None
