"""A `Path` on the event loop, and SRTP over UDP for the end that calls."""

import asyncio
import math
import socket
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from contextcodec.streaming.addresses import is_loopback
from contextcodec.streaming.call.talkspurts import Speech
from contextcodec.streaming.codec.packing import Layout
from contextcodec.streaming.datagrams import srtp
from contextcodec.streaming.datagrams.format import DatagramError
from contextcodec.streaming.datagrams.path import Path
from contextcodec.streaming.datagrams.redundancy import Spoken

_TIMER_S = 0.001
"""An event loop may round a wait down by this much."""


class DatagramCarrier(Protocol):
    """Datagrams to and from one peer. No method waits."""

    overhead: int
    """IP bytes a datagram, besides its own."""

    def send(self, data: bytes) -> bool:
        """False if it has nowhere to send yet."""

    def close(self) -> None: ...


class Datagrams:
    """Give its `receive` and `count` to a carrier, and that carrier to `start`."""

    def __init__(
        self,
        layout: Layout,
        on_speech: Callable[[int, Speech], None],
        on_report: Callable[[], None],
        bundled: bool = False,
    ) -> None:
        """`on_report` follows each report from the far end, and the moment at which they are found to have stopped."""
        self.path = Path(layout, lambda _: False, 0, bundled)
        self.on_speech, self.on_report = on_speech, on_report
        self.bytes_received = self.bytes_sent = 0
        self.challenges = 0
        """How often the far end has seen this one at a new address, from which a WebSocket is likely dead."""
        self._carrier: DatagramCarrier | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at, self._stale = math.inf, True

    def start(self, carrier: DatagramCarrier) -> None:
        self._carrier, self.path.transmit, self.path.overhead = carrier, carrier.send, carrier.overhead
        self.tick()

    def close(self) -> None:
        carrier, self._carrier, self.path.transmit, self.path.carrying = self._carrier, None, lambda _: False, False
        if carrier:
            carrier.close()
        if self._timer:
            self._timer.cancel()

    def send(self, spoken: Sequence[Spoken]) -> None:
        self.path.send(spoken, time.monotonic())
        if self.path.due < self._timer_at:
            self._arm()

    def receive(self, data: bytes) -> None:
        """Raises `DatagramError` if it is malformed."""
        if not self._carrier:
            return
        report = self.path.far
        spoken = self.path.receive(data, time.monotonic())
        if self.path.far is not report:
            self._stale = self.path.is_stale(time.monotonic())
            self.on_report()
        for stream, speech in spoken:
            self.on_speech(stream, speech)
        if self.path.due < self._timer_at:
            self._arm()

    def count(self, received: int, sent: int) -> None:
        """IP bytes."""
        self.bytes_received += received
        self.bytes_sent += sent

    def tick(self) -> None:
        """Its timer calls this, and so must whoever changes `path.report_s`."""
        now = time.monotonic()
        self.path.tick(now)
        self._arm()
        was_stale, self._stale = self._stale, self.path.is_stale(now)
        if self._stale and not was_stale:
            self.on_report()

    def _arm(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._carrier:
            self._timer_at, wait_s = self.path.due, self.path.due - time.monotonic()
            self._timer = asyncio.get_running_loop().call_later(wait_s + _TIMER_S if wait_s > 0 else 0, self.tick)


class SrtpCaller(asyncio.DatagramProtocol):
    """Its socket is not connected, so it follows this machine to a new address. The far end is known by its keys."""

    def __init__(
        self, datagrams: Datagrams, far: tuple[str, int], keys: srtp.Srtp, on_drop: Callable[[str], None]
    ) -> None:
        self.overhead, self._ip_overhead = srtp.overhead(far[0]), srtp.ip_overhead(far[0])
        self._datagrams, self._far, self._srtp, self._on_drop = datagrams, far, keys, on_drop
        self._full = False

    @staticmethod
    async def open(
        datagrams: Datagrams, host: str, port: int, ssrc: int, keys: bytes, on_drop: Callable[[str], None]
    ) -> None:
        """Start `datagrams` on a new socket. Raises `OSError`."""
        loop = asyncio.get_running_loop()
        family, _, _, _, far = (await loop.getaddrinfo(host, port, type=socket.SOCK_DGRAM))[0]
        own = str(far[0]) if is_loopback(str(far[0])) else "::" if family == socket.AF_INET6 else "0.0.0.0"
        caller = SrtpCaller(datagrams, far, srtp.Srtp(ssrc, keys, listening=False), on_drop)  # type: ignore[arg-type]
        await loop.create_datagram_endpoint(lambda: caller, (own, 0), family=family)
        datagrams.start(caller)

    def send(self, data: bytes) -> bool:
        self._send(self._srtp.protect(data))
        return True

    def close(self) -> None:
        self._transport.close()

    def _send(self, packet: bytes) -> None:
        if not self._full:  # Speech that waited for the socket would be stale.
            self._transport.sendto(packet, self._far)
            self._datagrams.count(0, len(packet) + self._ip_overhead)

    def connection_made(self, transport: asyncio.DatagramTransport) -> None:  # type: ignore[override]
        self._transport = transport

    def pause_writing(self) -> None:
        self._full = True

    def resume_writing(self) -> None:
        self._full = False

    def datagram_received(self, data: bytes, _addr: object) -> None:
        try:
            plain = self._srtp.unprotect(data)
            self._datagrams.count(len(data) + self._ip_overhead, 0)
            if srtp.is_rtcp(data):
                self._datagrams.challenges += 1
                self._send(self._srtp.protect_nonce(plain))
            else:
                self._datagrams.receive(plain)
        except DatagramError as error:
            self._on_drop(str(error))
