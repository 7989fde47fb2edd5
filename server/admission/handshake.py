"""What every connection passes through: the handshake's checks, the limits, and a close with a reason in the log."""

import asyncio
import hashlib
import time
from collections.abc import AsyncIterator, Collection
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from fastapi import WebSocket

from contextcodec.server.admission.auth import Auth, key_expiry, make_key
from contextcodec.server.admission.limits import Quota, client_of
from contextcodec.server.admission.load import busy
from contextcodec.server.monitoring.call_stats import CallStats, Kind
from contextcodec.server.monitoring.logs import log_call, logger
from contextcodec.server.monitoring.monitor import Monitor
from contextcodec.server.rooms.replicas import Peers
from contextcodec.server.settings import Settings
from contextcodec.server.transport.connection import Link
from contextcodec.streaming.call import invite
from contextcodec.streaming.codec.bundle import Manifest
from contextcodec.streaming.protocol import Close, Hello, Join, Move, SessionError

MAX_HANDSHAKES = 256
"""Connections that have yet to say hello. They have their own bound, so that they take no session's place."""
MOVE_S = 10
"""A caller whose room is on another replica, and who has not gone there in this time, is closed."""
_NOTICE_S = 1
"""The time for a proxy to see that a draining server is not ready, before its callers come back to the proxy."""
_TICKET_S = 24 * 3600

Greeting = TypeVar("Greeting", Hello, Join)


@dataclass(eq=False)
class Visit:
    link: Link
    record: CallStats
    client: str | None
    session: str
    """This connection's id. A caller's `record.id` outlasts it."""
    held: ExitStack = field(default_factory=ExitStack)
    room_alias: str | None = None
    """Set once a caller has a seat."""
    asked_to_move: bool = False


class Pass(NamedTuple):
    key: str
    ticket: str


