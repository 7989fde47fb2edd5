"""Runs the app on uvicorn: in the foreground, or in a thread beside a client."""

import asyncio
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import uvicorn

from contextcodec.server.admission.limits import allow_sockets
from contextcodec.server.app import create_app
from contextcodec.server.settings import Settings
from contextcodec.server.transport.congestion import prefer_reno
from contextcodec.server.transport.http import Http, time_requests
from contextcodec.server.transport.websocket import WebSocket
from contextcodec.streaming.errors import CodecError

_UNREAD_TIMEOUT_MS, _BACKLOG = 120_000, 2048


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
        self.url = f"ws://{host}:{self.port}"
        try:
            app = create_app(settings, self.port, self._on_start)
        except BaseException:
            self._socket.close()
            raise
        config = uvicorn.Config(
            time_requests(app),
            http=partial(Http, settings.handshake_timeout_s),  # type: ignore[arg-type]
            ws=partial(WebSocket, app.state.handshake_limiter),  # type: ignore[arg-type]
            forwarded_allow_ips=list(settings.trusted_proxies),
            backlog=_BACKLOG,
            server_header=False,
            timeout_graceful_shutdown=3,
            log_config=None,
            log_level="warning",
        )
        allow_sockets(settings.max_sessions + settings.max_callers + _BACKLOG)
        self._uvicorn, self._drain = uvicorn.Server(config), app.state.drain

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
