"""A caller's connection to a room. Nothing here waits for a socket, so no listener can hold a talker back."""

import time

from fastapi import WebSocket

from contextcodec.server.admission.handshake import Door, Pass, Visit
from contextcodec.server.admission.load import Load, busy
from contextcodec.server.monitoring.call_stats import Kind
from contextcodec.server.monitoring.latency import framing_ms
from contextcodec.server.monitoring.monitor import Monitor
from contextcodec.server.rooms.room import Member, Outbox, Room
from contextcodec.server.settings import Settings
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
    Message,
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


class Calls:
    def __init__(self, settings: Settings, layout: Layout, load: Load, door: Door, monitor: Monitor) -> None:
        self._settings, self._layout, self._door, self._monitor = settings, layout, door, monitor
        self._load = load
        self.rooms: dict[str, Room] = {}
        self.callers = 0
        monitor.room_count = lambda: len(self.rooms)

    async def serve(self, socket: WebSocket, route: str) -> None:
        async with self._door.visit(socket, Kind.ROOM) as visit:
            join = await self._door.greeting(visit, Join)
            granted = self._check(visit, join, route)
            # Each caller has an echo room of their own.
            name = f"{invite.ECHO} {join.caller}" if join.room == invite.ECHO else join.room
            room = self.rooms.get(name) or Room(echo=join.room == invite.ECHO)
            if not room.holder(join.caller):
                if self.callers >= self._settings.max_callers:
                    raise busy("the server has all the callers that it can take")
                if not room.members and self._load.full:  # Load never keeps the rest of a call's party out.
                    raise busy("the server has no room for another call")
                self._load.expect(_ROUTE_SHARE * (1 + 2 * len(room.members)))
            line = _Line(visit, room, join, self._layout, self._monitor)
            room.enter(line.member)
            self.rooms[name] = room
            self.callers += 1
            try:
                self._door.seated(visit, name)
                await line.run(granted, self._settings.heartbeat_timeout_s)
            finally:
                room.leave(line.member)
                del line.member  # The two hold each other.
                self.callers -= 1
                if not room.members and self.rooms.get(name) is room:
                    del self.rooms[name]

    def _check(self, visit: Visit, join: Join, route: str) -> Pass:
        if not invite.is_room(join.room) or invite.route(join.room) != route:
            raise SessionError(Close.BAD_HANDSHAKE, "a room is echo or 32 hexadecimal digits, the first 8 in the path")
        granted = self._door.check_caller(visit, join)
        self._door.check_model(join.model)
        if len(join.name) > MAX_NAME_LENGTH:
            raise SessionError(Close.BAD_HANDSHAKE, f"a name has at most {MAX_NAME_LENGTH} characters")
        if len(join.caller) not in _KEY_LENGTHS:
            raise SessionError(Close.BAD_HANDSHAKE, "caller is a random string of 16 to 64 characters")
        return granted


class _Line:
    """A seated caller's messages, in and out."""

    def __init__(self, visit: Visit, room: Room, join: Join, layout: Layout, monitor: Monitor) -> None:
        self._link = link = visit.link
        self._room, self._layout, self._monitor = room, layout, monitor
        self._joined = False
        caller = Caller(0, visit.session, _as_text(join.name), join.muted)
        outbox = Outbox(self._write, link.record)
        self.member = Member(join.caller, caller, _profile(join.profile), outbox, time.monotonic(), link.stop)

    async def run(self, granted: Pass, patience_s: float) -> None:
        self._link.wire.messages_a_second = MESSAGES_A_SECOND
        caller = self.member.caller
        self._link.post(Joined(VERSION, caller.session, caller.seat, self._link.record.id, *granted))
        self._joined = True
        await self._link.run(self._pump, patience_s)

    def _pump(self) -> None:
        link, member = self._link, self.member
        self._write()
        while (message := link.take()) is not None:
            if isinstance(message, Voice):
                self._room.speak(member, from_voice(message, self._layout), time.monotonic())
            elif isinstance(message, End):
                link.stop()
                return
            else:
                link.wire.charge(CONTROL_COST - 1)
                self._control(message)

    def _control(self, message: Message) -> None:
        member = self.member
        if isinstance(message, Ping):
            self._link.active_at = member.pinged = time.monotonic()
            member.outbox.notify("pong", Pong(message.number))
            self._monitor.report(self._link.record, message.report)
            self._link.record.framing_ms = framing_ms(member.profile.frames, self._layout.manifest)
        elif isinstance(message, Update):
            self._room.update(member, _profile(message.profile), message.muted)
        else:
            raise SessionError(Close.BAD_MESSAGE, "a room takes voice, ping, update and end messages")

    def _write(self) -> None:
        while self._joined and self._link.writable and (message := self.member.outbox.take(self._layout)):
            self._link.post_bytes(message)


def _profile(name: str) -> Profile:
    if name not in BY_NAME:
        raise SessionError(Close.BAD_MESSAGE, f"the profile must be one of {', '.join(BY_NAME)}")
    return BY_NAME[name]


def _as_text(name: str) -> str:
    return "".join(letter if letter in _JOINERS else printable(letter) for letter in name).strip() or "Guest"
