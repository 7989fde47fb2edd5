"""WebTransport datagrams between the server and call pages. It moves opaque bytes, and knows nothing of rooms."""

import asyncio
import logging
import secrets
import socket
import time
from collections.abc import Callable
from typing import cast

from aioquic.buffer import Buffer, encode_uint_var
from aioquic.h3.connection import ErrorCode
from aioquic.h3.events import DataReceived, H3Event, HeadersReceived
from aioquic.quic import events
from aioquic.quic.configuration import SMALLEST_MAX_DATAGRAM_SIZE
from aioquic.quic.connection import NetworkAddress
from aioquic.quic.packet import QuicPacketType, is_long_header, pull_quic_header

from contextcodec.server.transport.certificates import Certificates
from contextcodec.server.transport.handshake_budget import ADMIT_S, HandshakeBudget
from contextcodec.server.transport.quic import (
    ACK_DELAY_S,
    ID_BYTES,
    MAX_DATAGRAM_BYTES,
    MAX_STREAM_BYTES,
    VERSION,
    Http3,
    SpeechQuic,
)
from contextcodec.streaming.datagrams.srtp import IPV4_BYTES, ip_overhead

DROP_REASONS = ("stray", "cut", "forged", "refused", "unsent")
"""For no connection; too short to read; failed its tag or came twice; a handshake or a session that was not allowed;
and a datagram of ours that could not leave at once."""
_SHORTEST_PACKET = 1 + ID_BYTES + 20
_STRANGER_BYTES = 48_000
"""What a connection may move before it names a path. Browsers repeat their handshake often on a slow link."""
_REOPEN_S = 5
_NUDGE_S = 1.5

logging.getLogger("quic").setLevel(logging.ERROR)  # It warns of every stranger's mistake.


class _Transport(asyncio.DatagramTransport, asyncio.WriteTransport):
    """What asyncio and uvloop both give."""


class WebTransportPeer:
    """One caller's end. A session on `path` replaces any earlier one."""

    def __init__(
        self, port: "WebTransportPort", receive: Callable[[bytes], None], count: Callable[[int, int], None]
    ) -> None:
        self.path = f"/{secrets.token_urlsafe(16)}"
        self.overhead = IPV4_BYTES + 21
        """Bytes over IP that a packet to the caller has besides its data."""
        self._port, self._receive, self._count = port, receive, count
        self._session: _Connection | None = None
        self._opened_at = -float("inf")

    @property
    def hashes(self) -> list[bytes]:
        """For `serverCertificateHashes`."""
        return self._port._certificates.hashes(time.time())

    @property
    def reachable(self) -> bool:
        return self._session is not None

    def send(self, data: bytes) -> None:
        """Send now or never."""
        if self._session:
            self._session.send(data)

    def close(self) -> None:
        self._port._peers.pop(self.path.encode(), None)
        if self._session:
            self._session.close()


class WebTransportPort(asyncio.DatagramProtocol):
    def __init__(self, udp: socket.socket, on_drop: Callable[[str], None]) -> None:
        """`udp` is bound. `on_drop` is given one of `DROP_REASONS`."""
        self._udp, self._on_drop = udp, on_drop
        self._certificates, self._budget = Certificates(time.time()), HandshakeBudget()
        self._peers: dict[bytes, WebTransportPeer] = {}
        self._connections: dict[bytes, _Connection] = {}
        self._transport: _Transport | None = None

    async def start(self) -> None:
        await asyncio.get_running_loop().create_datagram_endpoint(lambda: self, sock=self._udp)

    def close(self) -> None:
        self._peers.clear()
        for connection in set(self._connections.values()):
            connection.close()
        (self._transport or self._udp).close()

    def offer(self, receive: Callable[[bytes], None], count: Callable[[int, int], None]) -> WebTransportPeer:
        """`count` is told the IP bytes in and out, with the handshake and the acknowledgements."""
        peer = WebTransportPeer(self, receive, count)
        self._peers[peer.path.encode()] = peer
        return peer

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(_Transport, transport)

    def datagram_received(self, data: bytes, address: NetworkAddress) -> None:
        if len(data) < _SHORTEST_PACKET:
            self._on_drop("cut")
            return
        to = data[6 : 6 + data[5]] if is_long_header(data[0]) else data[1 : 1 + ID_BYTES]
        if connection := self._connections.get(to):
            connection.receive(data, address)
        elif not self._peers or not _opens_handshake(data):
            self._on_drop("stray")
        elif (ticket := self._budget.take(address[0], len(self._peers), time.monotonic())) is None:
            self._on_drop("refused")
        else:
            _Connection(self, to, ticket).receive(data, address)

    def _send(self, packet: bytes | None, address: NetworkAddress) -> int:
        """The IP bytes that left."""
        transport = self._transport
        if packet is None or transport is None or transport.is_closing() or transport.get_write_buffer_size():
            self._on_drop("unsent")
            return 0
        transport.sendto(packet, address)
        return len(packet) + ip_overhead(address[0])


