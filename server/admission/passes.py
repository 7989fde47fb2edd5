"""What admits a caller to a room: the token, the invite's key, or the caller's own ticket."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from contextcodec.server.admission.auth import Auth, key_expiry, make_key
from contextcodec.server.settings import Settings
from contextcodec.streaming.call.invite import ECHO
from contextcodec.streaming.protocol import Close, Join, SessionError

TICKET_S = 600
"""A ticket outlasts its invite only by this much from its last renewal: enough for an outage, not for a later call."""
_FRESH_S = 24 * 3600
"""A host's key is renewed with this much left, or half its life, so that a link that they copy is worth sending."""


@dataclass(frozen=True)
class Pass:
    has_token: bool
    host: bool
    generation: int
    """Of the invite that the key and the ticket come from."""
    key: str | None = field(default=None, repr=False)
    """For the invite to share. It is None for a guest who came with a ticket, and empty once it has been replaced."""
    key_ends: int = 0
    ticket: str = field(default="", repr=False)
    ticket_ends: int = 0


class Passes:
    def __init__(self, settings: Settings, auth: Auth) -> None:
        self._secret, self._lifetime_s, self._auth = settings.secret, settings.link_lifetime_s, auth

    def check(self, headers: Mapping[str, str], join: Join) -> Pass:
        """What the caller has shown. A guest's echo test goes by the invite to their room."""
        now, key, has_token = time.time(), join.key or "", self._auth.admits(headers, join.token)
        room = join.invite or ECHO if join.room == ECHO else join.room
        generation, invite_ends = read_pass_key(self._secret, room, key)
        held = Pass(has_token, has_token and bool(join.host), generation)
        if invite_ends > now:
            return replace(held, key=key, key_ends=invite_ends)
        generation, ticket_ends = read_pass_key(self._secret, f"{join.room} {join.caller}", key)
        if ticket_ends > now:
            return replace(held, generation=generation, ticket=key, ticket_ends=ticket_ends)
        if has_token:
            return replace(held, generation=0)
        if invite_ends or ticket_ends:
            raise SessionError(Close.EXPIRED, "this link has expired; ask for a new one")
        if key:
            raise SessionError(Close.UNAUTHORISED, "this link is damaged, or is another server's; copy it again, whole")
        if join.token:
            raise SessionError(Close.UNAUTHORISED, "the token is wrong; run `contextcodec token` on the server")
        raise SessionError(Close.UNAUTHORISED, "this room needs its whole link, or the server's token")

    def renew(self, held: Pass, room: str, caller: str, generation: int) -> Pass:
        """For a caller who is in the room, whose invite is now of this generation."""
        now = int(time.time())
        if held.generation < generation:
            held = replace(held, generation=generation, key="", key_ends=0, ticket="", ticket_ends=0)
        stale = held.key_ends - now <= min(_FRESH_S, self._lifetime_s // 2)
        if (held.host and stale) or (held.has_token and not held.key and not held.ticket):
            ends = now + self._lifetime_s
            held = replace(held, key=make_pass_key(self._secret, room, held.generation, ends), key_ends=ends)
        if held.ticket_ends - now <= TICKET_S // 2:
            ends = max(held.key_ends, now + TICKET_S)
            held = replace(
                held, ticket=make_pass_key(self._secret, f"{room} {caller}", held.generation, ends), ticket_ends=ends
            )
        return held


def make_pass_key(secret: str, subject: str, generation: int, ends: int) -> str:
    """As `make_key`, for a room whose invite may have been replaced."""
    if not generation:
        return make_key(secret, subject, ends)
    return f"{make_key(secret, f'{generation}/{subject}', ends)}-{generation}"


def read_pass_key(secret: str, subject: str, key: str) -> tuple[int, int]:
    """A key's generation and when it ends, or zeros if it was not made for this subject."""
    generation = "0"
    if key.count("-") == 2:
        key, _, generation = key.rpartition("-")
        subject = f"{generation}/{subject}"
    ends = key_expiry(secret, subject, key)
    return (int(generation), ends) if ends else (0, 0)
