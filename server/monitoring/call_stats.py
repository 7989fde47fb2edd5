"""What is known of one call. Its owner adds to plain attributes, which costs a frame next to nothing."""

import secrets
import time
from collections import deque
from dataclasses import dataclass, field
from enum import StrEnum
from operator import attrgetter, sub
from typing import NamedTuple

from contextcodec.streaming.protocol import Via


class Kind(StrEnum):
    ENCODE = "encode"
    DECODE = "decode"
    LOOPBACK = "loopback"
    ROOM = "room"
    PHONE = "phone"
    TRUNK = "trunk"


class Counts(NamedTuple):
    """The attributes of a `CallStats` that only grow."""

    wire_in: int
    wire_out: int
    payload_in: int
    payload_out: int
    played: int
    concealed: int
    late: int
    lost: int
    too_fast: int
    slow_listener: int
    talker_limit: int
    throttles: int

    def __sub__(self, earlier: "Counts") -> "Counts":
        return Counts._make(map(sub, self, earlier))


_COUNTS = attrgetter(*Counts._fields)


@dataclass(slots=True, eq=False)
class CallStats:
    kind: Kind
    id: str = field(default_factory=lambda: secrets.token_hex(4))
    room: str = ""
    """The part of a room's id that is in its path, and admits nobody."""
    started: float = field(default_factory=time.monotonic)
    framing_ms: int = 0
    """The length of the client's packets, with the codec's look-ahead. 0 keeps the call out of that plot."""

    wire_in: int = 0
    wire_out: int = 0
    """Bytes, with an estimate of the headers."""
    payload_in: int = 0
    payload_out: int = 0
    """Bytes of frames or samples."""
    played: int = 0
    concealed: int = 0
    late: int = 0
    lost: int = 0
    """Frames at a decoder: decoded; made up; too late or repeated; and dropped by the client."""
    too_fast: int = 0
    slow_listener: int = 0
    talker_limit: int = 0
    """Frames that a room withheld: from this talker, and for the two other reasons from this listener."""
    throttles: int = 0
    """Times that its socket went unread, since it sent too many messages."""

    carrier: str = Via.WEBSOCKET
    link_loss: float | None = None
    """The recent share of datagrams lost, before repair, in the worse direction. The WebSocket hides it."""

    reported: float | None = None
    """When its last ping came."""
    round_trips_ms: deque[int] = field(default_factory=lambda: deque(maxlen=30))
    buffer_ms: int | None = None
    delayed_here: bool = False
    """Its last ping waited for this server's processor, so that round trip says nothing of the network."""

    def counts(self) -> Counts:
        return Counts._make(_COUNTS(self))
