"""Runs the app on uvicorn: in the foreground, or in a thread beside a client."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from contextcodec.server.app import create_app
from contextcodec.server.settings import Settings
from contextcodec.server.wire import Wire
from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.protocol import MAX_MESSAGE_BYTES

_UNREAD_TIMEOUT_MS = 120_000


class Server:
    """A server whose socket already listens, so a client may connect before `run` is under way."""

    def __init__(self, settings: Settings) -> None:
        config = uvicorn.Config(
            create_app(settings),
            ws=Wire,
            ws_max_size=MAX_MESSAGE_BYTES,
            ws_per_message_deflate=False,  # It makes a frame of 5 bytes into 7.
            # Pings keep proxies open. A pong can wait behind minutes of a file's audio, so none is demanded:
            # the session's own idle limit finds a dead client.
            ws_ping_timeout=None,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=3,
            log_config=None,
            log_level="warning",
        )
        self._uvicorn = uvicorn.Server(config)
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
        self.url = f"ws://{host}:{self._socket.getsockname()[1]}"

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
