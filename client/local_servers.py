"""How a client finds the token and the pin of a server that the same user runs on the same machine.

Each server leaves its token in a private file that is named for its port. A client uses it only if the process that
wrote it is the one that it has reached, so a tunnel or a stranger that takes the port later is never sent the token.
"""

import dataclasses
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import typer

from contextcodec.streaming.addresses import is_loopback
from contextcodec.streaming.call.invite import Invite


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
        token, hosts = _listening(port)
        if hosts & {host, "::" if ":" in host else "0.0.0.0"}:
            return token
    return None


def _listening(port: int) -> tuple[str | None, set[str]]:
    """The token in a port's note, and the addresses at which its writer still listens on that port."""
    with suppress(OSError, ValueError, psutil.Error):
        pid, token = _note(port).read_text().split()
        sockets = psutil.Process(int(pid)).net_connections("tcp")
        if hosts := {
            each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN and each.laddr.port == port
        }:
            return token, hosts
    return None, set()


def running_tokens() -> dict[int, str]:
    """Of this user's servers that are listening now, by port."""
    ports = [int(note.name) for note in (config_folder() / "servers").glob("*") if note.name.isdecimal()]
    return {port: token for port in ports if (token := _listening(port)[0])}


def publish_pin(port: int, pin: str | None, names: Sequence[str]) -> None:
    """It outlasts the server, for invites that are made ahead of time, until another server takes the port."""
    note = _note(port).with_suffix(".pin")
    with suppress(OSError):
        if pin:
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(" ".join([pin, *names]) + "\n")
        else:
            note.unlink()


def own_pin(invite: Invite) -> str | None:
    """The pin of this user's last server at the invite's host and port."""
    with suppress(OSError, ValueError):
        pin, *names = _note(_port(invite)).with_suffix(".pin").read_text().split()
        if {"0.0.0.0", "::"} & {*names}:  # It has the addresses that came after its start too.
            names += [entry.address for entries in psutil.net_if_addrs().values() for entry in entries]
        return pin if urlsplit(invite.page).hostname in names else None
    return None


def with_own_pin(invite: Invite) -> Invite:
    """For a client. That server must be running, or a tunnel may have its port by now."""
    if invite.secure and not invite.pin and _listening(_port(invite))[0]:
        return dataclasses.replace(invite, pin=own_pin(invite))
    return invite


def _port(invite: Invite) -> int:
    return urlsplit(invite.page).port or (443 if invite.secure else 80)
