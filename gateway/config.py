"""The gateway's TOML file. `example.toml` explains each key."""

import ipaddress
import re
import tomllib
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    ValidationInfo,
)

from contextcodec.gateway.addresses import Address
from contextcodec.gateway.signals import NUMBER
from contextcodec.server.admission.auth import MIN_SECRET_LENGTH
from contextcodec.streaming.addresses import is_loopback
from contextcodec.streaming.call.invite import Invite, parse_invite
from contextcodec.streaming.codec.bundle import DEFAULT_MODEL
from contextcodec.streaming.errors import CodecError

EXAMPLE = Path(__file__).with_name("example.toml")
ECHO, SIP_PORT = "echo", 5060
_PLACEHOLDER = "REPLACE"
_WILDCARDS = {"X": "[0-9]", "Z": "[1-9]", "N": "[2-9]", ".": "[0-9*#]+"}
_PATTERN_PART = re.compile(r"\[(?:[0-9](?:-[0-9])?)+\]|[0-9a-zXZN+*#]|\.$")
_MESSAGES = {"extra_forbidden": "there is no such key", "missing": "it is missing"}


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("it must be text, in quotes")
    return value


def _address(value: object) -> Address:
    """The port is 0 if none is given."""
    try:
        parts = urlsplit(f"//{_text(value)}")
        if parts.netloc != value or parts.username is not None:
            raise ValueError
        return Address(str(ipaddress.ip_address(parts.hostname or "")), parts.port or 0)
    except ValueError:
        raise ValueError(f'{value!r} is not an IP address such as "192.0.2.10:5060" or "[2001:db8::1]:5060"') from None


def _with_port(address: Address) -> Address:
    if not address.port:
        raise ValueError(f"it needs a port, as in {address._replace(port=8443)}")
    return address


def _specific(address: Address) -> Address:
    if ipaddress.ip_address(address.host).is_unspecified:
        raise ValueError(f"it must be one machine's address, not {address.host}")
    return address


def _file(value: object, info: ValidationInfo) -> Path:
    path = Path(info.context or ".") / _text(value)
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    return path


def _secret(secret: str) -> str:
    if not re.fullmatch(f"[!-~]{{{MIN_SECRET_LENGTH},}}", secret) or _PLACEHOLDER in secret:
        raise ValueError(f"it needs {MIN_SECRET_LENGTH} or more random ASCII characters: try `openssl rand -hex 16`")
    return secret


def _socket_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme != "wss" and not (parts.scheme == "ws" and is_loopback(parts.hostname)):
        raise ValueError("it must start with wss://")
    if not parts.hostname or parts.port == 0 or parts.query or parts.fragment or parts.username:
        raise ValueError("it must be a host with any port and path, such as wss://gateway.example.com:8443")
    return url


def _invite(value: object) -> Invite:
    try:
        invite = parse_invite(_text(value))
    except CodecError as error:
        raise ValueError(str(error)) from error
    if invite.new:
        raise ValueError("it must be a room's link, with #room=")
    return invite


class Pattern(NamedTuple):
    text: str
    regex: re.Pattern[str]


def _pattern(value: object) -> Pattern:
    text = _text(value).removeprefix("_")
    parts = _PATTERN_PART.findall(text)
    if not parts or "".join(parts) != text or any(low > high for low, high in re.findall("(?=(.)-(.))", text)):
        raise ValueError(f"{value!r} is not a pattern: use digits, X, Z, N, [1-4], and a dot only at the end")
    regex = "".join(part if part[0] == "[" else _WILDCARDS.get(part, re.escape(part)) for part in parts)
    return Pattern(text, re.compile(regex))


_Host = Annotated[Address, PlainValidator(_address), AfterValidator(_specific)]
_Listen = Annotated[Address, PlainValidator(_address), AfterValidator(_with_port)]
_File = Annotated[Path, PlainValidator(_file)]
_Secret = Annotated[str, AfterValidator(_secret), Field(repr=False)]
_Url = Annotated[str, AfterValidator(_socket_url)]
_Number = Annotated[str, Field(pattern=f"^{NUMBER}$")]
_Name = Annotated[str, Field(pattern="^[A-Za-z0-9_-]{1,32}$")]
_Port = Annotated[int, Field(ge=1024, le=65535)]
_Limit = Annotated[int, Field(ge=1, le=1000)]
_Codec = Literal["G722", "PCMU", "PCMA"]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class Sip(_Table):
    listen: Annotated[_Listen, AfterValidator(_specific)]
    first_rtp_port: _Port = 20000
    last_rtp_port: _Port = 23999


class SipPeer(_Table):
    address: _Host
    codecs: Annotated[list[_Codec], Field(min_length=1)] = ["G722", "PCMU", "PCMA"]

    @property
    def destination(self) -> Address:
        return Address(self.address.host, self.address.port or SIP_PORT)


