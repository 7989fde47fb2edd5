"""A trunk's messages, to bytes and back. docs/reference/trunk.md is the specification."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable
from typing import get_args

import msgpack

from contextcodec.gateway.signals import Signal
from contextcodec.streaming.call.talkspurts import Speech, from_voice, to_voice
from contextcodec.streaming.codec.packing import Layout
from contextcodec.streaming.protocol import HEADER_BYTES, Close, SessionError, Voice, parse, serialise

SUBPROTOCOL = "contextcodec.trunk.1"
CHANNELS = 1 << 16
SPEECH = b"\0"
_VOICE_HEADER, _CHANNEL_BYTES, _MAX_GROUP = 1 + HEADER_BYTES, 2, 255
_SIGNALS: dict[str, type[Signal]] = {kind.__name__.lower(): kind for kind in get_args(Signal)}

Spoken = tuple[int, int, Speech]
"""A channel, a seat and its speech."""


def pack_signal(channel: int, signal: Signal) -> bytes:
    data: bytes = msgpack.packb([type(signal).__name__.lower(), channel, dataclasses.asdict(signal)])
    return data


def unpack_signal(data: bytes) -> tuple[int, Signal]:
    try:
        name, channel, fields = msgpack.unpackb(data)
        return range(CHANNELS).index(int(channel)), _SIGNALS[name](**fields)
    except (ValueError, TypeError, KeyError, OverflowError, msgpack.UnpackException) as error:
        raise SessionError(Close.BAD_MESSAGE, "a signal is malformed") from error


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
