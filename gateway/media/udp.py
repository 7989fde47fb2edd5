"""The UDP sockets of SIP and RTP. A datagram that cannot be sent is lost, like any other."""

import socket
from collections import deque
from collections.abc import Iterator

from contextcodec.gateway import signals
from contextcodec.gateway.addresses import Address
from contextcodec.gateway.config import Sip
from contextcodec.gateway.signals import RefusedError

_EXPEDITED = 46 << 2
"""The class of service for voice: RFC 4594, section 4.1."""
_MAX_READS, _MAX_RTP_BYTES = 32, 2048
"""The first bounds what a flood at one call's port can take from the others."""


class UdpPort:
    def __init__(self, address: Address) -> None:
        self.address = address
        self.socket = socket.socket(socket.AF_INET6 if address.is_ipv6 else socket.AF_INET, socket.SOCK_DGRAM)
        try:
            self.socket.setblocking(False)
            self.socket.bind(address)
        except OSError:
            self.socket.close()
            raise

    def receive(self, size: int = _MAX_RTP_BYTES) -> Iterator[tuple[bytes, tuple[str, int]]]:
        for _ in range(_MAX_READS):
            try:
                yield self.socket.recvfrom(size)
            except OSError:
                return

    def send(self, data: bytes, address: Address) -> None:
        try:
            self.socket.sendto(data, address)
        except OSError:
            return

    def close(self) -> None:
        self.socket.close()


class RtpPorts:
    """Hands out even ports in turn, so that a port rests before it is used again."""

    def __init__(self, sip: Sip) -> None:
        self._host = sip.listen.host
        self._numbers = deque(range(sip.first_rtp_port + sip.first_rtp_port % 2, sip.last_rtp_port + 1, 2))

    def open(self) -> UdpPort:
        for _ in range(len(self._numbers)):
            self._numbers.rotate(-1)
            try:
                port = UdpPort(Address(self._host, self._numbers[-1]))
            except OSError:
                continue
            if port.address.is_ipv6:
                port.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_TCLASS, _EXPEDITED)
            else:
                port.socket.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, _EXPEDITED)
            return port
        raise RefusedError(signals.NO_PORT)
