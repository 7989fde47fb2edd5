"""The load generator's end of a caller's datagrams. It is the least that a room accepts, since a `Path` costs as much
as the server's own end."""

import asyncio
import socket
import ssl
import time
from collections.abc import Callable

from aioquic.h3.connection import H3_ALPN, H3Connection
from aioquic.h3.events import DatagramReceived, HeadersReceived
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection

from contextcodec.streaming.datagrams.format import HEADER, WRAP, Feedback, pack_feedback
from contextcodec.streaming.datagrams.meter import WIDE
from contextcodec.streaming.datagrams.srtp import Srtp
from contextcodec.streaming.protocol import Close, Offer, SessionError, Via

_OPEN_S, _POLL_S = 30, 0.02


class BareDatagrams:
    """A server on this machine only: its certificate is not checked."""

    def __init__(self, host: str, offer: Offer, on_chunks: Callable[[bytes], None]) -> None:
        """`on_chunks` gets what follows any report."""
        self._udp = socket.socket(type=socket.SOCK_DGRAM)
        self._udp.connect((host, offer.port))
        self._udp.setblocking(False)
        self._on_chunks, self._sent, self._newest, self._heard_at = on_chunks, 0, b"", 0.0
        self._carrier = (_Srtp if offer.carrier == Via.SRTP else _WebTransport)(self._udp, offer, self._receive)
        asyncio.get_running_loop().add_reader(self._udp, self._read)

    async def open(self) -> None:
        """Returns once the room sends in datagrams."""
        deadline = time.monotonic() + _OPEN_S
        while not self._newest:
            if time.monotonic() > deadline:
                raise SessionError(Close.TIMEOUT, "the server's datagrams do not come")
            if self._carrier.is_open():
                self.send(b"", report=True)
            await asyncio.sleep(_POLL_S)
        self.send(b"", report=True)

    def send(self, chunks: bytes, report: bool) -> None:
        now = time.monotonic()
        if report:
            sequence, clock = HEADER.unpack(self._newest or bytes(HEADER.size))
            echo = (clock + round(1000 * (now - self._heard_at))) % WRAP
            chunks = (
                pack_feedback(Feedback(not self._newest, bool(self._newest), sequence, echo, capacity=WIDE)) + chunks
            )
        self._carrier.send(HEADER.pack(self._sent % WRAP, round(1000 * now) % WRAP) + chunks)
        self._sent += 1

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._udp)
        self._udp.close()

    def _read(self) -> None:
        self._carrier.receive(self._udp.recv(2048))

    def _receive(self, data: bytes) -> None:
        self._newest, self._heard_at, at = data[: HEADER.size], time.monotonic(), HEADER.size
        while at < len(data) and data[at] < 2:  # A report or a pair.
            at += 2 + data[at + 1]
        if at < len(data):
            self._on_chunks(data[at:])


class _Srtp:
    def __init__(self, udp: socket.socket, offer: Offer, on_datagram: Callable[[bytes], None]) -> None:
        self._udp, self._on_datagram = udp, on_datagram
        self._keys = Srtp(offer.ssrc or 0, offer.keys or b"", listening=False)

    def is_open(self) -> bool:
        return True

    def send(self, data: bytes) -> None:
        self._udp.send(self._keys.protect(data))

    def receive(self, packet: bytes) -> None:
        self._on_datagram(self._keys.unprotect(packet))


class _WebTransport:
    """It acknowledges with each packet that it sends, and never alone. A browser sends more than that."""

    def __init__(self, udp: socket.socket, offer: Offer, on_datagram: Callable[[bytes], None]) -> None:
        self._udp, self._on_datagram, self._address = udp, on_datagram, udp.getpeername()
        terms = QuicConfiguration(alpn_protocols=H3_ALPN, verify_mode=ssl.CERT_NONE, max_datagram_frame_size=WRAP)
        self._quic = QuicConnection(configuration=terms)
        self._http, self._path, self._is_open = H3Connection(self._quic, enable_webtransport=True), offer.path, False
        self._quic.connect(self._address, time.monotonic())

    def is_open(self) -> bool:
        if self._path and self._http.received_settings:
            request = {
                b":method": b"CONNECT",
                b":scheme": b"https",
                b":authority": b"bench",
                b":protocol": b"webtransport",
            }
            self._http.send_headers(0, [*request.items(), (b":path", self._path.encode())])
            self._path = None
        self._flush()
        return self._is_open

    def send(self, data: bytes) -> None:
        self._http.send_datagram(0, data)
        self._flush()

    def receive(self, packet: bytes) -> None:
        self._quic.receive_datagram(packet, self._address, time.monotonic())
        while event := self._quic.next_event():
            for each in self._http.handle_event(event):
                self._is_open |= isinstance(each, HeadersReceived)
                if isinstance(each, DatagramReceived):
                    self._on_datagram(each.data)

    def _flush(self) -> None:
        now = time.monotonic()
        if (due := self._quic.get_timer()) and due <= now:
            self._quic.handle_timer(now)
        for packet, _ in self._quic.datagrams_to_send(now):
            self._udp.send(packet)
