"""A TCP connection's bytes as they are billed: with headers, handshakes, acknowledgements and resending."""

import asyncio
import socket
import struct
import sys
from contextlib import suppress

from contextcodec.streaming.protocol import ACK_BYTES, TLS_RECORD_BYTES, wire_bytes

_TCP_INFO = struct.Struct("128xQII56xQ")
"""Of Linux's `struct tcp_info`: bytes received, segments out and in, and bytes sent."""
_IPV6_BYTES = 20


class TcpBytes:
    """Linux has the true count. Elsewhere it is an estimate, with an acknowledgement for each message."""

    def __init__(self, transport: asyncio.BaseTransport, *, is_client: bool) -> None:
        self._socket, self._is_client = transport.get_extra_info("socket"), is_client
        self._record_bytes = TLS_RECORD_BYTES if transport.get_extra_info("ssl_object") else 0
        self._counts = [0, 0]

    def add(self, size: int, *, received: bool) -> None:
        """A WebSocket message of this size has passed."""
        self._counts[received] += wire_bytes(size, from_client=self._is_client != received) + self._record_bytes
        self._counts[not received] += ACK_BYTES

    def read(self) -> tuple[int, int]:
        """Sent and received. Once the socket has closed, it is the last reading and the estimate since."""
        if sys.platform == "linux" and self._socket:
            with suppress(OSError, struct.error):
                info = self._socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
                received, segments_out, segments_in, sent = _TCP_INFO.unpack(info)
                header = ACK_BYTES + _IPV6_BYTES * (self._socket.family == socket.AF_INET6)
                self._counts = [sent + header * segments_out, received + header * segments_in]
        return self._counts[0], self._counts[1]
