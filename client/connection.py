"""A caller's connection to a room: heartbeats, the choice of profile, and joining again after a drop."""

import asyncio
import itertools
import random
import secrets
import time
from collections.abc import Callable
from typing import NoReturn, TypeAlias

from contextcodec.client.channel import Channel, open_channel
from contextcodec.client.session import together
from contextcodec.streaming.bundle import Manifest
from contextcodec.streaming.links import RoomLink
from contextcodec.streaming.packing import Layout
from contextcodec.streaming.profiles import Profile, ProfileChooser
from contextcodec.streaming.protocol import (
    SEATS,
    VERSION,
    Caller,
    Close,
    End,
    Join,
    Joined,
    Left,
    Ping,
    Pong,
    SessionError,
    Update,
    Voice,
)
from contextcodec.streaming.talkspurts import Speech, from_voice, to_voice

PING_S, OVERDUE_S, SILENT_S = 2.0, 4.0, 10.0
_OPEN_TIMEOUT_S = 20
"""TCP, TLS and the upgrade take three round trips, and a certificate chain takes 4 s at 9.6 kbit/s."""
_EAGER_S, _EAGER_RETRY_S, _RETRY_S = 30, 0.5, 4
_MAX_WAITING_PACKETS = 64
_PASSING = {Close.VANISHED, Close.INTERNAL, Close.RESTART, Close.BUSY, Close.TIMEOUT, Close.ROOM_CLOSED}

Event: TypeAlias = Joined | Caller | Left | tuple[int, Speech] | SessionError
"""What the room said, a seat's speech, or a failure after which the connection will try again."""


class Connection:
    def __init__(self, link: RoomLink, manifest: Manifest, name: str, on_event: Callable[[Event], None]) -> None:
        self.round_trip_ms = 0.0
        self.frames_skipped = 0
        """Frames that were not sent, since the link was down or far behind."""
        self._link, self._manifest, self._name, self._on_event = link, manifest, name, on_event
        self._layout, self._chooser, self._key = Layout(manifest), ProfileChooser(), secrets.token_hex(8)
        self._fixed: Profile | None = None
        self._channel: Channel | None = None
        self._packets: list[Speech] = []
        self._wake, self._answered = asyncio.Event(), asyncio.Event()
        self._pinged: tuple[int, float] | None = None  # The ping that awaits its answer, and when it left.
        self._past_sent = self._past_received = 0
        self._muted = self._busy = self._ending = self._has_joined = False

    @property
    def joined(self) -> bool:
        return self._channel is not None

    @property
    def profile(self) -> Profile:
        return self._fixed or self._chooser.profile

    @property
    def wire_bytes(self) -> tuple[int, int]:
        """Sent and received over the whole call."""
        sent, received = (self._channel.bytes_sent, self._channel.bytes_received) if self._channel else (0, 0)
        return self._past_sent + sent, self._past_received + received

    def configure(self, profile: Profile | None, muted: bool) -> None:
        """With no profile, the connection chooses."""
        self._fixed, self._muted = profile, muted
        self._wake.set()

    def send(self, speech: Speech) -> None:
        """Never waits. Speech that could only arrive stale is skipped."""
        behind = self._pinged and time.monotonic() - self._pinged[1] > OVERDUE_S
        if not self.joined or behind or len(self._packets) >= _MAX_WAITING_PACKETS:
            self.frames_skipped += len(speech.frames)
        else:
            self._packets.append(speech)
            self._wake.set()

    def end(self) -> None:
        """Make `run` return once the room has everything that was sent."""
        self._ending = True
        self._wake.set()

    async def run(self) -> None:
        """Stay in the room until `end`. A refusal raises, and so does a server that was never reached."""
        lost_at = time.monotonic()
        while not self._ending:
            try:
                async with open_channel(self._link.socket, _OPEN_TIMEOUT_S) as channel:
                    settings = await self._join(channel)
                    try:
                        await together(self._read(channel), self._write(channel, settings), self._beat(channel))
                    finally:
                        lost_at = time.monotonic()
                        self._past_sent, self._past_received = self.wire_bytes
                        self._channel = None
            except SessionError as error:
                if self._ending:
                    return
                # A guest may be early. Nobody else will open a room that was made up here.
                early = error.code is Close.ROOM_CLOSED and not self._link.new
                if error.code not in _PASSING or not (self._has_joined or early):
                    raise
                self._on_event(error)
            # At random, so that a restarted server does not meet all its callers at once.
            pause = _EAGER_RETRY_S if time.monotonic() - lost_at < _EAGER_S else _RETRY_S
            await asyncio.sleep(pause * random.uniform(0.5, 1.5))

    async def _join(self, channel: Channel) -> Update:
        link, settings = self._link, Update(self.profile.name, self._muted)
        await channel.send(
            Join(
                VERSION,
                self._manifest.id,
                link.room,
                self._key,
                self._name,
                settings.profile,
                settings.muted,
                link.token,
            )
        )
        joined = await channel.receive()
        if not isinstance(joined, Joined):
            raise SessionError(Close.BAD_HANDSHAKE, "the server did not answer with joined")
        channel.bitrates, channel.timeout_s = self._manifest.bitrates, SILENT_S
        self.frames_skipped += sum(len(speech.frames) for speech in self._packets)
        self._channel, self._packets, self._pinged, self._has_joined = channel, [], None, True
        self._on_event(joined)
        return settings

    async def _read(self, channel: Channel) -> NoReturn:
        while True:
            message = await channel.receive()
            if isinstance(message, Voice):
                self._busy = True
                self._on_event((message.seat, from_voice(message, self._layout)))
            elif isinstance(message, Caller | Left) and 0 <= message.seat < SEATS:
                self._on_event(message)
            elif not isinstance(message, Pong):
                raise SessionError(Close.BAD_MESSAGE, f"the room sent an unexpected {type(message).__name__}")
            elif self._pinged and message.number == self._pinged[0]:
                self.round_trip_ms = 1000 * (time.monotonic() - self._pinged[1])
                self._chooser.observe(self.round_trip_ms, self._busy)
                self._pinged, self._busy = None, False
                self._answered.set()
                self._wake.set()

    async def _write(self, channel: Channel, told: Update) -> None:
        while self._packets or not self._ending:
            if (settings := Update(self.profile.name, self._muted)) != told:
                await channel.send(told := settings)
            elif self._packets:
                self._busy = True
                await channel.send(to_voice(self._packets.pop(0), 0, self._layout))
            else:
                self._wake.clear()
                await self._wake.wait()
        await channel.send(End())

    async def _beat(self, channel: Channel) -> None:
        for number in itertools.cycle(range(128)):  # Up to 127, msgpack needs one byte.
            self._answered.clear()
            sent = time.monotonic()
            self._pinged = number, sent
            await channel.send(Ping(number))
            await self._answered.wait()
            await asyncio.sleep(sent + PING_S - time.monotonic())