class Door:
    def __init__(self, settings: Settings, manifest: Manifest, gate: Auth, monitor: Monitor) -> None:
        self.draining = False
        self.peers = Peers(settings, self._give_up)
        self._settings, self._manifest, self._gate, self._monitor = settings, manifest, gate, monitor
        self._connections = Quota(settings.max_client_connections, "connections")
        self._rooms = Quota(settings.max_client_rooms, "rooms")
        self._visits: set[Visit] = set()
        self._handshakes = 0

    @asynccontextmanager
    async def visit(self, socket: WebSocket, kind: Kind) -> AsyncIterator[Visit]:
        """Whatever ends the block becomes the close code."""
        # Even a refusal is accepted first: a browser cannot read the status of a failed upgrade.
        await socket.accept()
        record = CallStats(kind)
        visit = Visit(Link(socket, self._manifest.bitrates, record), record, client_of(socket), record.id)
        self._visits.add(visit)
        code, reason = Close.DONE, ""
        try:
            with visit.held:
                yield visit
        except SessionError as error:
            code, reason = error.code, str(error)
        except TimeoutError:
            code, reason = Close.TIMEOUT, "the client neither sent nor read in time"
        except Exception:  # noqa: BLE001
            logger.exception("call failed", extra={"fields": {"call": record.id}})
            code, reason = Close.INTERNAL, f"internal error in session {record.id}"
        finally:
            self._visits.remove(visit)
        moved = visit.asked_to_move and code in (Close.DONE, Close.REPLACED, Close.VANISHED)
        outcome = "moved" if moved else code.name.lower()
        admitted = self._monitor.end(record, outcome)
        log_call(record, outcome, reason, admitted=admitted, client=visit.client)
        await visit.link.close(code, reason)

    async def greeting(self, visit: Visit, kind: type[Greeting]) -> Greeting:
        """The client's first message."""
        if not self._gate.accepts_origin(visit.link.socket):
            raise SessionError(Close.FOREIGN_ORIGIN, "pages of this origin may not connect; see --allow-origin")
        visit.held.enter_context(self._connections.hold(visit.client, visit.session))
        if self._handshakes >= MAX_HANDSHAKES:
            raise busy("too many clients are connecting")
        self._handshakes += 1
        try:
            async with asyncio.timeout(self._settings.handshake_timeout_s):
                message = await visit.link.receive()
        except SessionError as error:
            if error.code is Close.BAD_MESSAGE:
                raise SessionError(Close.BAD_HANDSHAKE, f"bad {kind.__name__.lower()}: {error}") from error
            raise
        finally:
            self._handshakes -= 1
        if not isinstance(message, kind):
            raise SessionError(Close.BAD_HANDSHAKE, f"the first message must be {kind.__name__.lower()}")
        if self.draining:
            raise SessionError(Close.RESTART, "the server is shutting down")
        return message

    def check_token(self, visit: Visit, token: str | None) -> None:
        if not self._gate.admits(visit.link.socket, token):
            raise SessionError(
                Close.UNAUTHORISED, "the token is missing or wrong; run `contextcodec token` on the server"
            )

    def check_model(self, model: str | None) -> None:
        if model != self._manifest.id:
            raise SessionError(Close.WRONG_MODEL, f"this server runs model {self._manifest.id}, not {model!r}")

    def check_caller(self, visit: Visit, join: Join) -> Pass:
        """Admit by the token, the link's key or the caller's own ticket."""
        secret, now, holder = self._settings.secret, time.time(), f"{join.room} {join.caller}"
        visit.record.id = hashlib.sha256(join.caller.encode()).hexdigest()[:8]
        visit.record.room = invite.route(join.room)
        key = join.key or ""
        link_ends, ticket_ends = key_expiry(secret, join.room, key), key_expiry(secret, holder, key)
        if link_ends and link_ends > now:
            granted = Pass(key, make_key(secret, holder, link_ends + _TICKET_S))
        elif ticket_ends and ticket_ends > now:
            granted = Pass("", key)  # It is never renewed, or a guest could come back for ever.
        elif self._gate.admits(visit.link.socket, join.token):
            ends = int(now) + self._settings.link_lifetime_s
            granted = Pass(make_key(secret, join.room, ends), make_key(secret, holder, ends + _TICKET_S))
        elif link_ends or ticket_ends:
            raise SessionError(Close.EXPIRED, "this link has expired; ask for a new one")
        else:
            raise SessionError(Close.UNAUTHORISED, "this room needs its whole link, or the server's token")
        visit.held.enter_context(self._rooms.hold(visit.client, join.room))
        return granted

    def seated(self, visit: Visit, room: str) -> None:
        visit.room_alias = self.peers.alias(room)
        self.peers.claim(visit.room_alias)
        self._monitor.admit(visit.record)

    async def drain(self) -> None:
        """Admit nobody, ask callers to move, and wait for every call to end, or for the time to run out."""
        self.draining = True
        started = time.monotonic()
        logger.info("draining", extra={"fields": {"calls": len(self._monitor.calls)}})
        while self._monitor.calls and (waited_s := time.monotonic() - started) < self._settings.drain_timeout_s:
            if waited_s > _NOTICE_S:
                for visit in self._visits:
                    self._ask_to_move(visit)
            await asyncio.sleep(0.1)
        logger.info("drained", extra={"fields": {"calls": len(self._monitor.calls)}})

    def _give_up(self, aliases: Collection[str]) -> None:
        for visit in self._visits:
            if visit.room_alias in aliases and self._ask_to_move(visit):
                error = SessionError(Close.RESTART, "this room is now on another server")
                timer = asyncio.get_running_loop().call_later(MOVE_S, visit.link.stop, error)
                visit.held.callback(timer.cancel)

    def _ask_to_move(self, visit: Visit) -> bool:
        if not visit.room_alias or visit.asked_to_move:
            return False
        visit.asked_to_move = True
        visit.link.post(Move())
        return True
