"""Accepts TLS and plain HTTP on one port, by a connection's first byte, and bounds the handshakes under way."""

import asyncio
import socket
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from contextcodec.server.admission.handshake_limiter import HandshakeLimiter
from contextcodec.server.monitoring.logs import logger
from contextcodec.server.transport.tls import Tls

HANDSHAKE_S = 60
"""A browser opens six connections at once, which is over 40 s of a 2.4 kbit/s link."""
MOST_HANDSHAKES = 512
"""Past this, the address with the most loses its oldest."""
_TLS_HANDSHAKE = b"\x16"  # RFC 8446, section 5.1.
_SHUTDOWN_S = 900
"""Closing drops whatever is unsent after this long. The end of a download can take minutes on a thin link."""
_WRITE_BUFFER_BYTES = 65536
_PAUSE_S, _SWEEP_S = 0.1, 0.5

Factory = Callable[[], asyncio.Protocol]


class TlsListener:
    """It stands among uvicorn's servers, which are closed and then waited for."""

    def __init__(
        self, listening: socket.socket, tls: Tls, limiter: HandshakeLimiter, secure: Factory, plain: Factory
    ) -> None:
        self._tls, self._limiter, self._secure, self._plain = tls, limiter, secure, plain
        self._loop = asyncio.get_running_loop()
        self._opening: dict[asyncio.Task[None], str] = {}
        self._open_sockets: dict[socket.socket, asyncio.Transport] = {}
        self._sweeping = asyncio.create_task(self._sweep())
        listening.setblocking(False)
        self._accepting = asyncio.create_task(self._accept(listening))

    def close(self) -> None:
        for task in (self._accepting, *self._opening):
            task.cancel()

    async def wait_closed(self) -> None:
        self._sweeping.cancel()
        await asyncio.gather(self._accepting, self._sweeping, *self._opening, return_exceptions=True)

    async def _sweep(self) -> None:
        """A TLS transport that is closed waits for the peer's close_notify, which an idle browser does not send.

        So once it has encrypted all that it was given, its input is ended. It then sends the rest, and lets go.
        """
        while True:
            await asyncio.sleep(_SWEEP_S)
            for client, transport in list(self._open_sockets.items()):
                # asyncio's own transport cannot tell its size once it has been closed twice.
                with suppress(AttributeError):
                    if client.fileno() >= 0 and (not transport.is_closing() or transport.get_write_buffer_size()):
                        continue
                del self._open_sockets[client]
                with suppress(OSError):
                    client.shutdown(socket.SHUT_RD)

    async def _accept(self, listening: socket.socket) -> None:
        while True:
            try:
                client, address = await self._loop.sock_accept(listening)
            except OSError as error:
                logger.warning("cannot accept a connection", extra={"fields": {"error": str(error)}})
                await asyncio.sleep(_PAUSE_S)
                continue
            if len(self._opening) >= MOST_HANDSHAKES:
                self._drop_one()
            self._opening[task := asyncio.create_task(self._open(client))] = address[0]
            task.add_done_callback(lambda done: self._opening.pop(done, None))
            await asyncio.sleep(0)  # The task begins, and so owns the socket. A flood leaves calls their turn.

    def _drop_one(self) -> None:
        [(busiest, _)] = Counter(self._opening.values()).most_common(1)
        task = next(task for task, address in self._opening.items() if address == busiest)
        del self._opening[task]
        task.cancel()
        logger.warning("a TLS handshake was dropped for a newer one", extra={"fields": {"client": busiest}})

    async def _open(self, client: socket.socket) -> None:
        with client, suppress(OSError):  # A timeout and a failed handshake are both of that kind.
            async with asyncio.timeout(HANDSHAKE_S):
                if not (first := await self._peek(client)):
                    return
                if first != _TLS_HANDSHAKE:
                    await self._loop.connect_accepted_socket(self._plain, _hand_over(client))
                elif await self._limiter.wait():
                    context = self._tls.context(client.getsockname()[0], time.time())
                    transport, _ = await self._loop.connect_accepted_socket(
                        self._secure,
                        handed := _hand_over(client),
                        ssl=context,
                        ssl_handshake_timeout=HANDSHAKE_S,
                        ssl_shutdown_timeout=_SHUTDOWN_S,
                    )
                    self._open_sockets[handed] = transport
                    if not transport.is_closing():
                        transport.set_write_buffer_limits(_WRITE_BUFFER_BYTES)

    async def _peek(self, client: socket.socket) -> bytes:
        readable = asyncio.Event()
        self._loop.add_reader(client.fileno(), readable.set)
        try:
            await readable.wait()
        finally:
            self._loop.remove_reader(client.fileno())
        return client.recv(1, socket.MSG_PEEK)


def _hand_over(client: socket.socket) -> socket.socket:
    """The same connection, which closing `client` no longer ends."""
    return socket.socket(fileno=client.detach())
