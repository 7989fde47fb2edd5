"""SRTP over UDP for the end that listens: one socket, and many peers who are known by their keys."""

import asyncio
import math
import secrets
import socket
import time
from collections.abc import Callable
from typing import Any

from contextcodec.client.datagrams import Datagrams
from contextcodec.streaming.datagrams import srtp
from contextcodec.streaming.datagrams.format import STRAY, TOO_FAST, DatagramError

_CHALLENGE_S = 0.25
_BUSY_PACKETS_A_SECOND, _BUSY_S, _BATCH_S, _MAX_BATCH = 2000, 0.1, 0.005, 128
"""A port that has been this busy for this long takes its packets in batches, which cost less each."""
PACKETS_A_SECOND, _BURST_PACKETS = 200, 400
"""A caller's own packets are taken no faster."""


class SrtpPort(asyncio.DatagramProtocol):
    def __init__(self, udp: socket.socket, on_drop: Callable[[str], None]) -> None:
        """`udp` is bound. `on_drop` counts each packet that is dropped, by its reason."""
        self.peers: dict[int, SrtpPeer] = {}
        self.udp, self._on_drop = udp, on_drop
        self._transport: asyncio.DatagramTransport | None = None
        self._batch: list[tuple[SrtpPeer, bytes, Any]] = []
        self._busy_until = 0.0

    async def start(self) -> None:
        self._transport, _ = await asyncio.get_running_loop().create_datagram_endpoint(lambda: self, sock=self.udp)

    def close(self) -> None:
        (self._transport or self.udp).close()

    def offer(self, datagrams: Datagrams, host: str, packets_a_second: float = PACKETS_A_SECOND) -> "SrtpPeer":
        """Start `datagrams` with fresh keys, for the peer whose WebSocket comes from `host`."""
        ssrc, keys = srtp.new_keys()
        while ssrc in self.peers:
            ssrc, keys = srtp.new_keys()
        peer = self.peers[ssrc] = SrtpPeer(self, datagrams, ssrc, keys, host, packets_a_second)
        datagrams.start(peer)
        return peer

    def datagram_received(self, data: bytes, addr: Any) -> None:
        if not (peer := self.peers.get(srtp.ssrc_of(data))):
            self._on_drop(STRAY)
            return
        self._batch.append((peer, data, addr))
        now = time.monotonic()
        self._busy_until = min(max(self._busy_until, now) + 1 / _BUSY_PACKETS_A_SECOND, now + 2 * _BUSY_S)
        if self._busy_until - now < _BUSY_S or len(self._batch) == _MAX_BATCH:
            self._take_batch()
        elif len(self._batch) == 1:
            asyncio.get_running_loop().call_later(_BATCH_S, self._take_batch)

    def _take_batch(self) -> None:
        batch, self._batch = self._batch, []
        for peer, data, address in batch:
            try:
                if peer.ssrc in self.peers:
                    peer.receive(data, address)
            except DatagramError as error:
                self._on_drop(str(error))


class SrtpPeer:
    """A packet's source can be forged by whoever has the keys. So an address gets speech only once it has answered.

    The first may have answered already, by opening the WebSocket. Any other must return a nonce.
    """

    def __init__(self, port: SrtpPort, datagrams: Datagrams, ssrc: int, keys: bytes, host: str, rate: float) -> None:
        self.ssrc, self.keys = ssrc, keys
        self.overhead, self._ip_overhead = srtp.overhead(host), srtp.ip_overhead(host)
        self._port, self._datagrams, self._host, self._packet_s = port, datagrams, host, 1 / rate
        self._srtp, self._sendto = srtp.Srtp(ssrc, keys, listening=True), port.udp.sendto
        self._address: Any = None
        self._challenge: tuple[Any, bytes] = None, b""
        self._challenged_at = self._spent_until = -math.inf

    def send(self, data: bytes) -> bool:
        if self._address is None:
            return False
        self._send(self._srtp.protect(data), self._address)
        return True

    def _send(self, packet: bytes, address: Any) -> None:
        try:
            self._datagrams.bytes_sent += self._sendto(packet, address) + self._ip_overhead
        except OSError:  # A full buffer or a lost route. The transport would queue the packet until it was stale.
            return

    def close(self) -> None:
        del self._port.peers[self.ssrc]

    def receive(self, packet: bytes, address: Any) -> None:
        plain, now = self._srtp.unprotect(packet), time.monotonic()
        self._datagrams.bytes_received += len(packet) + self._ip_overhead
        if self._spent_until - now > _BURST_PACKETS * self._packet_s:
            raise DatagramError(TOO_FAST)
        self._spent_until = max(self._spent_until, now) + self._packet_s
        if srtp.is_rtcp(packet):
            if (address, plain) == self._challenge:
                self._address, self._challenge = address, (None, b"")
            return
        if self._address is None and address[0].removeprefix("::ffff:") == self._host:
            self._address = address
        elif address != self._address and now - self._challenged_at > _CHALLENGE_S:
            if address != self._challenge[0]:
                self._challenge = address, secrets.token_bytes(srtp.NONCE_BYTES)
            self._challenged_at = now
            self._send(self._srtp.protect_nonce(self._challenge[1]), address)
        self._datagrams.receive(plain)
