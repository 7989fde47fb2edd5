"""Runs the app on uvicorn: in the foreground, or in a thread beside a client."""

import asyncio
import signal
import socket
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from contextcodec.server.admission.limits import allow_sockets
from contextcodec.server.app import create_app
from contextcodec.server.settings import Settings
from contextcodec.server.transport.congestion import prefer_reno
from contextcodec.server.transport.websocket import Wire
from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.protocol import MAX_MESSAGE_BYTES

_UNREAD_TIMEOUT_MS = 120_000


class _Http(H11Protocol):
    """uvicorn by itself waits for ever for a request that is never begun, or never finished."""

    def __init__(self, patience_s: float, **options: Any) -> None:
        super().__init__(**options)
        self._patience_s = patience_s

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.loop.call_later(self._patience_s, self._expire, self.cycle)

    def on_response_complete(self) -> None:
        self.loop.call_later(self._patience_s, self._expire, self.cycle)
        super().on_response_complete()

    def _expire(self, last_request: object) -> None:
        if self.cycle is last_request and self in self.connections:  # A WebSocket has left `connections`.
            self.transport.close()


class _Uvicorn(uvicorn.Server):
    """The first SIGTERM drains. A second, or SIGINT, is left to uvicorn, which closes every socket at once."""

    def __init__(self, config: uvicorn.Config, drain: Callable[[], Coroutine[Any, Any, None]]) -> None:
        super().__init__(config)
        self._drain, self._terminated = drain, False
        self._draining: asyncio.Task[None] | None = None

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if sig == signal.SIGTERM and not self._terminated:
            self._terminated = True
        else:
            super().handle_exit(sig, frame)

    async def on_tick(self, counter: int) -> bool:
        if self._terminated and not self._draining:
            self._draining = asyncio.create_task(self._drain())
        return await super().on_tick(counter) or bool(self._draining and self._draining.done())


class Server:
    """A server whose socket already listens, so a client may connect before `run` is under way."""

    def __init__(self, settings: Settings) -> None:
        app = create_app(settings)
        config = uvicorn.Config(
            app,
            http=partial(_Http, settings.handshake_timeout_s),  # type: ignore[arg-type]
            ws=partial(Wire, app.state.handshake_limiter),  # type: ignore[arg-type]
            ws_max_size=MAX_MESSAGE_BYTES,
            ws_per_message_deflate=False,  # It makes a frame of 5 bytes into 7.
            # Pings keep proxies open. A pong can wait behind minutes of a file's audio, so none is demanded:
            # the session's own idle limit finds a dead client.
            ws_ping_timeout=None,
            forwarded_allow_ips=list(settings.trusted_proxies),
            server_header=False,
            timeout_graceful_shutdown=3,
            log_config=None,
            log_level="warning",
        )
        allow_sockets(settings.max_sessions + settings.max_callers + config.backlog)
        self._uvicorn = _Uvicorn(config, app.state.drain)
        ipv6 = ":" in settings.host
        host = f"[{settings.host}]" if ipv6 else settings.host
        try:
            family = socket.AF_INET6 if ipv6 else socket.AF_INET
            self._socket = socket.create_server((settings.host, settings.port), family=family, backlog=config.backlog)
        except OSError as error:
            cause = str(error.strerror).partition(" (")[0]
            raise CodecError(f"cannot listen on {host}:{settings.port}: {cause}") from error
        # Accepted sockets inherit this. Without it, Nagle's algorithm would hold a frame for the last one's ACK.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            # Closing waits for unsent data, so a peer that never reads would otherwise hold its socket for ever.
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNREAD_TIMEOUT_MS)
        prefer_reno(self._socket)
        self.port: int = self._socket.getsockname()[1]
        self.url = f"ws://{host}:{self.port}"

    def run(self) -> None:
        """Serve until `stop`, or in the main thread until SIGINT or SIGTERM."""
        with self._socket:
            self._uvicorn.run([self._socket])

    def stop(self) -> None:
        self._uvicorn.should_exit = True


@contextmanager
def background_server(settings: Settings) -> Iterator[str]:
    """The URL of a server that runs in a thread for the length of the block."""
    server = Server(settings)
    thread = threading.Thread(target=server.run, name="server", daemon=True)
    thread.start()
    try:
        yield server.url
    finally:
        server.stop()
        thread.join()
