"""A datagram's chunks, to bytes and back. docs/reference/datagrams.md is the specification."""

import struct
from collections.abc import Iterable
from typing import NamedTuple

from contextcodec.streaming.codec.packing import Layout
from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.limits import MAX_DEPTH
from contextcodec.streaming.protocol import FRAME_NUMBERS, MAX_PACKET_FRAMES

HEADER = struct.Struct(">HH")
"""The sequence number, and the sender's clock in ms."""
WRAP = 1 << 16
MAX_BYTES = 1100
"""With any carrier's headers, this fits the 1280 bytes that every IPv6 link takes."""
MAX_RUN_FRAMES = MAX_PACKET_FRAMES * (MAX_DEPTH + 1)
RUN_HEADER_BYTES = 5
_REPORT, _PAIR, _SPEECH = 0, 1, 8
_RUN = struct.Struct(">HBB")
_LEAD, _LAST = 0x8000, 0x4000
_ASKS, _HEARD = 1, 2
_MAX_VARINT_BYTES = 4


class DatagramError(CodecError):
    """A datagram that is dropped. The message is one of `DROPS`."""


STRAY, FORGED, REPLAYED, MALFORMED, TOO_FAST = "stray", "forged", "replayed", "malformed", "too_fast"
DROPS = STRAY, FORGED, REPLAYED, MALFORMED, TOO_FAST, "cut", "refused", "unsent"
"""The last three are WebTransport's: too short to read, a handshake that was not allowed, and not sent at once."""


class Run(NamedTuple):
    """A stream's consecutive frames of one bit rate. Those after the repeats are one packet."""

    stream: int
    first: int
    bitrate: int
    frames: tuple[int, ...]
    repeats: int
    lead: bool
    last: bool


class Feedback(NamedTuple):
    """What one end has measured of the datagrams that it gets."""

    asks: bool = False
    """For a report in return."""
    heard: bool = False
    """Whether any datagram has come, without which the next two mean nothing."""
    sequence: int = 0
    """The newest one's."""
    echo: int = 0
    """Its clock, plus the ms since it came."""
    depth: int = 0
    """How many earlier packets each should repeat."""
    loss: int = 0
    """In thousandths, before repair."""
    capacity: int = 0
    """The link's IP bytes a second, or 0 if unknown."""
    figures: tuple[int, ...] = ()
    """Whatever else the owner of that end reports."""


FIGURE_WRAP = 1 << 14
"""A caller's figures count frames from the session's start, so that a lost report loses none, and wrap at this."""


class Contents(NamedTuple):
    sequence: int
    clock: int
    runs: list[Run]
    feedback: Feedback | None
    paired: bool
    """It left straight after the one before, to time the link."""


def pack_feedback(feedback: Feedback) -> bytes:
    flags = _ASKS * feedback.asks | _HEARD * feedback.heard
    body = b"".join(map(_varint, (flags, *feedback[2:-1], *feedback.figures)))
    return bytes([_REPORT, len(body)]) + body


def pack_pair(padding: int) -> bytes:
    return bytes([_PAIR, padding]) + bytes(padding)


def pack_runs(runs: Iterable[Run], layout: Layout, opening: bytes = b"") -> list[bytes]:
    """The chunks of as few datagrams as will hold the runs. The first starts with `opening`."""
    bodies, body, before = [], opening, b""
    for run in runs:
        header, payload = _pack_run(run, layout)
        if len(body) + len(payload) > MAX_BYTES - HEADER.size - _RUN.size - _MAX_VARINT_BYTES:
            bodies.append(body)
            body = before = b""
        tag = _SPEECH + 2 * run.stream
        body += _varint(tag + 1) + payload if header == before else _varint(tag) + header + payload
        before = header
    return [*bodies, body]


def pack_alone(run: Run, layout: Layout) -> bytes:
    """One run always fits a datagram."""
    header, payload = _pack_run(run, layout)
    return _varint(_SPEECH + 2 * run.stream) + header + payload


def _pack_run(run: Run, layout: Layout) -> tuple[bytes, bytes]:
    _, first, bitrate, frames, repeats, lead, last = run
    rate = layout.rate_index(bitrate)
    word = _LEAD * lead | _LAST * last | rate * FRAME_NUMBERS | first % FRAME_NUMBERS
    return _RUN.pack(word, repeats, len(frames) - repeats), layout.pack_few(frames, first, rate)


def parse(data: bytes, layout: Layout) -> Contents:
    """Raises `DatagramError` unless the whole of it is well formed."""
    if not HEADER.size < len(data) <= MAX_BYTES:
        raise DatagramError(MALFORMED)
    runs, feedback, paired, at, header = [], None, False, HEADER.size, None
    try:
        while at < len(data):
            tag, at = (data[at], at + 1) if data[at] < 0x80 else _read_varint(data, at)
            if tag < _SPEECH:  # A chunk of an unknown kind is passed over.
                body, at = data[at + 1 : at + 1 + data[at]], at + 1 + data[at]
                feedback, paired = _parse_feedback(body) if tag == _REPORT else feedback, paired or tag == _PAIR
                continue
            if tag % 2 == 0:
                header, at = _RUN.unpack_from(data, at), at + _RUN.size
            if header is None:
                raise DatagramError(MALFORMED)
            word, repeats, fresh = header
            rate, first = divmod(word % _LAST, FRAME_NUMBERS)
            bitrate, size = layout.bitrates[rate], layout.size(repeats + fresh, first, rate)
            if not 0 < repeats + fresh <= MAX_RUN_FRAMES or fresh > MAX_PACKET_FRAMES or at + size > len(data):
                raise DatagramError(MALFORMED)
            frames, at = layout.unpack_few(data[at : at + size], repeats + fresh, first, rate), at + size
            lead, last = bool(word & _LEAD), bool(word & _LAST)
            runs.append(Run((tag - _SPEECH) // 2, first, bitrate, frames, repeats, lead, last))
    except (IndexError, struct.error) as error:
        raise DatagramError(MALFORMED) from error
    if at > len(data):
        raise DatagramError(MALFORMED)
    sequence, clock = HEADER.unpack_from(data)
    return Contents(sequence, clock, runs, feedback, paired)


def ahead(number: int, of: int) -> int:
    """How far one 16-bit number lies past another, across the wrap."""
    return (number - of + WRAP // 2) % WRAP - WRAP // 2


def _parse_feedback(body: bytes) -> Feedback:
    values, at = [], 0
    while at < len(body):
        value, at = _read_varint(body, at)
        values.append(value)
    flags, sequence, echo, depth, loss, capacity = (values[index] for index in range(6))
    asks, heard = bool(flags & _ASKS), bool(flags & _HEARD)
    return Feedback(asks, heard, sequence, echo, min(depth, MAX_DEPTH), min(loss, 1000), capacity, tuple(values[6:]))


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for index in range(_MAX_VARINT_BYTES):
        value |= (data[at + index] & 0x7F) << 7 * index
        if data[at + index] < 0x80:
            return value, at + index + 1
    raise DatagramError(MALFORMED)
