"""A WebSocket to a server, as protocol messages. Every way for it to fail comes out as a `SessionError`."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, Literal
from urllib.parse import urldefrag, urlsplit
from urllib.request import getproxies, proxy_bypass

from websockets.asyncio import client as websockets_client
from websockets.exceptions import ConnectionClosed, WebSocketException

from contextcodec.client.billing import TcpBytes
from contextcodec.client.local_servers import find_token
from contextcodec.client.trust import explain, pinned
from contextcodec.streaming.addresses import is_loopback
from contextcodec.streaming.protocol import (
    Close,
    Message,
    SessionError,
    UnknownMessageError,
    parse,
    serialise,
)

_CLOSE_TIMEOUT_S = 2


class Channel:
    def __init__(self, socket: websockets_client.ClientConnection, timeout_s: float | None) -> None:
        self.bitrates: Sequence[int] = ()
        self.timeout_s = timeout_s
        """The longest wait for a message."""
        self.bytes = TcpBytes(socket.transport, is_client=True)
        self._socket = socket

    def direct_host(self, url: str) -> str | None:
        """The address of the server at `url`, unless this goes through a proxy, round which nothing may be sent."""
        parts, far = urlsplit(url), self._socket.remote_address
        schemes = {parts.scheme, "socks", "https", parts.scheme.replace("ws", "http")}  # As `websockets` chooses.
        proxied = proxy_for(url) and schemes & getproxies().keys()
        return None if not far or (proxied and not proxy_bypass(parts.netloc.rpartition("@")[2])) else str(far[0])

    def abort(self) -> None:
        """A peer that says nothing would not answer a close either."""
        self.bytes.read()
        self._socket.transport.abort()

    def local_token(self) -> str | None:
        """The server's token, if this user runs it on this machine."""
        own, far = self._socket.local_address, self._socket.remote_address
        return find_token(own[0], *far[:2]) if own and far else None

    async def send(self, message: Message) -> None:
        data = serialise(message, self.bitrates)
        try:
            await self._socket.send(data)
        except ConnectionClosed as closed:
            raise _why(closed) from closed
        self.bytes.add(len(data), received=False)

    async def receive(self) -> Message:
        """The next message of a known type. A later server may send others."""
        while True:
            with suppress(UnknownMessageError):
                return parse(await self._receive(), self.bitrates)

    async def _receive(self) -> bytes:
        try:
            async with asyncio.timeout(self.timeout_s):
                data = await self._socket.recv()
        except ConnectionClosed as closed:
            raise _why(closed) from closed
        except TimeoutError as error:
            self.abort()
            raise SessionError(Close.TIMEOUT, f"the server sent nothing for {self.timeout_s} s") from error
        if isinstance(data, str):
            raise SessionError(Close.TEXT, "the server sent text, so it is not a contextcodec server")
        self.bytes.add(len(data), received=True)
        return data


def _why(closed: ConnectionClosed) -> SessionError:
    code = Close(closed.rcvd.code) if closed.rcvd else Close.VANISHED
    fallback = "the server is shutting down" if code is Close.RESTART else "the connection to the server was lost"
    return SessionError(code, (closed.rcvd and closed.rcvd.reason) or fallback)


def proxy_for(url: str) -> Literal[True] | None:
    """For `websockets`: the environment's proxy, unless the server is on this machine."""
    return None if is_loopback(urlsplit(url).hostname) else True


@asynccontextmanager
async def open_channel(url: str, timeout_s: float | None) -> AsyncIterator[Channel]:
    """With `#pin=PIN` after the URL, the server must hold that key."""
    url, fragment = urldefrag(url)
    tls: dict[str, Any] = {"ssl": pinned(fragment.removeprefix("pin="))} if fragment else {}
    try:
        socket = await websockets_client.connect(
            url,
            compression=None,
            proxy=proxy_for(url),
            open_timeout=timeout_s,
            close_timeout=_CLOSE_TIMEOUT_S,
            ping_interval=None,  # A ping would wait behind a file's audio. `timeout_s` finds a dead server.
            **tls,
        )
    except (OSError, ValueError, WebSocketException) as error:
        parts = urlsplit(url)
        server = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"  # The rest may hold a secret.
        why = explain(error, secure=parts.scheme == "wss")
        raise SessionError(Close.VANISHED, f"cannot connect to {server}: {why}") from error
    async with socket:
        yield Channel(socket, timeout_s)
