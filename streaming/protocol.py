"""The wire protocol's messages, to bytes and back. docs/reference/protocol.md is the specification."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import Annotated, NamedTuple, TypeAlias, get_args

import msgpack
import msgspec
import numpy as np

from contextcodec.streaming.arrays import Audio, from_pcm, to_pcm
from contextcodec.streaming.codec.bundle import SAMPLE_RATE
from contextcodec.streaming.errors import CodecError, printable
from contextcodec.streaming.limits import MAX_DEPTH, SEATS

VERSION = 1
MAX_MESSAGE_BYTES = 65536
MAX_PACKET_FRAMES = 25
SAMPLE_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000, 88200, 96000)
FRAME_NUMBERS = 1 << 12
"""Frame numbers on the wire wrap round at this."""
HEADER_BYTES = 2
SAMPLES_HEADER = b"\x40\x00"
MAX_MESSAGE_SAMPLES = (MAX_MESSAGE_BYTES - HEADER_BYTES) // 2
MAX_NAME_LENGTH = 40
MAX_FIGURE = 0xFFFF
ACK_BYTES = 52
"""The headers of IPv4, and of TCP with timestamps."""
TLS_RECORD_BYTES = 22  # RFC 8446, section 5.2: five of header, one of type and sixteen of tag.
Depth: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=MAX_DEPTH)]
_VOICE, _LEAD, _LAST = 0x60, 0x10, 0x08
_MAX_REASON_BYTES = 123  # RFC 6455, section 5.5: a control frame holds 125 bytes, two of them the code.


class Mode(StrEnum):
    ENCODE = "encode"
    DECODE = "decode"
    LOOPBACK = "loopback"


class Via(StrEnum):
    """What carries a call's speech."""

    WEBSOCKET = "websocket"
    SRTP = "srtp"
    WEBTRANSPORT = "webtransport"


class Close(IntEnum):
    """Why a session ended, as its WebSocket close code."""

    DONE = 1000
    TEXT = 1003
    VANISHED = 1006
    TOO_BIG = 1009
    INTERNAL = 1011
    RESTART = 1012
    BUSY = 1013
    BAD_HANDSHAKE = 4000
    BAD_VERSION = 4001
    WRONG_MODEL = 4002
    UNAUTHORISED = 4003
    FOREIGN_ORIGIN = 4004
    BAD_MESSAGE = 4005
    TIMEOUT = 4006
    ROOM_FULL = 4007
    REPLACED = 4009
    EXPIRED = 4010
    OVER_LIMIT = 4011
    REMOVED = 4012
    LOCKED = 4013

    @classmethod
    def _missing_(cls, value: object) -> "Close":
        """Any other code is a peer or a proxy that left before the session was done."""
        return cls.VANISHED


class SessionError(CodecError):
    """The end of a session before its time. The message fits a close frame."""

    def __init__(self, code: Close, reason: str) -> None:
        super().__init__(printable(reason[:_MAX_REASON_BYTES]).encode()[:_MAX_REASON_BYTES].decode(errors="ignore"))
        self.code = code

    def __reduce__(self) -> tuple[type["SessionError"], tuple[Close, str]]:
        """An error that cannot be unpickled hangs a `multiprocessing.Pool`."""
        return type(self), (self.code, str(self))


class UnknownMessageError(SessionError):
    """A control message of an unknown type. A server refuses it, and a client passes over it."""


@dataclass(frozen=True)
class Hello:
    """The client's first message."""

    version: int
    model: str | None = None
    bitrate: int | None = None
    """None asks for the model's highest."""
    sample_rate: int = SAMPLE_RATE
    frames_per_packet: int = 1
    first_frame: int = 0
    token: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Ready:
    """The server's answer to `Hello`."""

    version: int
    session: str
    model: str
    bitrate: int
    sample_rate: int
    frames_per_packet: int
    bitrates: list[int]
    frame_ms: int
    lag_ms: int


@dataclass(frozen=True)
class End:
    """The client has no more to send."""


@dataclass(frozen=True)
class Done:
    """The server's last message."""

    samples: int
    frames: int
    payload_bits: int
    concealed: int
    late: int


@dataclass(frozen=True)
class Packet:
    """Consecutive frames, packed bit to bit. With no payload, it says that the frames before `first_frame` are lost."""

    first_frame: int
    bitrate: int
    payload: bytes


