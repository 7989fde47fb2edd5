"""A caller's connection to a room: heartbeats, the choice of carrier and profile, moving, and rejoining."""

import asyncio
import itertools
import math
import random
import secrets
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NoReturn, TypeAlias

from contextcodec.client.channel import Channel, open_channel
from contextcodec.client.leg import Leg
from contextcodec.client.session import together
from contextcodec.streaming.call.invite import Invite
from contextcodec.streaming.call.mixer import Mixer
from contextcodec.streaming.call.profiles import Profile, ProfileChooser
from contextcodec.streaming.call.rejoin import rejoin_wait_s
from contextcodec.streaming.call.seats import stream_of
from contextcodec.streaming.call.talkspurts import Speech, from_voice, to_voice
from contextcodec.streaming.codec.bundle import Manifest
from contextcodec.streaming.codec.packing import Layout
from contextcodec.streaming.datagrams.plan import Plan
from contextcodec.streaming.limits import SEATS
from contextcodec.streaming.protocol import (
    VERSION,
    Caller,
    Ceiling,
    Close,
    End,
    Join,
    Joined,
    Left,
    Move,
    Order,
    Ping,
    Pong,
    Report,
    SessionError,
    Standing,
    Update,
    Via,
    Voice,
)

PING_S, OVERDUE_S, SILENT_S = 2.0, 8.0, 15.0
QUIET_PING_S = 20.0
"""While datagrams carry the speech and the reports, pings only keep the WebSocket open."""
_FIRST_OPEN_S, _SPARE_OPEN_S = 60, 10
"""At 2.4 kbit/s a certificate chain takes 16 s. Later tries get twice what the first took, and some to spare, since TCP
waits ever longer between its own."""
_MAX_WAITING_PACKETS = 64

Event: TypeAlias = Joined | Standing | Caller | Left | tuple[int, Speech] | SessionError
"""What the room said, a stream's speech, or a failure after which the connection will try again.

`Joined` voids what was known of the seats. After a move, no failure comes before it."""


@dataclass
class _Socket:
    """One socket. During a move there are two."""

    channel: Channel
    moved: asyncio.Future[None]
    """Done once the room has asked for a move."""
    wake: asyncio.Event = field(default_factory=asyncio.Event)
    answered: asyncio.Event = field(default_factory=asyncio.Event)
    reported: asyncio.Event = field(default_factory=asyncio.Event)
    """Datagrams have brought a report, or have been found to have stopped."""
    pinged: tuple[int, float] | None = None
    """The ping that awaits its answer, and when it left."""
    heard_at: float = 0
    streams: dict[int, int] = field(default_factory=dict)
    """By seat, as of the messages so far."""


