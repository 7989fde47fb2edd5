"""A trunk's messages, to bytes and back. docs/reference/trunk.md is the specification."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, NamedTuple, TypeAlias, get_args

import msgpack
import msgspec
from pydantic import Field
from pydantic.dataclasses import dataclass

from contextcodec.gateway.signals import STRICT, Ceiling, Signal
from contextcodec.streaming.call.talkspurts import Speech, from_voice, to_voice
from contextcodec.streaming.codec.packing import Layout
from contextcodec.streaming.datagrams.srtp import KEY_BYTES
from contextcodec.streaming.limits import SEATS
from contextcodec.streaming.protocol import HEADER_BYTES, Close, SessionError, Voice, parse, serialise

VERSION_1, VERSION_2 = "contextcodec.trunk.1", "contextcodec.trunk.2"
SUBPROTOCOLS = (VERSION_2, VERSION_1)
"""In order of preference."""
CHANNELS, STREAMS = 1 << 16, 1 << 13
SPEECH = b"\0"
_VOICE_HEADER, _CHANNEL_BYTES, _MAX_GROUP = 1 + HEADER_BYTES, 2, 255
_PING, _PONG = 1, 2

Spoken = tuple[int, int, Speech]
"""A channel, a seat and its speech. On the wire of version 2, a stream takes the channel's place, with seat 0."""
_Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0)]


@dataclass(frozen=True, config=STRICT)
class Start:
    """The sender's stream of this number now carries this seat of the channel."""

    stream: Annotated[int, Field(ge=0, lt=STREAMS)]
    seat: Annotated[int, Field(ge=0, lt=SEATS)]


@dataclass(frozen=True, config=STRICT)
class Offer:
    """Keys for datagrams, from the end that listens."""

    ssrc: Annotated[int, Field(ge=0, lt=1 << 32, multiple_of=2)]
    keys: Annotated[bytes, Field(min_length=2 * KEY_BYTES, max_length=2 * KEY_BYTES, repr=False)]
    port: Annotated[int, Field(ge=0, le=65535)]
    """0 stands for the port that the WebSocket was opened to."""


@dataclass(frozen=True, config=STRICT)
class Renew:
    """Asks for a new offer, since the end that listens has another address."""


Order: TypeAlias = Signal | Start | Offer | Renew
"""What is delivered once and in order."""
Entry: TypeAlias = tuple[int, Order]
"""With its channel."""


class Hello(NamedTuple):
    """Each end's first message on a socket."""

    session: bytes
    """Random, and new whenever this end has given the trunk up."""
    peer: bytes
    """The other end's session, if it is known."""
    received: _Count
    """The count of signals from that session."""
    clock_ms: _Count


class Control(NamedTuple):
    ping: bool
    pong: bool
    received: int
    clock_ms: int
    """When the oldest of its signals was made."""
    entries: Sequence[Entry] = ()


_SIGNALS: dict[str, type[Signal]] = {kind.__name__.lower(): kind for kind in get_args(Signal) if kind is not Ceiling}
"""Those of version 1."""
_ORDERS: dict[str, type[Order]] = {kind.__name__.lower(): kind for kind in get_args(Order)}


@contextmanager
def _parsing(what: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, KeyError, OverflowError, msgpack.UnpackException, msgspec.MsgspecError) as error:
        raise SessionError(Close.BAD_MESSAGE, f"{what} is malformed") from error


def _pack(value: object) -> bytes:
    data: bytes = msgpack.packb(value)
    return data


def _plain(channel: int, order: Order) -> list[object]:
    return [type(order).__name__.lower(), channel, dataclasses.asdict(order)]


def _entry(plain: Any, kinds: Mapping[str, Any]) -> tuple[int, Any]:
    name, channel, fields = plain
    return range(CHANNELS).index(int(channel)), kinds[name](**fields)


def pack_signal(channel: int, signal: Signal) -> bytes:
    """As a message of version 1."""
    return _pack(_plain(channel, signal))


def unpack_signal(data: bytes) -> tuple[int, Signal]:
    with _parsing("a signal"):
        return _entry(msgpack.unpackb(data), _SIGNALS)


def pack_hello(hello: Hello) -> bytes:
    return _pack(hello._asdict())


def unpack_hello(data: bytes) -> Hello:
    with _parsing("the hello"):
        fields = msgpack.unpackb(data)
        return msgspec.convert([fields[name] for name in Hello._fields], Hello, builtin_types=[bytes])


def pack_control(control: Control, padding: int = 0) -> bytes:
    entries = [*(_plain(*entry) for entry in control.entries), *[bytes(padding)] * bool(padding)]
    return _pack([_PING * control.ping | _PONG * control.pong, control.received, control.clock_ms, *entries])


def unpack_control(data: bytes) -> Control:
    with _parsing("a control message"):
        message = msgspec.convert(msgpack.unpackb(data), list)
        flags, received, clock_ms = msgspec.convert(message[:3], tuple[_Count, _Count, _Count])
        entries = [_entry(plain, _ORDERS) for plain in message[3:] if not isinstance(plain, bytes)]
        return Control(bool(flags & _PING), bool(flags & _PONG), received, clock_ms, entries)


def pack_speech(spoken: Iterable[Spoken], layout: Layout) -> tuple[bytes, int]:
    """One message, and how many of its bytes are frames. Packets with the same header share it."""
    groups, total = defaultdict(list), 0
    for channel, seat, speech in sorted(spoken, key=lambda entry: entry[2].first):
        data = serialise(to_voice(speech, seat, layout), layout.bitrates)
        size = len(data) - _VOICE_HEADER
        groups[data[:_VOICE_HEADER], size].append(channel.to_bytes(_CHANNEL_BYTES, "big") + data[_VOICE_HEADER:])
        total += size
    parts = [SPEECH]
    for (header, size), entries in groups.items():
        for start in range(0, len(entries), _MAX_GROUP):
            some = entries[start : start + _MAX_GROUP]
            parts += [header, bytes([size, len(some)]), *some]
    return b"".join(parts), total


def unpack_speech(data: bytes, layout: Layout) -> tuple[list[Spoken], int]:
    spoken, at, total = [], len(SPEECH), 0
    while at < len(data):
        start = at + _VOICE_HEADER + 2
        header, (size, count) = data[at : start - 2], data[start - 2 : start].ljust(2, b"\0")
        at = start + count * (_CHANNEL_BYTES + size)
        if at > len(data):
            raise SessionError(Close.BAD_MESSAGE, "speech is cut short")
        for entry in range(start + _CHANNEL_BYTES, at, _CHANNEL_BYTES + size):
            voice = parse(header + data[entry : entry + size], layout.bitrates)
            if not isinstance(voice, Voice):
                raise SessionError(Close.BAD_MESSAGE, "speech has a wrong header")
            channel = int.from_bytes(data[entry - _CHANNEL_BYTES : entry], "big")
            spoken.append((channel, voice.seat, from_voice(voice, layout)))
        total += count * size
    return spoken, total
