"""An invite: `https://HOST/#room=ID&key=KEY`. Whoever has it may enter, so no request's address has it."""

import re
import secrets
from dataclasses import dataclass, field, replace
from urllib.parse import parse_qs, urlencode, urlsplit

from contextcodec.streaming.errors import CodecError

ECHO = "echo"
_ROOM = re.compile(f"[0-9a-f]{{32}}|{ECHO}")
_PIN = re.compile("[0-9a-f]{32}")
_ROUTE_LENGTH = 8
_SECURE = {"http": False, "ws": False, "https": True, "wss": True}


def is_room(room: str) -> bool:
    return bool(_ROOM.fullmatch(room))


def route(room: str) -> str:
    """The part of an id that a proxy sees: enough to send a room's callers to one server, too little to enter."""
    return room[:_ROUTE_LENGTH]


@dataclass(frozen=True)
class Invite:
    secure: bool
    server: str
    """The host, with any port and any path below which the server is mounted."""
    room: str = field(repr=False)
    new: bool = False
    """The address named no room, so this one was made up."""
    token: str | None = field(default=None, repr=False)
    key: str | None = field(default=None, repr=False)
    """The server's signature, which admits to this room."""
    pin: str | None = None
    """Names the server's TLS key, for a certificate that no authority of the client's has signed."""
    invited_to: str | None = field(default=None, repr=False)
    """For an echo test, the room that the key is to."""

    @property
    def echo(self) -> "Invite":
        """To the echo test on the same server, which a guest's key also opens."""
        return replace(self, room=ECHO, invited_to=None if self.new or self.room == ECHO else self.room)

    @property
    def page(self) -> str:
        """The link to share. It never holds the token."""
        fields = {name: value for name, value in (("room", self.room), ("key", self.key), ("pin", self.pin)) if value}
        return f"{'https' if self.secure else 'http'}://{self.server}/#{urlencode(fields)}"

    @property
    def socket(self) -> str:
        return self.endpoint(f"rooms/{route(self.room)}")

    def endpoint(self, path: str) -> str:
        """For `open_channel`, which takes the pin from it."""
        return f"{'wss' if self.secure else 'ws'}://{self.server}/v1/{path}{f'#pin={self.pin}' if self.pin else ''}"


def parse_invite(text: str) -> Invite:
    """A room's link, or a server's address, which gets a new room."""
    try:
        parts = urlsplit(text.strip())
        usable = parts.scheme in _SECURE and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise CodecError(
            "give a room's link or a server's address, such as http://127.0.0.1:8000 or ws://127.0.0.1:8000"
        )
    fields = {name: values[0] for name, values in parse_qs(parts.fragment, keep_blank_values=True).items()}
    room = fields.get("room", secrets.token_hex(16))
    if not is_room(room) or (parts.fragment and not fields.keys() & {"room", "token", "pin"}):
        raise CodecError("the link is damaged: it should have #room= and 32 letters and digits")
    secure, pin = _SECURE[parts.scheme], fields.get("pin")
    if pin is not None and not _PIN.fullmatch(pin):
        raise CodecError("the link is damaged: it should have pin= and 32 letters and digits")
    if pin and not secure:
        raise CodecError("the link has a pin, so it should start with https://")
    server = parts.netloc + parts.path.rstrip("/")
    return Invite(secure, server, room, "room" not in fields, fields.get("token"), fields.get("key"), pin)
