"""A caller's connection to a room: heartbeats, the choice of profile, moving, and joining again after a drop."""

import asyncio
import itertools
import math
import random
import secrets
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NoReturn, TypeAlias

from contextcodec.client.channel import Channel, open_channel
from contextcodec.client.session import together
from contextcodec.streaming.call.invite import Invite
from contextcodec.streaming.call.mixer import Mixer
from contextcodec.streaming.call.profiles import Profile, ProfileChooser
from contextcodec.streaming.call.rejoin import rejoin_wait_s
from contextcodec.streaming.call.talkspurts import Speech, from_voice, to_voice
from contextcodec.streaming.codec.bundle import Manifest
from contextcodec.streaming.codec.packing import Layout
from contextcodec.streaming.limits import SEATS
from contextcodec.streaming.protocol import (
    VERSION,
    Caller,
    Close,
    End,
    Join,
    Joined,
    Left,
    Move,
    Ping,
    Pong,
    Report,
    SessionError,
    Update,
    Voice,
)

PING_S, OVERDUE_S, SILENT_S = 2.0, 4.0, 10.0
_OPEN_TIMEOUT_S = 20
"""TCP, TLS and the upgrade take three round trips, and a certificate chain takes 4 s at 9.6 kbit/s."""
_MAX_WAITING_PACKETS = 64

Event: TypeAlias = Joined | Caller | Left | tuple[int, Speech] | SessionError
"""What the room said, a seat's speech, or a failure after which the connection will try again.

`Joined` voids what was known of the seats. After a move, no failure comes before it."""


@dataclass
class _Socket:
    """One socket. During a move there are two."""

    channel: Channel
    moved: asyncio.Future[None]
    """Done once the room has asked for a move."""
    wake: asyncio.Event = field(default_factory=asyncio.Event)
    answered: asyncio.Event = field(default_factory=asyncio.Event)
    pinged: tuple[int, float] | None = None
    """The ping that awaits its answer, and when it left."""


