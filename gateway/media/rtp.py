"""One call's RTP (RFC 3550) with its DTMF events (RFC 4733), with no I/O."""

import secrets
import struct
from typing import NamedTuple

from contextcodec.gateway.media.codecs import CODECS, MU_LAW, Format, Pcm
from contextcodec.gateway.media.dtmf import DtmfReader, Stroke
from contextcodec.gateway.media.jitter import PacketBuffer
from contextcodec.gateway.signals import KEYS

EVENTS = "telephone-event"
_HEADER, _EVENT = struct.Struct(">BBHII"), struct.Struct(">BBH")
_MARKER = _END = 0x80
_PACKET_UNITS, _VOLUME = 160, 10
_MAX_MISORDER = 100
"""A packet further back than this starts a new sequence: RFC 3550, appendix A.1."""
_MAX_DURATION = 0xFFFF


class Packet(NamedTuple):
    payload_type: int
    sequence: int
    timestamp: int
    ssrc: int
    payload: bytes


def parse(data: bytes) -> Packet | None:
    """None for what is not RTP, or carries nothing."""
    if len(data) <= _HEADER.size or data[0] >> 6 != 2:
        return None
    flags, payload_type, sequence, timestamp, ssrc = _HEADER.unpack_from(data)
    start, end = _HEADER.size + 4 * (flags & 15), len(data) - (data[-1] if flags & 0x20 else 0)
    if flags & 0x10:
        start += 4 + 4 * int.from_bytes(data[start + 2 : start + 4], "big")
    return Packet(payload_type & 0x7F, sequence, timestamp, ssrc, data[start:end]) if start < end else None


def _ahead(value: int, reference: int, bits: int) -> int:
    """How far a counter lies past another, across the wrap."""
    half = 1 << bits - 1
    return (value - reference + half) % (2 * half) - half


class Receiver:
    def __init__(self, dtmf: DtmfReader) -> None:
        self.payload_types: dict[int, str] = {}
        """The names of the payload types that were agreed."""
        self.buffer = PacketBuffer(MU_LAW)
        self._dtmf, self._codec = dtmf, "PCMU"
        self._ssrc: int | None = None
        self._former_ssrc: int | None = None
        self._sequence = self._place = self._strays = 0
        self._seen = 0  # Bit n stands for the packet n before the newest.
        self._restart = True
        self._event: tuple[int, int] | None = None  # The latest one's timestamp and code.
        self._event_ended = False

    def receive(self, packet: Packet) -> None:
        ahead = _ahead(packet.sequence, self._sequence, 16)
        if packet.ssrc != self._ssrc or ahead < -_MAX_MISORDER:
            # One straggler is no new stream. Two packets in a row are.
            self._strays += 1
            if self._strays < 2 and packet.ssrc in (self._ssrc, self._former_ssrc):
                return
            self._former_ssrc, self._ssrc = self._ssrc, packet.ssrc
            self._seen, self._restart, self._event, ahead = 0, True, None, 1
        self._strays = 0
        if ahead > 0:
            self._sequence = packet.sequence
            self._seen = (self._seen << min(ahead, _MAX_MISORDER + 1) | 1) % (2 << _MAX_MISORDER)
        elif self._seen >> -ahead & 1:
            return
        else:
            self._seen |= 1 << -ahead
        name = self.payload_types.get(packet.payload_type)
        if name == EVENTS:
            self._on_event(packet, newest=ahead > 0)
        elif name:
            self._on_audio(packet, name, newest=ahead > 0)

    def _on_audio(self, packet: Packet, codec: str, newest: bool) -> None:
        place = self._place + _ahead(packet.timestamp, self._place, 32)
        if newest:
            if codec != self._codec:
                self.buffer, self._codec = PacketBuffer(CODECS[codec]()), codec
            self.buffer.push(place, packet.payload, restart=self._restart)
            self._place, self._restart = place, False
        elif codec == self._codec and not self._restart:
            self.buffer.fill(place, packet.payload)

    def _on_event(self, packet: Packet, newest: bool) -> None:
        """A press is known by its timestamp, so any one of its packets is enough."""
        if len(packet.payload) < _EVENT.size or packet.payload[0] >= len(KEYS):
            return
        code, flags, _duration = _EVENT.unpack_from(packet.payload)
        if (packet.timestamp, code) != self._event:
            since = _ahead(packet.timestamp, self._event[0], 32) if self._event else 1
            if since < 0 and (not newest or since > -_MAX_DURATION):
                return  # An earlier press, whose end may be repeated after the next has begun.
            # A very long press goes on under a new timestamp: RFC 4733, section 2.5.1.3.
            goes_on = self._event and self._event[1] == code and not self._event_ended and since == _MAX_DURATION
            self._event, self._event_ended = (packet.timestamp, code), False
            if not goes_on:
                self._dtmf.press(KEYS[code])
        self._dtmf.keep()
        if flags & _END:
            self._event_ended = True
            self._dtmf.lift()


class Sender:
    """Makes one packet for each tick of 20 ms."""

    def __init__(self) -> None:
        self.codec: Format = MU_LAW
        self._payload_type, self._name = 0, "PCMU"
        self._ssrc, self._sequence, self._timestamp = (secrets.randbits(bits) for bits in (32, 15, 31))
        self._pressed_at, self._paused = 0, True

    def choose(self, payload_type: int, name: str) -> None:
        if name != self._name:
            self.codec = CODECS[name]()
        self._payload_type, self._name = payload_type, name

    def audio(self, pcm: Pcm) -> bytes:
        packet = self._packet(self._payload_type | _MARKER * self._paused, self._timestamp, self.codec.encode(pcm))
        self._paused = False
        return packet

    def event(self, payload_type: int, stroke: Stroke) -> bytes:
        first = stroke.ticks == 1
        if first:
            self._pressed_at = self._timestamp
        payload = _EVENT.pack(KEYS.index(stroke.key), _END * stroke.ended | _VOLUME, stroke.ticks * _PACKET_UNITS)
        return self._packet(payload_type | _MARKER * first, self._pressed_at, payload)

    def skip(self) -> None:
        """A tick in which nothing is sent."""
        self._timestamp, self._paused = self._timestamp + _PACKET_UNITS, True

    def _packet(self, payload_type: int, timestamp: int, payload: bytes) -> bytes:
        self._sequence += 1
        self.skip()
        return _HEADER.pack(0x80, payload_type, self._sequence & 0xFFFF, timestamp & 0xFFFFFFFF, self._ssrc) + payload
