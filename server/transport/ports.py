"""The server's two UDP ports, and the offer that leads a caller to one."""

import asyncio
import socket
from collections.abc import Callable, Sequence
from typing import NamedTuple

from contextcodec.client.datagrams import Datagrams
from contextcodec.server.monitoring.logs import logger
from contextcodec.server.settings import Settings
from contextcodec.server.transport.srtp import SrtpPort
from contextcodec.server.transport.webtransport import WebTransportPeer, WebTransportPort
from contextcodec.streaming.addresses import is_loopback
from contextcodec.streaming.datagrams.format import DatagramError
from contextcodec.streaming.protocol import Offer, Via

_BUFFER_BYTES = 1 << 22
"""Asked for, to outlast a step of the engine with a full house. Linux gives no more than net.core.rmem_max."""


class _Ports(NamedTuple):
    srtp: SrtpPort
    webtransport: WebTransportPort
    sockets: list[socket.socket]


class DatagramPorts:
    """They listen where the server does.

    A server on loopback may have a proxy before it, which passes on no datagrams. So once it has admitted a caller from
    another machine, it listens on every interface too. Until then it opens nothing to the network.
    """

    def __init__(self, settings: Settings, number: int, on_drop: Callable[[str], None]) -> None:
        self._settings, self._number, self._on_drop = settings, number, on_drop
        self._open: dict[str, _Ports] = {}
        self._opening = asyncio.Lock()

    async def start(self) -> None:
        await self.prepare("127.0.0.1")

    async def prepare(self, client: str) -> None:
        """Open the ports that this address needs."""
        async with self._opening:
            if self._settings.datagrams and (host := self._host_for(client)) not in self._open:
                try:
                    sockets = [self._bind(host, self._number + index) for index in range(2)]
                except OSError as error:
                    logger.warning("cannot listen for datagrams", extra={"fields": {"host": host, "error": str(error)}})
                    return
                ports = _Ports(
                    SrtpPort(sockets[0], self._on_drop), WebTransportPort(sockets[1], self._on_drop), sockets
                )
                await ports.srtp.start()
                await ports.webtransport.start()
                self._open[host] = ports

    def offer(self, carriers: Sequence[str], client: str, datagrams: Datagrams) -> Offer | None:
        """Start `datagrams` on one of a caller's carriers, if the server has any of them."""
        if not (ports := self._open.get(self._host_for(client))):
            return None
        host, numbers = self._settings.udp_host, [udp.getsockname()[1] for udp in ports.sockets]
        if Via.SRTP in carriers:
            peer = ports.srtp.offer(datagrams, client)
            return Offer(Via.SRTP, numbers[0], host, ssrc=peer.ssrc, keys=peer.keys)
        if Via.WEBTRANSPORT in carriers:
            session = _WebTransport(ports.webtransport, datagrams, self._on_drop).peer
            return Offer(Via.WEBTRANSPORT, numbers[1], host, path=session.path, hashes=session.hashes)
        return None

    def close(self) -> None:
        for ports in self._open.values():
            ports.srtp.close()
            ports.webtransport.close()

    def _host_for(self, client: str) -> str:
        if is_loopback(self._settings.host) and not is_loopback(client):
            return "::" if socket.has_dualstack_ipv6() else "0.0.0.0"
        return self._settings.host

    def _bind(self, host: str, number: int) -> socket.socket:
        udp = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM)
        udp.setblocking(False)
        udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
        if udp.family == socket.AF_INET6:
            udp.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        # A port that we have on loopback is shared for this moment only, or any program could bind it.
        sharing = [udp, *(other for ports in self._open.values() for other in ports.sockets)] if self._open else []
        try:
            _share(sharing, True)
            try:
                udp.bind((host, number))
            except (OSError, OverflowError):  # The offer names the port, so another serves unless a firewall shuts it.
                udp.bind((host, 0))
                taken = {"port": number, "instead": udp.getsockname()[1]}
                logger.warning("a UDP port is in use: set --udp-port", extra={"fields": taken})
            _share(sharing, False)
        except OSError:
            _share(sharing, False)
            udp.close()
            raise
        return udp


def _share(sockets: list[socket.socket], shared: bool) -> None:
    for udp in sockets:
        udp.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, shared)


class _WebTransport:
    """A peer as a `DatagramCarrier`."""

    def __init__(self, port: WebTransportPort, datagrams: Datagrams, on_drop: Callable[[str], None]) -> None:
        self._datagrams, self._on_drop = datagrams, on_drop
        self.peer: WebTransportPeer = port.offer(self._receive, datagrams.count)
        self.overhead = self.peer.overhead
        datagrams.start(self)

    def send(self, data: bytes) -> bool:
        self.peer.send(data)
        return self.peer.reachable

    def close(self) -> None:
        self.peer.close()

    def _receive(self, data: bytes) -> None:
        try:
            self._datagrams.receive(data)
        except DatagramError as error:
            self._on_drop(str(error))