def _opens_handshake(data: bytes) -> bool:
    if len(data) < SMALLEST_MAX_DATAGRAM_SIZE:
        return False
    try:
        header = pull_quic_header(Buffer(data=data), host_cid_length=ID_BYTES)
    except ValueError:
        return False
    return header.packet_type == QuicPacketType.INITIAL and header.version == VERSION


class _Connection:
    """A QUIC connection: a stranger's until it asks for a peer's path, and then that peer's one session."""

    def __init__(self, port: WebTransportPort, original_id: bytes, ticket: int) -> None:
        self._port, self._ticket, self._loop = port, ticket, asyncio.get_running_loop()
        self._quic = SpeechQuic(port._certificates.current(time.time()), original_id)
        self._http: Http3 | None = None
        self._peer: WebTransportPeer | None = None
        self._prefix = b""
        """What each of the session's datagrams starts with."""
        self._stranger_in = self._stranger_out = self._stream_bytes = 0
        self._ids: set[bytes] = set()
        self._ended = False
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = float("inf")
        self._deadline = self._loop.call_later(ADMIT_S, self._refuse)
        self._nudging = self._loop.call_later(_NUDGE_S, self._nudge, self._loop.time() + ADMIT_S)
        self._route(original_id)
        self._route(self._quic.host_cid)

    def send(self, data: bytes) -> None:
        packet = self._quic.seal(self._prefix + data, self._loop.time()) if len(data) <= MAX_DATAGRAM_BYTES else None
        self._count(0, self._port._send(packet, self._quic.get_peer_address()))

    def receive(self, data: bytes, address: NetworkAddress) -> None:
        quic, now = self._quic, self._loop.time()
        before, known = quic.authentic, address == quic.get_peer_address()
        quic.receive_datagram(data, address, now)
        if quic.authentic == before and not quic.is_closing():
            if known and is_long_header(data[0]):  # A repeat of the handshake, whose keys are gone.
                self._count(len(data) + ip_overhead(address[0]), 0)
            else:
                self._port._on_drop("forged")
            if not before:
                self._end()
            return
        self._count(len(data) + ip_overhead(address[0]), 0)
        if self._handle_events() or not known or not quic.settled or quic.is_closing():
            self._transmit()
        else:
            self._wake_by(now + ACK_DELAY_S)

    def close(self) -> None:
        self._quic.close(ErrorCode.H3_NO_ERROR)
        self._transmit()

    def _nudge(self, until: float) -> None:
        """Until the first datagram shows that the page has its session."""
        if (now := self._loop.time()) < until:
            self._nudging = self._loop.call_later(_NUDGE_S, self._nudge, until)
            self._quic.nudge(now)
            self._transmit()

    def _refuse(self) -> None:
        if not self._quic.is_closing():
            self._port._on_drop("refused")
            self._quic.close(ErrorCode.H3_REQUEST_REJECTED)
        self._transmit()

    def _handle_events(self) -> bool:
        """Whether there was anything but the session's datagrams."""
        other = False
        while not self._ended and (event := self._quic.next_event()):
            if isinstance(event, events.DatagramFrameReceived):
                if self._peer and event.data.startswith(self._prefix):
                    self._nudging.cancel()
                    self._peer._receive(event.data[len(self._prefix) :])
                else:
                    self._port._on_drop("stray")
            else:
                other = True
                self._handle(event)
        if not self._peer and self._stranger_in + self._stranger_out > _STRANGER_BYTES:
            self._refuse()
        return other

    def _handle(self, event: events.QuicEvent) -> None:
        if self._quic.is_closing():
            return
        match event:
            case events.ProtocolNegotiated():
                self._http = Http3(self._quic, enable_webtransport=True)
            case events.ConnectionIdIssued():
                self._route(event.connection_id)
            case events.ConnectionIdRetired() if event.connection_id in self._ids:
                self._ids.remove(event.connection_id)
                del self._port._connections[event.connection_id]
            case events.StreamReset() | events.StopSendingReceived():
                self.close()
            case events.StreamDataReceived() if self._http:
                self._stream_bytes += len(event.data)
                if self._stream_bytes > MAX_STREAM_BYTES:
                    self._refuse()
                    return
                for request in self._http.handle_event(event):
                    self._answer(self._http, request)

    def _answer(self, http: Http3, event: H3Event) -> None:
        if self._quic.is_closing():
            return
        if isinstance(event, DataReceived):  # The only capsule that a page sends ends its session.
            if event.stream_ended:
                self.close()
            return
        if not isinstance(event, HeadersReceived) or self._peer or event.stream_ended:
            self._refuse()
            return
        headers = dict(event.headers)
        peer = self._port._peers.get(headers.get(b":path", b""))
        asks = headers.get(b":method") == b"CONNECT" and headers.get(b":protocol") == b"webtransport"
        if not peer or not asks or not self._quic.can_send_stream_data(event.stream_id):
            self._refuse()
            return
        http.send_headers(event.stream_id, [(b":status", b"200"), (b"sec-webtransport-http3-draft", b"draft02")])
        self._admit(peer, event.stream_id)

    def _admit(self, peer: WebTransportPeer, stream_id: int) -> None:
        if peer._session:
            peer._session.close()
        if self._loop.time() - peer._opened_at > _REOPEN_S:  # One who reconnects all the time pays as a stranger does.
            self._port._budget.refund(self._ticket)
        self._deadline.cancel()
        self._peer, self._prefix = peer, encode_uint_var(stream_id // 4)
        peer._session, peer._opened_at = self, self._loop.time()
        peer.overhead = (
            ip_overhead(cast(NetworkAddress, self._quic.get_peer_address())[0])
            + self._quic.framing_bytes
            + len(self._prefix)
        )
        self._quic.delay_acks()
        peer._count(self._stranger_in, self._stranger_out)

    def _count(self, bytes_in: int, bytes_out: int) -> None:
        if self._peer:
            self._peer._count(bytes_in, bytes_out)
        else:
            self._stranger_in += bytes_in
            self._stranger_out += bytes_out

    def _route(self, connection_id: bytes) -> None:
        if self._port._connections.setdefault(connection_id, self) is self:
            self._ids.add(connection_id)

    def _transmit(self) -> None:
        if self._ended:
            return
        for packet, address in self._quic.datagrams_to_send(self._loop.time()):
            self._count(0, self._port._send(packet, address))
        self._handle_events()
        if self._quic.is_closing():
            self._end()
        elif (due := self._quic.get_timer()) is not None:
            self._wake_by(due)

    def _wake_by(self, due: float) -> None:
        """A timer that is set too early is left to fire, which costs less than moving it for each packet."""
        if due < self._timer_at and not self._ended:
            if self._timer:
                self._timer.cancel()
            # uvloop's clock has whole milliseconds, and would fire again and again just short of the time.
            self._timer, self._timer_at = self._loop.call_at(due + 0.001, self._wake), due

    def _wake(self) -> None:
        self._timer, self._timer_at = None, float("inf")
        self._quic.handle_timer(self._loop.time())
        self._transmit()

    def _end(self) -> None:
        self._ended = True
        self._deadline.cancel()
        self._nudging.cancel()
        if self._timer:
            self._timer.cancel()
        while self._ids:
            del self._port._connections[self._ids.pop()]
        if self._peer and self._peer._session is self:
            self._peer._session = None
