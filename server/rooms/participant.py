"""A caller's connection to a room. Nothing here waits for a socket, so no listener can hold a talker back."""

import asyncio
import hashlib
import time
from functools import partial

from contextcodec.server.admission.handshake import Admission
from contextcodec.server.admission.load import Load, busy
from contextcodec.server.admission.passes import Pass, Passes
from contextcodec.server.monitoring.call_stats import Kind
from contextcodec.server.monitoring.latency import framing_ms
from contextcodec.server.monitoring.monitor import Monitor
from contextcodec.server.rooms.hosting import Hosting
from contextcodec.server.rooms.leg import Leg
from contextcodec.server.rooms.names import distinct_name
from contextcodec.server.rooms.outbox import Outbox
from contextcodec.server.rooms.replicas import Replicas
from contextcodec.server.rooms.room import Participant, Room
from contextcodec.server.rooms.rules import Ledger, Rules
from contextcodec.server.rooms.stay import Stay
from contextcodec.server.settings import Settings
from contextcodec.server.transport.connection import Carrier, Connection
from contextcodec.server.transport.ports import DatagramPorts
from contextcodec.streaming.call import invite
from contextcodec.streaming.call.profiles import BY_NAME, Profile
from contextcodec.streaming.call.talkspurts import from_voice
from contextcodec.streaming.codec.packing import Layout
from contextcodec.streaming.protocol import (
    ACK_BYTES,
    MAX_NAME_LENGTH,
    VERSION,
    Caller,
    Close,
    End,
    Join,
    Joined,
    Offer,
    Order,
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
_LINGER_S = 5
"""A caller whose WebSocket has gone while datagrams still came has left once they stop for this long."""
_KEY_LENGTHS = range(16, 65)


class Rooms:
    def __init__(
        self,
        settings: Settings,
        layout: Layout,
        load: Load,
        admission: Admission,
        monitor: Monitor,
        ports: DatagramPorts,
    ) -> None:
        self._settings, self._layout, self._load = settings, layout, load
        self._admission, self._monitor, self._ports = admission, monitor, ports
        self.replicas = Replicas(settings, admission.drain.give_up)
        self.open: dict[str, Room] = {}
        self._stays: dict[Participant, Stay] = {}
        self._passes = Passes(settings, admission.auth)
        self._hosting = Hosting(Ledger(settings), self._passes, self._stays_in, self._expel)

    @property
    def callers(self) -> int:
        return len(self._stays)

    async def serve(self, carrier: Carrier, route: str) -> None:
        with self._admission.accept(carrier, Kind.ROOM) as connection:
            join = await self._admission.greeting(connection, Join)
            held = self._check(connection, join, route)
            settings = Update(_profile(join.profile).name, join.muted, join.auto, join.redundancy)
            if join.datagrams:
                await self._ports.prepare(carrier.address)
            # Each caller has an echo room of their own.
            name = f"{invite.ECHO} {join.caller}" if join.room == invite.ECHO else join.room
            rules = self._hosting.admit(join, held, self.open.get(name))
            held = self._passes.renew(held, join.room, join.caller, rules.generation)
            resumed = self._resume(name, connection, join)
            stay, offer = (resumed, None) if resumed else self._enter(name, connection, join, held, rules)
            participant, outbox, vanished = stay.participant, stay.participant.outbox, False
            try:
                self._admission.drain.add(connection, self.replicas.claim(name))
                self._monitor.admit(connection.record)
                carrier.messages_a_second, connection.ack_bytes = MESSAGES_A_SECOND, ACK_BYTES
                place = participant.caller.session, participant.caller.seat, connection.record.id
                connection.post(Joined(VERSION, *place, held.key or "", held.ticket, offer, True if resumed else None))
                stay.held = held
                self._hosting.inform(stay, always=True)
                outbox.wake = partial(self._write, connection)  # Only now, since `Joined` must be first.
                self._update(stay, settings)
                await self._run(connection, stay)
            except SessionError as error:
                vanished = error.code is Close.VANISHED
                raise
            finally:
                outbox.wake = lambda _: None
                if participant.outbox is not outbox:
                    pass  # Another connection has resumed.
                elif vanished and participant in self._stays:
                    self._linger(stay, time.monotonic())
                else:
                    self._leave(stay)

    def close(self) -> None:
        """End the stays of those who have only datagrams left."""
        for stay in list(self._stays.values()):
            self._leave(stay)

    def _enter(
        self, name: str, connection: Connection, join: Join, held: Pass, rules: Rules
    ) -> tuple[Stay, Offer | None]:
        room = self.open.get(name) or Room(max(self._layout.bitrates), echo=join.room == invite.ECHO)
        if not (old := room.holder(join.caller)):
            if self.callers >= self._settings.max_callers and not (held.host and self._lacks_host(room)):
                raise busy("the server has all the callers that it can take")
            if not room.participants and self._load.full:  # Load never keeps the rest of a call's party out.
                raise busy("the server has no room for another call")
            self._load.expect(_ROUTE_SHARE * (1 + 2 * len(room.participants)))
        shown = distinct_name(
            join.name, (other.caller.name for other in room.participants.values() if other is not old)
        )
        caller = Caller(0, connection.id, shown, join.muted, host=held.host or None)
        outbox, room.rules = Outbox(connection.record), rules
        participant = Participant(
            join.caller, caller, _profile(join.profile), outbox, time.monotonic(), connection.stop
        )
        participant.ceiling = None if join.datagrams is None else max(self._layout.bitrates)
        room.enter(participant)
        if old:
            self._leave(self._stays[old])
        self.open[name] = room
        stay = self._stays[participant] = Stay(name, room, participant, held, modern=join.datagrams is not None)
        if not join.datagrams:
            return stay, None
        leg = Leg(room, participant, self._layout, self._monitor)
        if offer := self._ports.offer(join.datagrams, connection.carrier.address, leg.datagrams):
            participant.shortcut = stay.leg = leg
            leg.carrier = offer.carrier
        return stay, offer

    def _resume(self, name: str, connection: Connection, join: Join) -> Stay | None:
        """Put a new WebSocket under a caller whose datagrams go on. Nobody else in the room notices."""
        participant = self.open[name].holder(join.caller) if name in self.open else None
        if not participant or participant.caller.session != join.resume or not (stay := self._stays[participant]).leg:
            return None
        if stay.timer:
            stay.timer.cancel()
        participant.dismiss(SessionError(Close.REPLACED, "this caller has joined again on another connection"))
        participant.outbox, participant.dismiss = Outbox(connection.record), connection.stop
        participant.pinged = time.monotonic()
        stay.room.introduce(participant)
        return stay

    async def _run(self, connection: Connection, stay: Stay) -> None:
        settings, leg = self._settings, stay.leg
        patience_s = settings.heartbeat_timeout_s
        if leg:
            connection.carrier.keep_quiet()
        while True:
            try:
                return await connection.run(partial(self._pump, connection, stay), patience_s)
            except TimeoutError:
                # A fade stops the WebSocket for longer than itself, since TCP waits ever longer between its tries.
                if not leg or not leg.path.carrying:
                    raise
                if (left_s := leg.path.heard_at + settings.fade_timeout_s - time.monotonic()) <= 0:
                    raise
                patience_s = min(left_s, settings.heartbeat_timeout_s)

    def _linger(self, stay: Stay, since: float) -> None:
        """Keep the seat while the caller may be opening another WebSocket: as long as datagrams come, or are fading."""
        path, now = stay.leg and stay.leg.path, time.monotonic()
        if path and path.carrying and not self._admission.drain.begun:
            fading = since - path.heard_at > _LINGER_S
            deadline = path.heard_at + (self._settings.fade_timeout_s if fading else _LINGER_S)
            if now < min(deadline, since + self._settings.fade_timeout_s):
                stay.timer = asyncio.get_running_loop().call_later(1, self._linger, stay, since)
                return
        self._leave(stay)

    def _stays_in(self, room: Room) -> list[Stay]:
        """In the order in which they came."""
        return [self._stays[participant] for participant in room.participants.values()]

    def _lacks_host(self, room: Room) -> bool:
        return bool(room.participants) and not any(stay.held.host for stay in self._stays_in(room))

    def _expel(self, stay: Stay, why: SessionError) -> None:
        stay.participant.dismiss(why)
        self._leave(stay)

    def _leave(self, stay: Stay) -> None:
        if not self._stays.pop(stay.participant, None):
            return
        stay.room.leave(stay.participant)
        if stay.timer:
            stay.timer.cancel()
        if stay.leg:
            stay.leg.settle()
            stay.leg.datagrams.close()
        if not stay.room.participants and self.open.get(stay.name) is stay.room:
            del self.open[stay.name]

    def _check(self, connection: Connection, join: Join, route: str) -> Pass:
        if not invite.is_room(join.room) or invite.route(join.room) != route:
            raise SessionError(Close.BAD_HANDSHAKE, "a room is echo or 32 hexadecimal digits, the first 8 in the path")
        connection.record.id, connection.record.room = hashlib.sha256(join.caller.encode()).hexdigest()[:8], route
        held = self._passes.check(connection.carrier.headers, join)
        self._admission.limits.rooms.hold(connection, join.room)
        self._admission.check_model(join.model)
        if len(join.name) > MAX_NAME_LENGTH:
            raise SessionError(Close.BAD_HANDSHAKE, f"a name has at most {MAX_NAME_LENGTH} characters")
        if len(join.caller) not in _KEY_LENGTHS:
            raise SessionError(Close.BAD_HANDSHAKE, "caller is a random string of 16 to 64 characters")
        return held

    def _pump(self, connection: Connection, stay: Stay) -> None:
        room, participant, leg = stay.room, stay.participant, stay.leg
        self._write(connection, participant.outbox)
        while (message := connection.take()) is not None:
            if isinstance(message, Voice):
                if leg:
                    leg.on_voice(from_voice(message, self._layout))
                else:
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
                self._hosting.inform(stay)
                if leg:
                    leg.on_ping()
            elif isinstance(message, Order):
                self._hosting.obey(stay, message)
            elif isinstance(message, Update):
                self._update(stay, message)
            else:
                raise SessionError(Close.BAD_MESSAGE, "a room takes voice, ping, update, order and end messages")

    def _update(self, stay: Stay, settings: Update) -> None:
        profile = _profile(settings.profile)
        stay.room.mute(stay.participant, settings.muted)
        if stay.leg:
            stay.leg.configure(profile, bool(settings.auto), settings.redundancy)
        else:
            stay.room.suit(stay.participant, profile, None)

    def _write(self, connection: Connection, outbox: Outbox) -> None:
        while connection.carrier.writable and (message := outbox.take(self._layout)):
            connection.post_bytes(message)


def _profile(name: str) -> Profile:
    if name not in BY_NAME:
        raise SessionError(Close.BAD_MESSAGE, f"the profile must be one of {', '.join(BY_NAME)}")
    return BY_NAME[name]