@dataclass(frozen=True)
class Join:
    """A caller's first message to a room."""

    version: int
    model: str
    room: str = field(repr=False)
    caller: str = field(repr=False)
    """Random, and kept for the whole call, so that a caller who comes back takes the place of their dead socket."""
    name: str = ""
    profile: str = "thin"
    muted: bool = False
    token: str | None = field(default=None, repr=False)
    key: str | None = field(default=None, repr=False)
    """The link's key, or the ticket from an earlier `Joined`."""
    datagrams: list[str] | None = None
    """The carriers that it can use. Even an empty list shows that it knows `Ceiling`."""
    resume: str | None = field(default=None, repr=False)
    """The session whose datagrams it still has."""
    auto: bool | None = None
    redundancy: Depth | None = None
    """These two are as in `Update`."""
    host: bool | None = None
    """It asks to be in charge, which takes the token."""
    rules: bytes | None = field(default=None, repr=False)
    """From its last `Standing`."""
    invite: str | None = field(default=None, repr=False)
    """For an echo test, the room that the key is to."""


@dataclass(frozen=True)
class Offer:
    """Where a caller's datagrams go. SRTP has `ssrc` and `keys`, and WebTransport `path` and `hashes`."""

    carrier: str
    port: Annotated[int, msgspec.Meta(ge=1, le=0xFFFF)]
    host: str | None = None
    """None is the WebSocket's."""
    ssrc: Annotated[int, msgspec.Meta(ge=0, lt=1 << 32, multiple_of=2)] | None = None
    keys: bytes | None = field(default=None, repr=False)
    path: str | None = field(default=None, repr=False)
    hashes: list[bytes] | None = None


@dataclass(frozen=True)
class Joined:
    """The room's answer to `Join`."""

    version: int
    session: str
    seat: int
    call: str = ""
    """The id in the server's log and on its dashboard. It stays the same when the caller joins again."""
    key: str = field(default="", repr=False)
    """For the link that the caller shares. It is empty for a caller who came with a ticket."""
    ticket: str = field(default="", repr=False)
    """For this caller's next `Join`. It outlasts the key, so that a call outlives its link."""
    datagrams: Offer | None = None
    resumed: bool | None = None
    """The seat, the streams and the datagrams go on as they were."""


@dataclass(frozen=True)
class Caller:
    """Who has a seat. A new session in it is a new stream of frames."""

    seat: int
    session: str
    name: str
    muted: bool
    stream: int | None = None
    """The number of their speech in datagrams. Modulo `SEATS` it is the seat, and the next holder has another."""
    host: bool | None = None
    silenced: bool | None = None
    """A host has muted them."""


@dataclass(frozen=True)
class Left:
    seat: int


@dataclass(frozen=True)
class Update:
    """A caller's new settings."""

    profile: str
    muted: bool
    auto: bool | None = None
    """The profile is only for the WebSocket. For datagrams, the room chooses."""
    redundancy: Depth | None = None
    """How many earlier packets a datagram repeats. None follows the loss."""


class Action(StrEnum):
    MUTE = "mute"
    UNMUTE = "unmute"
    REMOVE = "remove"
    LOCK = "lock"
    UNLOCK = "unlock"
    RELINK = "relink"


@dataclass(frozen=True)
class Order:
    """From a host. The first three actions name a caller's session."""

    action: Action
    session: str | None = None


@dataclass(frozen=True)
class Standing:
    """A caller's own place in the room. It follows `Joined`, and comes again with each change."""

    host: bool
    locked: bool
    silenced: bool
    name: str
    ticket: str = field(repr=False)
    key: str | None = field(default=None, repr=False)
    """For the invite to share. None leaves the caller's as it was, and an empty one says that it has been replaced."""
    key_s: int = 0
    """How long that has left."""
    rules: bytes | None = field(default=None, repr=False)
    """Sealed, to bring back with the next `Join`."""


@dataclass(frozen=True)
class Ceiling:
    """The highest bit rate that all of a talker's listeners have room for."""

    bitrate: int


Figure: TypeAlias = Annotated[int, msgspec.Meta(ge=0)]


class Report(NamedTuple):
    """What only the client can measure. The frames are counted since its last report."""

    round_trip_ms: Figure
    """Of its last ping."""
    buffer_ms: Figure = 0
    """The longest wait in a jitter buffer."""
    played: Figure = 0
    concealed: Figure = 0
    late: Figure = 0
    lost: Figure = 0
    """Frames that it dropped itself: unsent, or shed from a jitter buffer."""


@dataclass(frozen=True)
class Ping:
    number: int
    report: Report | None = None
    padding: bytes = field(default=b"", repr=False)
    """Ignored. A long ping's round trip tells a narrow link from a distant one."""


@dataclass(frozen=True)
class Move:
    """This server is stopping, or the room is now on another. The client should connect again."""


@dataclass(frozen=True)
class Pong:
    number: int


@dataclass(frozen=True)
class Voice:
    """A packet in a room. `talkspurts.Speech` explains the flags."""

    seat: int
    packet: Packet
    lead: bool = False
    last: bool = False


