"""Keeps a room on one replica.

A proxy hashes rooms over the replicas that are up. When one returns, a room's next caller is sent to it, while the
others are still on its stand-in. So a replica claims the room of each caller that it admits, and any other that has
that room asks its callers to move. They come back through the proxy, to where the newcomer is.
"""

import asyncio
import hmac
import secrets
import socket
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

from contextcodec.server.admission.auth import sign
from contextcodec.server.monitoring.logs import logger
from contextcodec.server.settings import Settings
from contextcodec.streaming.errors import CodecError

PATH = "/v1/claims"
_GATHER_S, _TIMEOUT_S, _RETRY_S = 0.05, 2, (0.5, 2, 5)


class Replicas:
    """Rooms go by an alias here, since a replica's address may be reused by a stranger."""

    def __init__(self, settings: Settings, give_up: Callable[[Collection[str]], None]) -> None:
        self._peers = [_host_and_port(peer) for peer in settings.peers]
        self._secret, self._name, self._give_up = settings.secret, secrets.token_hex(8), give_up
        self._token = sign(settings.secret, "peer")
        self._unsent: set[str] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    def claim(self, room: str) -> str:
        """Returns the room's alias."""
        alias = sign(self._secret, f"alias {room}")
        if self._peers:
            if not self._unsent:
                self._tasks.add(task := asyncio.create_task(self._gather()))
                task.add_done_callback(self._tasks.discard)
            self._unsent.add(alias)
        return alias

    def accepts(self, token: str | None) -> bool:
        return hmac.compare_digest((token or "").encode(), self._token.encode())

    def receive(self, claims: bytes) -> None:
        sender, *aliases = claims.decode(errors="replace").split(" ")
        if sender != self._name:
            self._give_up(set(aliases))

    async def _gather(self) -> None:
        await asyncio.sleep(_GATHER_S)
        body, self._unsent = " ".join([self._name, *self._unsent]), set()
        await asyncio.gather(*(self._tell_all(host, port, body) for host, port in self._peers))

    async def _tell_all(self, host: str, port: int, body: str) -> None:
        try:
            found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except OSError as error:
            _warn(host, error)
        else:
            await asyncio.gather(*(self._tell(address, port, body) for address in {str(one[4][0]) for one in found}))

    async def _tell(self, address: str, port: int, body: str) -> None:
        for pause_s in _RETRY_S:
            try:
                with suppress(ConnectionRefusedError):  # A replica that is down has no rooms.
                    await asyncio.to_thread(self._post, address, port, body)
                return
            except (OSError, HTTPException) as error:
                _warn(address, error)
                await asyncio.sleep(pause_s)

    def _post(self, address: str, port: int, body: str) -> None:
        with closing(HTTPConnection(address, port, _TIMEOUT_S)) as connection:
            connection.request("POST", PATH, body, {"Authorization": f"Bearer {self._token}"})
            if (status := connection.getresponse().status) != 204:
                raise HTTPException(f"it answered {status}: replicas must share one secret")


def _warn(peer: str, error: Exception) -> None:
    logger.warning("a peer was not told of a room", extra={"fields": {"peer": peer, "reason": str(error)}})


def _host_and_port(peer: str) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit(f"//{peer}")
        if parts.hostname and parts.port and parts.netloc == peer:
            return parts.hostname, parts.port
    raise CodecError(f"a peer is HOST:PORT, unlike {peer!r}")
