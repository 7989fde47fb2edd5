"""What one leg of a call tells the other. Each is checked when it is made, since a trunk's come from outside."""

from typing import Annotated, TypeAlias

from pydantic import ConfigDict, Field
from pydantic.dataclasses import dataclass

from contextcodec.streaming.limits import SEATS
from contextcodec.streaming.protocol import MAX_NAME_LENGTH

KEYS = "0123456789*#ABCD"
"""In the order of their event codes: RFC 4733, section 3.2."""
NUMBER = r"[0-9A-Za-z+*#._-]{1,64}"
MAX_HOPS = 70

STRICT = ConfigDict(strict=True)


@dataclass(frozen=True, config=STRICT)
class Dial:
    call: Annotated[str, Field(pattern="^[0-9a-f]{8}$")]
    """The id in the log of every gateway on the way."""
    number: Annotated[str, Field(pattern=f"^{NUMBER}$")]
    caller: Annotated[str, Field(pattern=f"^({NUMBER})?$")]
    name: Annotated[str, Field(max_length=MAX_NAME_LENGTH)]
    hops: Annotated[int, Field(ge=0, le=MAX_HOPS)]
    """How many more times the call may be passed on."""


@dataclass(frozen=True, config=STRICT)
class Ringing:
    audible: bool = False
    """The far end plays its own tone or announcement."""


@dataclass(frozen=True, config=STRICT)
class Answer:
    pass


@dataclass(frozen=True, config=STRICT)
class Hold:
    on: bool


@dataclass(frozen=True, config=STRICT)
class Key:
    """The key that is now down, or none."""

    key: Annotated[str, Field(pattern="^[0-9*#A-D]?$")]


@dataclass(frozen=True, config=STRICT)
class Vacate:
    """The talker in a room's seat has gone. Any more speech from it is a new stream."""

    seat: Annotated[int, Field(ge=0, lt=SEATS)]


@dataclass(frozen=True, config=STRICT)
class Ceiling:
    """The highest bit rate that the way onward has room for."""

    bitrate: Annotated[int, Field(ge=1, le=1 << 16)]


@dataclass(frozen=True, config=STRICT)
class HangUp:
    status: Annotated[int, Field(ge=400, le=699)]
    """The SIP response for a caller who has not been answered."""
    cause: Annotated[int, Field(ge=0, le=127)]
    """From ITU-T Q.850, or 0 if the status says all that is known."""
    text: Annotated[str, Field(pattern="^[ A-Za-z0-9,.:'-]{0,100}$")]


Signal: TypeAlias = Dial | Ringing | Answer | Hold | Key | Vacate | Ceiling | HangUp

NORMAL = HangUp(480, 16, "hung up")
CANCELLED = HangUp(487, 16, "cancelled")
NO_ROUTE = HangUp(404, 1, "no route for this number")
LOOP = HangUp(483, 25, "too many hops")
FULL = HangUp(486, 34, "the call limit is reached")
LINK_FULL = HangUp(486, 34, "the link has no room for another call")
NO_PORT = HangUp(503, 47, "no RTP port can be opened")
NO_ANSWER = HangUp(480, 19, "no answer")
NO_CODEC = HangUp(488, 88, "no codec in common")
PEER_SILENT = HangUp(408, 102, "the peer stopped answering")
NO_MEDIA = HangUp(408, 102, "the peer's audio stopped")
TRUNK_DOWN = HangUp(503, 38, "the trunk is down")
TRUNK_LOST = HangUp(503, 38, "the other gateway has been out of contact for too long")
FORGOTTEN = HangUp(503, 38, "the other gateway has restarted, or has given the trunk up")
UNDELIVERED = HangUp(503, 38, "the call did not reach the other gateway in time")
ROOM_DOWN = HangUp(503, 38, "the room cannot be entered")
STOPPING = HangUp(503, 41, "the gateway is stopping")
FAULT = HangUp(500, 41, "internal error")


class RefusedError(Exception):
    """A call cannot be made."""

    def __init__(self, why: HangUp) -> None:
        super().__init__(why.text)
        self.why = why

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.why,), vars(self)