class WebSockets(_Table):
    listen: _Listen
    certificate: _File | None = None
    key: _File | None = None
    datagrams: _Listen | None = None


class Dashboard(_Table):
    listen: _Listen


class Trunk(_Table):
    secret: _Secret
    url: _Url | None = None
    trust: _File | None = None
    packet_ms: Literal[40, 80, 160, 320] | None = None
    max_calls: _Limit = 1000


class Room(_Table):
    invite: Annotated[Invite, PlainValidator(_invite), Field(alias="link")]
    token: str | None = Field(default=None, repr=False)


class AudioSocket(_Table):
    listen: _Listen
    address: _Host
    number: _Number


class Twilio(_Table):
    url: _Url
    auth_token: _Secret


class Route(_Table):
    origins: Annotated[
        list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value), Field(alias="from")
    ]
    number: Annotated[Pattern, PlainValidator(_pattern)]
    to: str


class Config(_Table):
    max_calls: _Limit = 100
    bitrate: int | None = None
    model: str = DEFAULT_MODEL
    sip: Sip | None = None
    websocket: WebSockets | None = None
    dashboard: Dashboard | None = None
    peer: dict[_Name, SipPeer] = {}
    trunk: dict[_Name, Trunk] = {}
    room: dict[_Name, Room] = {}
    audiosocket: dict[_Name, AudioSocket] = {}
    twilio: dict[_Name, Twilio] = {}
    route: Annotated[list[Route], Field(min_length=1)]


def _repeated(values: list[Any]) -> set[Any]:
    return {value for value, count in Counter(values).items() if count > 1}


def _conflicts(config: Config) -> list[tuple[str, str]]:
    """The keys that are wrong in the light of others, each with what is wrong."""
    found, sip, sockets = [], config.sip, config.websocket
    origins = [*config.peer, *config.trunk, *config.audiosocket, *config.twilio]
    destinations = [*config.peer, *config.trunk, *config.room, ECHO]
    for name in sorted(_repeated([*origins, *config.room, ECHO])):
        found.append((name, "the name is taken: each peer, trunk, room, audiosocket and twilio needs its own"))
    for at, route in enumerate(config.route, 1):
        for key, names, known in (("from", route.origins, origins), ("to", [route.to], destinations)):
            choice = ", ".join(known) or "nothing yet"
            found += [
                (f"route[{at}].{key}", f"{name!r} is not one of: {choice}") for name in names if name not in known
            ]
    if sip and sip.last_rtp_port - sip.first_rtp_port < 4 * config.max_calls:
        found.append(("sip.last_rtp_port", "it must be above first_rtp_port by four times max_calls"))
    for name, peer in config.peer.items():
        if not sip:
            found.append((f"peer.{name}", "a peer needs sip.listen"))
        elif peer.address.is_ipv6 != sip.listen.is_ipv6:
            found.append((f"peer.{name}.address", "it must be of the same IP version as sip.listen"))
        if peer.address in _repeated([other.address for other in config.peer.values()]):
            found.append((f"peer.{name}.address", "another peer has it too"))
    for name, trunk in config.trunk.items():
        if trunk.secret in _repeated([other.secret for other in config.trunk.values()]):
            found.append((f"trunk.{name}.secret", "another trunk has it too"))
        if not trunk.url and not sockets:
            found.append((f"trunk.{name}", "it needs a url to connect to, or websocket.listen to be connected to"))
    found += [(f"twilio.{name}", "it needs websocket.listen") for name in config.twilio if not sockets]
    if sockets and (sockets.certificate or sockets.key or not is_loopback(sockets.listen.host)):
        missing = [key for key in ("certificate", "key") if not getattr(sockets, key)]
        found += [(f"websocket.{key}", "it is missing: only on loopback is TLS optional") for key in missing]
    return found


def _key(location: tuple[int | str, ...]) -> str:
    parts = (f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in location if part != "[key]")
    return "".join(parts)[1:]


def parse_config(text: str, folder: Path) -> Config:
    """File names in it are relative to `folder`."""
    try:
        config = Config.model_validate(tomllib.loads(text), context=folder)
        faults = _conflicts(config)
    except tomllib.TOMLDecodeError as error:
        raise CodecError(f"it is not TOML: {error}") from error
    except ValidationError as error:
        faults = [
            (_key(fault["loc"]), _MESSAGES.get(fault["type"], fault["msg"].removeprefix("Value error, ")))
            for fault in error.errors()
        ]
    if faults:
        raise CodecError("; ".join(f"{key}: {fault}" for key, fault in faults))
    return config


def load_config(path: Path) -> Config:
    try:
        return parse_config(path.read_text("utf-8-sig"), path.parent)
    except UnicodeDecodeError as error:
        raise CodecError(f"{path}: it is not text in UTF-8") from error
    except CodecError as error:
        raise CodecError(f"{path}: {error}") from error