Control: TypeAlias = (
    Hello
    | Ready
    | End
    | Done
    | Join
    | Joined
    | Caller
    | Left
    | Update
    | Order
    | Standing
    | Ceiling
    | Ping
    | Pong
    | Move
)
Message: TypeAlias = Control | Packet | Voice | Audio
_CONTROLS: dict[str, type[Control]] = {kind.__name__.lower(): kind for kind in get_args(Control)}


def frames_ahead(number: int, expected: int) -> int:
    """How far a frame number lies past the expected one, across the wrap. It is negative for a late frame."""
    return (number - expected + FRAME_NUMBERS // 2) % FRAME_NUMBERS - FRAME_NUMBERS // 2


def wire_bytes(size: int, *, from_client: bool) -> int:
    """A message's size over IPv4, TCP with timestamps and WebSocket, without TLS or acknowledgements."""
    frame = size + (2 if size < 126 else 4 if size < 65536 else 10) + (4 if from_client else 0)
    return frame + ACK_BYTES * -(-frame // 1448)


def payload_bytes(data: bytes) -> int:
    """The bytes of frames or samples in a message."""
    return max(len(data) - HEADER_BYTES - (data[0] >= _VOICE), 0) if data and data[0] < 0x80 else 0


def serialise(message: Message, bitrates: Sequence[int] = ()) -> bytes:
    if isinstance(message, np.ndarray):
        return SAMPLES_HEADER + to_pcm(message).tobytes()
    if isinstance(message, Voice):
        first = _VOICE | _LEAD * message.lead | _LAST * message.last | message.seat
        return bytes([first]) + serialise(message.packet, bitrates)
    if isinstance(message, Packet):
        if message.bitrate not in bitrates:
            raise CodecError(f"the model has no bit rate of {message.bitrate}")
        header = bitrates.index(message.bitrate) * FRAME_NUMBERS + message.first_frame % FRAME_NUMBERS
        return header.to_bytes(HEADER_BYTES, "big") + message.payload
    data: bytes = msgpack.packb({"type": type(message).__name__.lower(), **_fields(message)}, default=_fields)
    return data


def _fields(message: object) -> dict[str, object]:
    return {name: value for name, value in vars(message).items() if value not in (None, b"")}


def parse(data: bytes, bitrates: Sequence[int] = ()) -> Message:
    """The message in `data`. Raises `SessionError` for anything malformed."""
    if len(data) < HEADER_BYTES:
        raise SessionError(Close.BAD_MESSAGE, "a message has at least two bytes")
    if data[0] & 0x80:
        return _parse_control(data)
    if data.startswith(SAMPLES_HEADER):
        if len(data) % 2:
            raise SessionError(Close.BAD_MESSAGE, "the audio ends in half a sample")
        return from_pcm(np.frombuffer(data, "<i2", offset=HEADER_BYTES))
    if data[0] >= _VOICE and len(data) > HEADER_BYTES:
        return Voice(data[0] % SEATS, _parse_packet(data[1:], bitrates), bool(data[0] & _LEAD), bool(data[0] & _LAST))
    return _parse_packet(data, bitrates)


def _parse_packet(data: bytes, bitrates: Sequence[int]) -> Packet:
    rate, number = divmod(int.from_bytes(data[:HEADER_BYTES], "big"), FRAME_NUMBERS)
    if rate >= len(bitrates):
        raise SessionError(Close.BAD_MESSAGE, f"unknown header {data[:HEADER_BYTES].hex()}")
    return Packet(number, bitrates[rate], data[HEADER_BYTES:])


def _parse_control(data: bytes) -> Control:
    try:
        fields = msgpack.unpackb(data)
        kind = _CONTROLS.get(fields["type"])
    except (ValueError, TypeError, KeyError, msgpack.UnpackException) as error:
        raise SessionError(Close.BAD_MESSAGE, "a control message is a msgpack map with a known type") from error
    if kind is None:
        raise UnknownMessageError(Close.BAD_MESSAGE, "a control message is a msgpack map with a known type")
    # Another version may differ in any other field, so the version is judged first.
    if kind in (Hello, Ready, Join, Joined) and fields.get("version") != VERSION:
        raise SessionError(Close.BAD_VERSION, f"the protocol version must be {VERSION}")
    if isinstance(figures := fields.get("report"), list):
        # Figures past the known ones are ignored, as unknown keys are.
        fields["report"] = [min(x, MAX_FIGURE) if type(x) is int else x for x in figures[: len(Report._fields)]]
    try:
        return msgspec.convert(fields, kind, builtin_types=[bytes])
    except msgspec.ValidationError as error:
        raise SessionError(Close.BAD_MESSAGE, str(error)) from error