class Connection:
    def __init__(
        self, invite: Invite, manifest: Manifest, name: str, on_event: Callable[[Event], None], mixer: Mixer | None
    ) -> None:
        """The figures of the mixer that plays the room's speech, if there is one, go to the server with each ping."""
        self.frames_skipped = 0
        """Frames that were not sent, since the link was down or far behind."""
        self._invite, self._manifest, self._name = invite, manifest, name
        self._on_event, self._mixer = on_event, mixer
        self._layout, self._chooser = Layout(manifest), ProfileChooser()
        self._caller, self._key = secrets.token_hex(8), invite.key
        self._fixed: Profile | None = None
        self._socket: _Socket | None = None
        self._packets: list[Speech] = []
        self._reported: Counter[str] = Counter()
        self._past_sent = self._past_received = 0
        self._lost_at = 0.0
        self._muted = self._busy = self._ending = self._has_joined = False

    @property
    def joined(self) -> bool:
        return self._socket is not None

    @property
    def profile(self) -> Profile:
        return self._fixed or self._chooser.profile

    @property
    def round_trip_ms(self) -> float:
        return self._chooser.round_trip_ms

    @property
    def wire_bytes(self) -> tuple[int, int]:
        """Sent and received over the whole call."""
        channel = self._socket.channel if self._socket else None
        sent, received = (channel.bytes_sent, channel.bytes_received) if channel else (0, 0)
        return self._past_sent + sent, self._past_received + received

    def configure(self, profile: Profile | None, muted: bool) -> None:
        """With no profile, the connection chooses."""
        self._fixed, self._muted = profile, muted
        self._wake()

    def send(self, speech: Speech) -> None:
        """Never waits. Speech that could only arrive stale is skipped."""
        behind = self._socket and self._socket.pinged and time.monotonic() - self._socket.pinged[1] > OVERDUE_S
        if not self.joined or behind or len(self._packets) >= _MAX_WAITING_PACKETS:
            self.frames_skipped += len(speech.frames)
        else:
            self._packets.append(speech)
            self._wake()

    def end(self) -> None:
        """Make `run` return once the room has everything that was sent."""
        self._ending = True
        self._wake()

    async def run(self) -> None:
        """Stay in the room until `end`. A refusal raises, and so does a server that was never reached."""
        attempts: list[asyncio.Task[SessionError]] = []
        try:
            while not self._ending:
                moved: asyncio.Future[None] = asyncio.get_running_loop().create_future()
                attempt = asyncio.create_task(self._attempt(moved))
                attempts = [*(earlier for earlier in attempts if not earlier.done()), attempt]
                await asyncio.wait((attempt, moved), return_when=asyncio.FIRST_COMPLETED)
                # After a request to move, the old attempt goes on until a new one has joined, however it ends.
                if not moved.done():
                    await self._recover(attempt.result())
            await asyncio.gather(*attempts)
        finally:
            for attempt in attempts:
                attempt.cancel()
            await asyncio.gather(*attempts, return_exceptions=True)

    async def _recover(self, error: SessionError) -> None:
        if self._ending:
            return
        # While a move fails, the old socket carries the call, and no refusal ends it.
        code, down_s = (Close.RESTART, 0.0) if self.joined else (error.code, time.monotonic() - self._lost_at)
        if (wait_s := rejoin_wait_s(code, down_s, random.random())) is None or not self._has_joined:
            raise error
        if not self.joined:
            self._on_event(error)
        await asyncio.sleep(wait_s)

    async def _attempt(self, moved: asyncio.Future[None]) -> SessionError:
        """The life of one socket. Returns what ended it."""
        try:
            async with open_channel(self._invite.socket, _OPEN_TIMEOUT_S) as channel:
                socket, settings = _Socket(channel, moved), Update(self.profile.name, self._muted)
                joined = await self._join(channel, settings)
                self._use(socket)
                try:
                    self._on_event(joined)
                    await together(self._read(socket), self._write(socket, settings), self._beat(socket))
                finally:
                    if self._socket is socket:
                        self._use(None)
        except SessionError as error:
            return error
        raise AssertionError("reading ends only in an error")

    def _use(self, socket: _Socket | None) -> None:
        self._wake()  # An old socket that is still open now says goodbye.
        self._past_sent, self._past_received = self.wire_bytes
        self._socket = socket
        if socket is None:
            self.frames_skipped += sum(len(speech.frames) for speech in self._packets)
            self._packets, self._lost_at = [], time.monotonic()

    def _wake(self) -> None:
        if self._socket:
            self._socket.wake.set()

    async def _join(self, channel: Channel, settings: Update) -> Joined:
        who = self._invite.room, self._caller, self._name
        token = self._invite.token or channel.local_token()
        await channel.send(Join(VERSION, self._manifest.id, *who, settings.profile, settings.muted, token, self._key))
        joined = await channel.receive()
        if not isinstance(joined, Joined):
            raise SessionError(Close.BAD_HANDSHAKE, "the server did not answer with joined")
        channel.bitrates, channel.timeout_s = self._manifest.bitrates, SILENT_S
        self._key, self._has_joined = joined.ticket or self._key, True
        return joined

    async def _read(self, socket: _Socket) -> NoReturn:
        while True:
            message = await socket.channel.receive()
            if self._socket is not socket:
                continue  # Its seats are those of the room that was left.
            if isinstance(message, Voice):
                self._busy = True
                self._on_event((message.seat, from_voice(message, self._layout)))
            elif isinstance(message, Caller | Left) and 0 <= message.seat < SEATS:
                self._on_event(message)
            elif isinstance(message, Move):
                if not socket.moved.done():
                    socket.moved.set_result(None)
            elif isinstance(message, Pong) and socket.pinged and message.number == socket.pinged[0]:
                self._chooser.observe(1000 * (time.monotonic() - socket.pinged[1]), self._busy)
                socket.pinged, self._busy = None, False
                socket.answered.set()
                socket.wake.set()

    async def _write(self, socket: _Socket, told: Update) -> None:
        while self._socket is socket and (self._packets or not self._ending):
            if (settings := Update(self.profile.name, self._muted)) != told:
                await socket.channel.send(told := settings)
            elif self._packets:
                self._busy = True
                await socket.channel.send(to_voice(self._packets.pop(0), 0, self._layout))
            else:
                socket.wake.clear()
                await socket.wake.wait()
        await socket.channel.send(End())

    async def _beat(self, socket: _Socket) -> None:
        numbers = itertools.cycle(range(128))  # Up to 127, msgpack needs one byte.
        while self._socket is socket:
            socket.answered.clear()
            number, sent = socket.pinged = next(numbers), time.monotonic()
            await socket.channel.send(Ping(number, self._report(), bytes(self._chooser.padding)))
            await socket.answered.wait()
            if not self._chooser.hurried:
                await asyncio.sleep(sent + PING_S - time.monotonic())

    def _report(self) -> Report | None:
        if not self.round_trip_ms:
            return None
        counts = Counter(unsent=self.frames_skipped) + (self._mixer.counts if self._mixer else Counter())
        new, self._reported = counts - self._reported, counts
        delay_ms = self._mixer.delay_ms if self._mixer else 0
        frames = new["played"], new["concealed"], new["late"], new["unsent"] + new["shed"]
        return Report(math.ceil(self.round_trip_ms), delay_ms, *frames)
