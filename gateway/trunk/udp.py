"""The UDP sockets of a gateway's trunks: one for all that it listens for, and one for each that it calls."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from contextcodec.client.datagrams import Datagrams, SrtpCaller
from contextcodec.gateway import config
from contextcodec.gateway.media.udp import UdpPort
from contextcodec.gateway.trunk.carriers import OnSpeech
from contextcodec.gateway.trunk.protocol import Offer
from contextcodec.server.transport.srtp import SrtpPort
from contextcodec.streaming.codec.packing import Layout
from contextcodec.streaming.errors import CodecError

logger = logging.getLogger("contextcodec.gateway")

_PACKETS_A_SECOND = 2000
"""A thousand calls with the deepest redundancy make 700."""


class _Calling(Datagrams):
    """It may be closed while its socket is still being opened."""

    opening: asyncio.Task[None]

    def close(self) -> None:
        self.opening.cancel()
        super().close()


class Udp:
    def __init__(
        self,
        layout: Layout,
        on_drop: Callable[[str], None],
        spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]],
    ) -> None:
        self._layout, self._on_drop, self._spawn = layout, on_drop, spawn
        self._port: SrtpPort | None = None
        self._advertised = 0

    async def listen(self, settings: config.WebSockets) -> None:
        """Only an address that the user chose is worth failing for."""
        address = settings.datagrams or settings.listen
        try:
            self._port = SrtpPort(UdpPort(address).socket, self._on_drop)
        except OSError as error:
            if settings.datagrams:
                raise CodecError(f"websocket.datagrams: cannot listen on {address}: {error.strerror}") from error
            logger.warning("speech stays on the WebSocket, since UDP cannot listen on %s: %s", address, error.strerror)
        else:
            self._advertised = address.port if settings.datagrams else 0
            await self._port.start()

    def close(self) -> None:
        if self._port:
            self._port.close()

    def offer(self, host: str, on_speech: OnSpeech) -> tuple[Datagrams, Offer] | None:
        if not self._port:
            return None
        datagrams = Datagrams(self._layout, on_speech, lambda: None, bundled=True)
        peer = self._port.offer(datagrams, host, _PACKETS_A_SECOND)
        return datagrams, Offer(peer.ssrc, peer.keys, self._advertised)

    def accept(self, host: str, port: int, offer: Offer, on_speech: OnSpeech) -> Datagrams:
        """`port` is the WebSocket's."""
        datagrams = _Calling(self._layout, on_speech, lambda: None, bundled=True)
        datagrams.opening = self._spawn(self._open(datagrams, host, offer.port or port, offer))
        return datagrams

    async def _open(self, datagrams: Datagrams, host: str, port: int, offer: Offer) -> None:
        try:
            await SrtpCaller.open(datagrams, host, port, offer.ssrc, offer.keys, self._on_drop)
        except OSError as error:
            logger.warning("speech stays on the WebSocket, since UDP cannot reach %s: %s", host, error)
