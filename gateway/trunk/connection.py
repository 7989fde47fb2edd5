"""One WebSocket of a trunk, as the `carriers.Socket` that its logic uses."""

import asyncio
import logging
import struct
import time
from contextlib import suppress
from socket import SO_LINGER, SOL_SOCKET
from typing import NoReturn

from websockets.asyncio.client import ClientConnection
from websockets.asyncio.connection import Connection as WebSocket
from websockets.exceptions import ConnectionClosed

from contextcodec.client.billing import TcpBytes
from contextcodec.client.channel import Channel
from contextcodec.client.datagrams import Datagrams
from contextcodec.client.session import together
from contextcodec.gateway.trunk.carriers import OnSpeech
from contextcodec.gateway.trunk.channels import Trunk
from contextcodec.gateway.trunk.protocol import Offer
from contextcodec.gateway.trunk.udp import Udp
from contextcodec.server.transport.congestion import prefer_reno
from contextcodec.streaming.protocol import Close, SessionError

logger = logging.getLogger("contextcodec.gateway")

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Connection:
    def __init__(self, socket: WebSocket, trunk: Trunk, udp: Udp) -> None:
        self._socket, self._trunk, self._udp = socket, trunk, udp
        far: tuple[str, int] = socket.remote_address or ("", 0)
        self.far_host, self._far_port = far[:2]
        url = trunk.settings.url
        self._direct = bool(url and isinstance(socket, ClientConnection) and Channel(socket, None).direct_host(url))
        self._tcp = socket.transport.get_extra_info("socket")
        self._bytes = TcpBytes(socket.transport, is_client=bool(url))
        self._why: SessionError | None = None
        # The heartbeat bounds this queue: a socket that takes nothing is dropped. None stands for a ping.
        self._outbox: asyncio.Queue[bytes | None] = asyncio.Queue()
        if self._tcp:
            with suppress(OSError):  # It may have closed already.
                prefer_reno(self._tcp)

    def send(self, data: bytes) -> None:
        self._outbox.put_nowait(data)

    def ping(self) -> None:
        self._outbox.put_nowait(None)

    def drop(self, why: SessionError) -> None:
        if not self._why and self._tcp and why.code is not Close.RESTART:
            with suppress(OSError):  # Or the kernel would go on sending stale speech over the link.
                self._tcp.setsockopt(SOL_SOCKET, SO_LINGER, _RESET_ON_CLOSE)
        self._why = self._why or why
        self._socket.transport.abort()

    def billed(self) -> tuple[int, int]:
        return self._bytes.read()

    def offer(self, on_speech: OnSpeech) -> tuple[Datagrams, Offer] | None:
        return self._udp.offer(self.far_host, on_speech)

    def accept(self, offer: Offer, on_speech: OnSpeech) -> Datagrams | None:
        return self._udp.accept(self.far_host, self._far_port, offer, on_speech) if self._direct else None

    async def run(self) -> SessionError:
        """Until it fails. Returns why."""
        try:
            await together(self._read(), self._write())
        except ConnectionClosed as closed:
            self.drop(SessionError(Close.VANISHED, (closed.rcvd and closed.rcvd.reason) or "the connection was lost"))
        except SessionError as error:
            self.drop(error)
        except Exception:
            logger.exception("trunk %s failed", self._trunk.name)
            self.drop(SessionError(Close.INTERNAL, "internal error"))
        assert self._why
        return self._why

    async def _read(self) -> NoReturn:
        while True:
            data = await self._socket.recv(decode=False)
            if self._why:
                raise self._why
            self._bytes.add(len(data), received=True)
            self._trunk.receive(data, time.monotonic())

    async def _write(self) -> NoReturn:
        while True:
            if (data := await self._outbox.get()) is None:
                asyncio.ensure_future(await self._socket.ping()).add_done_callback(self._on_pong)
            else:
                self._bytes.add(len(data), received=False)
                await self._socket.send(data)

    def _on_pong(self, pong: asyncio.Future[float]) -> None:
        if not (pong.cancelled() or pong.exception() or self._why):
            self._trunk.pong(time.monotonic())
