"""A leg into a room on a server. It joins as any caller does."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Any

from contextcodec.client.room import Connection, Event
from contextcodec.gateway import config, signals
from contextcodec.gateway.legs import OUTAGE_S, Leg
from contextcodec.gateway.signals import Answer, Ceiling, Dial, Ringing, Signal, Vacate
from contextcodec.streaming.call.seats import Seats
from contextcodec.streaming.call.talkspurts import Speech
from contextcodec.streaming.codec.bundle import Manifest
from contextcodec.streaming.protocol import MAX_NAME_LENGTH, Joined, SessionError, Standing

logger = logging.getLogger("contextcodec.gateway")

_LEAVE_S = 3
"""How long the room has to take a goodbye."""


class RoomLeg(Leg):
    _connection: Connection

    def __init__(
        self,
        room: config.Room,
        manifest: Manifest,
        bitrate: int | None,
        spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]],
    ) -> None:
        self._invite = replace(room.invite, token=room.token or room.invite.token)
        self._manifest, self._fixed_bitrate, self._spawn = manifest, bitrate, spawn
        self._seats = Seats(self)
        self._task: asyncio.Task[None] | None = None
        self._giving_up: asyncio.TimerHandle | None = None
        self._ceiling = max(manifest.bitrates)

    @property
    def packet_frames(self) -> int:
        return self._connection.profile.frames if self._task else 1

    @property
    def interrupted(self) -> bool:
        return bool(self._task) and not self._connection.joined

    def take(self, signal: Signal) -> None:
        if isinstance(signal, Dial):
            name = (signal.name or signal.caller or "Phone")[:MAX_NAME_LENGTH]
            self._connection = Connection(self._invite, self._manifest, name, self._on_event, mixer=None)
            self._connection.fixed_bitrate = self._fixed_bitrate
            self._task = self._spawn(self._run())
            self.tell(Ringing())

    def hear(self, seat: int, speech: Speech) -> None:
        self._connection.send(speech)
        if (ceiling := self._connection.plan.bitrate) != self._ceiling:
            self._ceiling = ceiling
            self.tell(Ceiling(ceiling))

    def push(self, seat: int, speech: Speech) -> None:
        self.say(seat, speech)

    def vacate(self, seat: int) -> None:
        self.tell(Vacate(seat))

    def release(self) -> None:
        if self._task:
            self._connection.end()
            asyncio.get_running_loop().call_later(_LEAVE_S, self._task.cancel)

    async def _run(self) -> None:
        try:
            await self._connection.run()
        except SessionError as error:
            logger.warning("cannot enter a room on %s: %s", self._invite.server, error)
        finally:
            self.tell(signals.ROOM_DOWN)

    def _on_event(self, event: Event) -> None:
        if isinstance(event, Standing):
            return
        if not isinstance(event, SessionError):
            self._seats.receive(event)
        elif not self._giving_up:
            self._giving_up = asyncio.get_running_loop().call_later(OUTAGE_S, self.tell, signals.ROOM_DOWN)
        if isinstance(event, Joined):
            if self._giving_up:
                self._giving_up.cancel()
                self._giving_up = None
            if self.call and not self.call.answered:
                self.tell(Answer())
