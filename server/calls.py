"""A caller's connection to a room. Reading and writing are separate tasks, so no listener can hold a talker back."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import WebSocket

from contextcodec.server.door import Door
from contextcodec.server.link import Link
from contextcodec.server.metrics import Metrics
from contextcodec.server.room import Member, Outbox, Room
from contextcodec.server.settings import Settings
from contextcodec.streaming import links
from contextcodec.streaming.errors import printable
from contextcodec.streaming.packing import Layout
from contextcodec.streaming.profiles import BY_NAME, Profile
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
from contextcodec.streaming.talkspurts import from_voice

_KEY_LENGTHS = range(16, 65)
_JOINERS = "\u200c\u200d"  # Invisible, but Persian, Indic scripts and emoji are spelt with them.


class Calls:
    def __init__(self, settings: Settings, layout: Layout, door: Door, metrics: Metrics) -> None:
        self._settings, self._layout, self._door, self._metrics = settings, layout, door, metrics
        self._rooms: dict[str, Room] = {}
        self._callers = 0
        metrics.rooms.set_function(lambda: len(self._rooms))
        metrics.callers.set_function(lambda: self._callers)

    async def serve(self, socket: WebSocket, route: str) -> None:
        async with self._door.visit(socket, "room") as (link, session):
            join = await self._door.greeting(link, Join)
            self._check(link, join, route)
            # Each caller has an echo room of their own.
            name = f"{links.ECHO} {join.caller}" if join.room == links.ECHO else join.room
            room = self._rooms.get(name) or Room(self._metrics, echo=join.room == links.ECHO)
            if self._callers >= self._settings.max_callers and not room.holder(join.caller):
                raise SessionError(Close.BUSY, "the server has all the callers that it can take; try again later")
            waiting, ended = asyncio.Event(), asyncio.get_running_loop().create_future()

            def end(error: BaseException | None) -> None:
                if not ended.done():
                    ended.set_result(error)

            caller = Caller(0, session, _as_text(join.name), join.muted)
            outbox = Outbox(waiting.set, self._metrics)
            member = Member(join.caller, caller, _profile(join.profile), outbox, time.monotonic(), end)
            room.enter(member)
            self._rooms[name] = room
            self._callers += 1
            tasks = [_start(self._write(link, member, waiting), end), _start(self._read(link, room, member), end)]
            try:
                if error := await ended:
                    raise error
            finally:
                for task in tasks:
                    task.cancel()
                room.leave(member)
                self._callers -= 1
                if not room.members and self._rooms.get(name) is room:
                    del self._rooms[name]

    def _check(self, link: Link, join: Join, route: str) -> None:
        if not links.is_room(join.room) or links.route(join.room) != route:
            raise SessionError(Close.BAD_HANDSHAKE, "a room is echo or 32 hexadecimal digits, the first 8 in the path")
        # The token opens a room. While it is open, its id is enough, so a link never has to carry the token.
        if join.room not in self._rooms:
            if join.room != links.ECHO and not join.token and not self._door.admits(link, None):
                raise SessionError(Close.ROOM_CLOSED, "nobody is in this room, and only the server's token opens one")
            self._door.check_token(link, join.token)
        self._door.check_model(join.model)
        if len(join.name) > MAX_NAME_LENGTH:
            raise SessionError(Close.BAD_HANDSHAKE, f"a name has at most {MAX_NAME_LENGTH} characters")
        if len(join.caller) not in _KEY_LENGTHS:
            raise SessionError(Close.BAD_HANDSHAKE, "caller is a random string of 16 to 64 characters")

    async def _read(self, link: Link, room: Room, member: Member) -> None:
        clock, patience_s = asyncio.get_running_loop().time, self._settings.heartbeat_timeout_s
        async with asyncio.timeout(patience_s) as heartbeat:
            while not isinstance(message := await link.receive(), End):
                if isinstance(message, Voice):
                    room.speak(member, from_voice(message, self._layout), time.monotonic())
                elif isinstance(message, Ping):
                    member.pinged = time.monotonic()
                    member.outbox.notify("pong", Pong(message.number))
                    heartbeat.reschedule(clock() + patience_s)
                elif isinstance(message, Update):
                    room.update(member, _profile(message.profile), message.muted)
                else:
                    raise SessionError(Close.BAD_MESSAGE, "a room takes voice, ping, update and end messages")

    async def _write(self, link: Link, member: Member, waiting: asyncio.Event) -> None:
        await link.send(Joined(VERSION, member.caller.session, member.caller.seat))
        while True:
            waiting.clear()
            while message := member.outbox.take(self._layout):
                await link.send(message)
            await waiting.wait()


def _start(job: Coroutine[Any, Any, None], end: Callable[[BaseException | None], None]) -> asyncio.Task[None]:
    task = asyncio.create_task(job)
    task.add_done_callback(lambda _: end(None if task.cancelled() else task.exception()))
    return task


def _profile(name: str) -> Profile:
    if name not in BY_NAME:
        raise SessionError(Close.BAD_MESSAGE, f"the profile must be one of {', '.join(BY_NAME)}")
    return BY_NAME[name]


def _as_text(name: str) -> str:
    return "".join(letter if letter in _JOINERS else printable(letter) for letter in name).strip() or "Guest"