class Connection:
    def __init__(
        self, invite: Invite, manifest: Manifest, name: str, on_event: Callable[[Event], None], mixer: Mixer | None
    ) -> None:
        """The figures of the mixer that plays the room's speech, if there is one, go to the server with each ping."""
        self.frames_spoken = self.frames_skipped = 0
        """Frames that were given to `send`, and those of them not sent, since the link was down or far behind."""
        self.wants_to_host = False
        """With the server's token, it is then a host from its next joining."""
        self.fixed_bitrate: int | None = None
        """The user's choice, if any."""
        self._invite, self._manifest, self._name = invite, manifest, name
        self._on_event, self._mixer = on_event, mixer
        self._layout, self._chooser = Layout(manifest), ProfileChooser()
        self._caller, self._key = secrets.token_hex(8), invite.key
        self._fixed: Profile | None = None
        self._redundancy: int | None = None
        self._session: str | None = None
        self._rules: bytes | None = None
        self._orders: list[Order] = []
        self._ceiling, self._open_s = max(manifest.bitrates), float(_FIRST_OPEN_S)
        self._leg = self._new_leg()
        self._socket: _Socket | None = None
        self._packets: list[Speech] = []
        self._reported: Counter[str] = Counter()
        self._channels: set[Channel] = set()
        self._past_bytes = 0, 0
        self._lost_at = 0.0
        self._muted = self._busy = self._ending = self._has_joined = False

    @property
    def joined(self) -> bool:
        return self._socket is not None or self._leg.healthy

    @property
    def carrier(self) -> Via:
        return Via.SRTP if self._leg.path.carrying else Via.WEBSOCKET

    @property
    def plan(self) -> Plan:
        """How to send. The bit rate suits both this link and those of the listeners."""
        rates = [rate for rate in self._manifest.bitrates if rate <= self._ceiling] or self._manifest.bitrates[:1]
        rates = [self.fixed_bitrate] if self.fixed_bitrate else rates
        if self._leg.path.carrying:
            return self._leg.path.plan(rates)
        return Plan(self._fixed or self._chooser.profile, max(rates), 0, fits=True)

    @property
    def profile(self) -> Profile:
        return self.plan.profile

    @property
    def round_trip_ms(self) -> float:
        return self._leg.path.round_trip_ms if self._leg.path.carrying else self._chooser.round_trip_ms

    @property
    def link_loss(self) -> tuple[float, float] | None:
        """The recent shares of datagrams lost to the room and from it, before repair. The WebSocket hides them."""
        path = self._leg.path
        return (path.far.loss / 1000, path.loss.share) if path.carrying else None

    @property
    def wire_bytes(self) -> tuple[int, int]:
        """The IP bytes sent and received over the whole call."""
        counts = [channel.bytes.read() for channel in self._channels]
        counts += [self._past_bytes, (self._leg.datagrams.bytes_sent, self._leg.datagrams.bytes_received)]
        return sum(sent for sent, _ in counts), sum(received for _, received in counts)

    def configure(self, profile: Profile | None, muted: bool, redundancy: int | None = None) -> None:
        """With no profile or no redundancy, the connection chooses."""
        self._fixed, self._muted, self._redundancy = profile, muted, redundancy
        self._leg.path.profile, self._leg.path.redundancy = profile, redundancy
        self._wake()

    def send(self, speech: Speech) -> None:
        """Never waits. Speech that could only arrive stale is skipped."""
        behind = self._socket and self._socket.pinged and time.monotonic() - self._socket.pinged[1] > OVERDUE_S
        self.frames_spoken += len(speech.frames)
        if self._leg.path.carrying:
            self._leg.datagrams.send([(0, speech)])
        elif not self._socket or behind or len(self._packets) >= _MAX_WAITING_PACKETS:
            self.frames_skipped += len(speech.frames)
        else:
            self._packets.append(speech)
            self._wake()

    def order(self, order: Order) -> None:
        """For a host. If the link is down, it waits for the next joining."""
        self._orders.append(order)
        self._wake()

    def end(self) -> None:
        """Make `run` return once the room has everything that was sent."""
        self._ending = True
        self._packets += [speech for _, speech in self._leg.path.parting(time.monotonic())]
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
            self._leg.close()
            for attempt in attempts:
                attempt.cancel()
            await asyncio.gather(*attempts, return_exceptions=True)

    async def _recover(self, error: SessionError) -> None:
        if self._ending:
            return
        # While a move fails, the old socket carries the call, and no refusal ends it.
        code, down_s = (Close.RESTART, 0.0) if self._socket else (error.code, time.monotonic() - self._lost_at)
        if (wait_s := rejoin_wait_s(code, down_s, random.random())) is None or not self._has_joined:
            raise error
        if code not in (Close.VANISHED, Close.TIMEOUT) and not self._socket:
            self._leg.close()  # The room has let this caller go.
        if not self.joined:
            self._on_event(error)
        await asyncio.sleep(wait_s)

    async def _attempt(self, moved: asyncio.Future[None]) -> SessionError:
        """The life of one socket. Returns what ended it."""
        started = time.monotonic()
        try:
            async with open_channel(self._invite.socket, self._open_s) as channel:
                socket, settings = _Socket(channel, moved), self._settings()
                self._channels.add(channel)
                try:
                    joined = await self._join(channel, settings)
                    self._open_s = min(2 * (time.monotonic() - started) + _SPARE_OPEN_S, _FIRST_OPEN_S)
                    self._use(socket)
                    self._on_event(joined)
                    await together(self._read(socket), self._write(socket, settings), self._beat(socket))
                finally:
                    self._channels.remove(channel)
                    self._add_past(*channel.bytes.read())
                    if self._socket is socket:
                        self._use(None)
        except SessionError as error:
            return error
        raise AssertionError("reading ends only in an error")

    def _use(self, socket: _Socket | None) -> None:
        self._wake()  # An old socket that is still open now says goodbye.
        self._socket = socket
        if socket is None:
            self.frames_skipped += sum(len(speech.frames) for speech in self._packets)
            self._packets, self._lost_at = [], time.monotonic()

    def _wake(self) -> None:
        if self._socket:
            self._socket.wake.set()

    def _add_past(self, sent: int, received: int) -> None:
        self._past_bytes = self._past_bytes[0] + sent, self._past_bytes[1] + received

    def _settings(self) -> Update:
        return Update((self._fixed or self._chooser.profile).name, self._muted, not self._fixed, self._redundancy)

    def _new_leg(self) -> Leg:
        leg = Leg(self._layout, lambda *spoken: self._on_event(spoken), self._on_report, self._report)
        leg.path.profile, leg.path.redundancy = self._fixed, self._redundancy
        return leg

    def _on_report(self) -> None:
        if self._socket:
            self._socket.reported.set()

    async def _join(self, channel: Channel, settings: Update) -> Joined:
        who = self._invite.room, self._caller, self._name
        token = self._invite.token or channel.local_token()
        host = channel.direct_host(self._invite.socket)
        carriers, resume = [Via.SRTP.value] if host else [], self._session if self._leg.path.carrying else None
        join = Join(VERSION, self._manifest.id, *who, token=token, key=self._key, datagrams=carriers, resume=resume)
        join = replace(join, host=self.wants_to_host or None, rules=self._rules, invite=self._invite.invited_to)
        await channel.send(replace(join, **vars(settings)))
        joined = await channel.receive()
        if not isinstance(joined, Joined):
            raise SessionError(Close.BAD_HANDSHAKE, "the server did not answer with joined")
        channel.bitrates, channel.timeout_s = self._manifest.bitrates, None
        self._session, self._ceiling = joined.session, max(self._manifest.bitrates)
        if not joined.resumed:
            self._leg.close()
            self._add_past(self._leg.datagrams.bytes_sent, self._leg.datagrams.bytes_received)
            self._leg = self._new_leg()
            if joined.datagrams and host:
                self._leg.open(joined.datagrams, host)
        self._key, self._has_joined = joined.ticket or self._key, True
        return joined

    async def _read(self, socket: _Socket) -> NoReturn:
        while True:
            message = await socket.channel.receive()
            now = socket.heard_at = time.monotonic()
            if self._socket is not socket:
                continue  # Its seats are those of the room that was left.
            if isinstance(message, Voice):
                self._busy, stream = True, socket.streams.get(message.seat, message.seat)
                for speech in self._leg.path.sift(stream, from_voice(message, self._layout), now):
                    self._on_event((stream, speech))
            elif isinstance(message, Caller | Left) and 0 <= message.seat < SEATS:
                if isinstance(message, Caller):
                    socket.streams[message.seat] = stream_of(message)
                if isinstance(message, Left) or message.stream is None:
                    self._leg.path.forget(socket.streams.get(message.seat, message.seat))
                self._on_event(message)
            elif isinstance(message, Standing):
                self._key, self._rules = message.ticket, message.rules or self._rules
                self._on_event(message)
            elif isinstance(message, Ceiling):
                self._ceiling = message.bitrate
            elif isinstance(message, Move):
                if not socket.moved.done():
                    socket.moved.set_result(None)
            elif isinstance(message, Pong) and socket.pinged and message.number == socket.pinged[0]:
                if not self._leg.path.carrying or not self._chooser.round_trip_ms:
                    self._chooser.observe(1000 * (now - socket.pinged[1]), self._busy)
                self._packets += [speech for _, speech in self._leg.path.fall_back(now)]
                socket.pinged, self._busy = None, False
                socket.answered.set()
                socket.wake.set()

    async def _write(self, socket: _Socket, told: Update) -> None:
        while self._socket is socket and (self._packets or self._orders or not self._ending):
            if (settings := self._settings()) != told:
                await socket.channel.send(told := settings)
            elif self._orders:
                await socket.channel.send(self._orders.pop(0))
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
            if self._leg.path.carrying:
                await socket.channel.send(Ping(number))
            else:
                report = self._report() if self.round_trip_ms else None
                await socket.channel.send(Ping(number, report, bytes(self._chooser.padding)))
            while not await _wait(socket.answered, max(sent, socket.heard_at) + self._patience_s()):
                if time.monotonic() >= max(sent, socket.heard_at) + self._patience_s():
                    raise _give_up(socket)
            while self._leg.path.carrying or not self._chooser.hurried:
                socket.reported.clear()
                if not await _wait(socket.reported, sent + (QUIET_PING_S if self._leg.healthy else PING_S)):
                    break
        await asyncio.sleep(SILENT_S)  # The room that was left closes the socket, unless the link is dead.
        raise _give_up(socket)

    def _patience_s(self) -> float:
        """On a thin link TCP is slow to resend, and a new handshake would hold up the speech for ten seconds."""
        return SILENT_S * (max(self.round_trip_ms / 1000, 1) if self._leg.healthy else 1)

    def _report(self) -> Report:
        counts = Counter(unsent=self.frames_skipped) + (self._mixer.counts if self._mixer else Counter())
        new, self._reported = counts - self._reported, counts
        delay_ms = self._mixer.delay_ms if self._mixer else 0
        frames = new["played"] + new["trimmed"], new["concealed"], new["late"], new["unsent"] + new["shed"]
        return Report(math.ceil(self.round_trip_ms), delay_ms, *frames)


async def _wait(event: asyncio.Event, deadline: float) -> bool:
    """Whether the event came in time."""
    with suppress(TimeoutError):
        async with asyncio.timeout(deadline - time.monotonic()):
            await event.wait()
    return event.is_set()


def _give_up(socket: _Socket) -> SessionError:
    socket.channel.abort()
    return SessionError(Close.TIMEOUT, f"the server sent nothing for {SILENT_S:.0f} s")
