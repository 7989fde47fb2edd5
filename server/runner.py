"""Runs the app on uvicorn: in the foreground, or in a thread beside a client."""

import asyncio
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from contextcodec.server.admission.handshake_limiter import HandshakeLimiter
from contextcodec.server.admission.limits import allow_sockets
from contextcodec.server.app import create_app
from contextcodec.server.settings import Settings
from contextcodec.server.transport.congestion import prefer_reno
from contextcodec.server.transport.http import Http, time_requests
from contextcodec.server.transport.tls import Tls, load_tls
from contextcodec.server.transport.tls_listener import Factory, TlsListener
from contextcodec.server.transport.websocket import WebSocket
from contextcodec.server.trust_page import plain_app
from contextcodec.streaming.errors import CodecError

_UNREAD_TIMEOUT_MS, _BACKLOG = 120_000, 2048


class _HttpsServer(uvicorn.Server):
    """uvicorn's own TLS has one certificate for good, no bound on handshakes, and no answer to plain HTTP."""

    def __init__(self, config: uvicorn.Config, plain: uvicorn.Config, tls: Tls, limiter: HandshakeLimiter) -> None:
        super().__init__(config)
        self._plain, self._tls, self._limiter = plain, tls, limiter

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        if self.started:
            secure, plain = self._factory(self.config), self._factory(self._plain)
            [listening] = sockets or []
            self.servers.append(TlsListener(listening, self._tls, self._limiter, secure, plain))  # type: ignore[arg-type]

    def _factory(self, config: uvicorn.Config) -> Factory:
        protocol: Any = config.http
        return partial(protocol, config=config, server_state=self.server_state, app_state=self.lifespan.state)


class Server:
    """A server whose socket already listens, so a client may connect before `run` is under way."""

    def __init__(self, settings: Settings) -> None:
        ipv6 = ":" in settings.host
        host = f"[{settings.host}]" if ipv6 else settings.host
        try:
            family = socket.AF_INET6 if ipv6 else socket.AF_INET
            self._socket = socket.create_server((settings.host, settings.port), family=family, backlog=_BACKLOG)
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
        self.url = f"{'wss' if settings.https else 'ws'}://{host}:{self.port}"
        try:
            self.tls = load_tls(settings.https, settings.host) if settings.https else None
            app = create_app(settings, self.port, self._on_start)
        except BaseException:
            self._socket.close()
            raise
        limiter = app.state.handshake_limiter

        def configure(served: ASGIApp) -> uvicorn.Config:
            return uvicorn.Config(
                time_requests(served),
                http=partial(Http, settings.handshake_timeout_s),  # type: ignore[arg-type]
                ws=partial(WebSocket, limiter),  # type: ignore[arg-type]
                forwarded_allow_ips=list(settings.trusted_proxies),
                backlog=_BACKLOG,
                server_header=False,
                timeout_graceful_shutdown=3,
                log_config=None,
                log_level="warning",
            )

        allow_sockets(settings.max_sessions + settings.max_callers + _BACKLOG)
        self._drain = app.state.drain
        self._uvicorn = (
            _HttpsServer(configure(app), configure(plain_app(app, self.tls)), self.tls, limiter)
            if self.tls
            else uvicorn.Server(configure(app))
        )

    @property
    def started(self) -> bool:
        return self._uvicorn.started

    def run(self) -> None:
        """Serve until `stop`, or in the main thread until SIGINT or SIGTERM."""
        with self._socket:
            self._uvicorn.run([self._socket])

    def stop(self) -> None:
        self._uvicorn.should_exit = True

    def drain(self) -> None:
        """Let the calls of a running server leave, and then stop."""
        asyncio.run_coroutine_threadsafe(self._drain(), self._loop).add_done_callback(lambda _: self.stop())

    def _on_start(self) -> None:
        """The first SIGTERM drains. A second, or SIGINT, is left to uvicorn, which closes every socket at once."""

        def terminate(*_: object) -> None:
            signal.signal(signal.SIGTERM, uvicorn_handler)
            self.drain()

        self._loop = asyncio.get_running_loop()
        if threading.current_thread() is threading.main_thread():
            uvicorn_handler = signal.signal(signal.SIGTERM, terminate)


@contextmanager
def background_server(settings: Settings) -> Iterator[str]:
    """The URL of a server that runs in a thread for the length of the block."""
    server = Server(settings)
    thread = threading.Thread(target=server.run, name="server", daemon=True)
    thread.start()
    try:
        yield server.url
    finally:
        # An older uvicorn that is stopped while it starts skips its shutdown, and logs a traceback.
        while thread.is_alive() and not server.started:
            thread.join(0.01)
        server.stop()
        thread.join()
