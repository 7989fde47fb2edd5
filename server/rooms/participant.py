"""A caller's connection to a room. Nothing here waits for a socket, so no listener can hold a talker back."""

import hashlib
import time
from functools import partial

from contextcodec.server.admission.handshake import Admission
from contextcodec.server.admission.load import Load, busy
from contextcodec.server.monitoring.call_stats import Kind
from contextcodec.server.monitoring.latency import framing_ms
from contextcodec.server.monitoring.monitor import Monitor
from contextcodec.server.rooms.replicas import Replicas
from contextcodec.server.rooms.room import Outbox, Participant, Room
from contextcodec.server.settings import Settings
from contextcodec.server.transport.connection import Carrier, Connection
from contextcodec.streaming.call import invite
from contextcodec.streaming.call.profiles import BY_NAME, Profile
from contextcodec.streaming.call.talkspurts import from_voice
from contextcodec.streaming.codec.packing import Layout
from contextcodec.streaming.errors import printable
from contextcodec.streaming.protocol import (
    MAX_NAME_LENGTH,
    VERSION,
    Caller,
    Close,
    End,
    Join,
    Joined,
    Ping,
    Pong,
    SessionError,
    Update,
    Voice,
)

MESSAGES_A_SECOND, CONTROL_COST = 200, 20
"""A caller's socket is read no faster. A control message counts as many, since it may go to the whole room."""
_ROUTE_SHARE = 0.0003
"""The share of a core that it takes to read one talker, or to pass one on to one listener."""
_KEY_LENGTHS = range(16, 65)
_JOINERS = "\u200c\u200d"  # Invisible, but Persian, Indic scripts and emoji are spelt with them.


class Rooms:
    def __init__(self, settings: Settings, layout: Layout, load: Load, admission: Admission, monitor: Monitor) -> None:
        self._settings, self._layout, self._load = settings, layout, load
        self._admission, self._monitor = admission, monitor
        self.replicas = Replicas(settings, admission.drain.give_up)
        self.open: dict[str, Room] = {}
        self.callers = 0

    async def serve(self, carrier: Carrier, route: str) -> None:
        with self._admission.accept(carrier, Kind.ROOM) as connection:
            join = await self._admission.greeting(connection, Join)
            key, ticket = self._check(connection, join, route)
            # Each caller has an echo room of their own.
            name = f"{invite.ECHO} {join.caller}" if join.room == invite.ECHO else join.room
            room = self.open.get(name) or Room(echo=join.room == invite.ECHO)
            if not room.holder(join.caller):
                if self.callers >= self._settings.max_callers:
                    raise busy("the server has all the callers that it can take")
                if not room.participants and self._load.full:  # Load never keeps the rest of a call's party out.
                    raise busy("the server has no room for another call")
                self._load.expect(_ROUTE_SHARE * (1 + 2 * len(room.participants)))
            caller, outbox = Caller(0, connection.id, _as_text(join.name), join.muted), Outbox(connection.record)
            profile = _profile(join.profile)
            participant = Participant(join.caller, caller, profile, outbox, time.monotonic(), connection.stop)
            room.enter(participant)
            self.open[name] = room
            self.callers += 1
            try:
                self._admission.drain.add(connection, self.replicas.claim(name))
                self._monitor.admit(connection.record)
                carrier.messages_a_second = MESSAGES_A_SECOND
                seat = participant.caller.seat
                connection.post(Joined(VERSION, connection.id, seat, connection.record.id, key, ticket))
                outbox.wake = partial(self._write, connection)  # Only now, since `Joined` must be first.
                pump = partial(self._pump, connection, room, participant)
                await connection.run(pump, self._settings.heartbeat_timeout_s)
            finally:
                room.leave(participant)
                self.callers -= 1
                if not room.participants and self.open.get(name) is room:
                    del self.open[name]

    def _check(self, connection: Connection, join: Join, route: str) -> tuple[str, str]:
        """Returns the caller's key and ticket."""
        if not invite.is_room(join.room) or invite.route(join.room) != route:
            raise SessionError(Close.BAD_HANDSHAKE, "a room is echo or 32 hexadecimal digits, the first 8 in the path")
        connection.record.id, connection.record.room = hashlib.sha256(join.caller.encode()).hexdigest()[:8], route
        credentials = self._admission.auth.check_caller(connection.carrier.headers, join)
        self._admission.limits.rooms.hold(connection, join.room)
        self._admission.check_model(join.model)
        if len(join.name) > MAX_NAME_LENGTH:
            raise SessionError(Close.BAD_HANDSHAKE, f"a name has at most {MAX_NAME_LENGTH} characters")
        if len(join.caller) not in _KEY_LENGTHS:
            raise SessionError(Close.BAD_HANDSHAKE, "caller is a random string of 16 to 64 characters")
        return credentials

    def _pump(self, connection: Connection, room: Room, participant: Participant) -> None:
        self._write(connection, participant.outbox)
        while (message := connection.take()) is not None:
            if isinstance(message, Voice):
                room.speak(participant, from_voice(message, self._layout), time.monotonic())
                continue
            if isinstance(message, End):
                connection.stop()
                return
            connection.carrier.charge(CONTROL_COST - 1)
            if isinstance(message, Ping):
                connection.active_at = participant.pinged = time.monotonic()
                participant.outbox.notify("pong", Pong(message.number))
                self._monitor.report(connection.record, message.report)
                connection.record.framing_ms = framing_ms(participant.profile.frames, self._layout.manifest)
            elif isinstance(message, Update):
                room.update(participant, _profile(message.profile), message.muted)
            else:
                raise SessionError(Close.BAD_MESSAGE, "a room takes voice, ping, update and end messages")

    def _write(self, connection: Connection, outbox: Outbox) -> None:
        while connection.carrier.writable and (message := outbox.take(self._layout)):
            connection.post_bytes(message)


def _profile(name: str) -> Profile:
    if name not in BY_NAME:
        raise SessionError(Close.BAD_MESSAGE, f"the profile must be one of {', '.join(BY_NAME)}")
    return BY_NAME[name]


def _as_text(name: str) -> str:
    return "".join(letter if letter in _JOINERS else printable(letter) for letter in name).strip() or "Guest"
