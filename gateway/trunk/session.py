"""Version 2 of a trunk's link. It lasts from one WebSocket to the next, for as long as both ends remember it."""

import math
from collections import deque

from contextcodec.gateway import signals
from contextcodec.gateway.legs import OUTAGE_S
from contextcodec.gateway.signals import Answer, Dial, HangUp, Ringing, Signal, Vacate
from contextcodec.gateway.trunk.carriers import Socket
from contextcodec.gateway.trunk.heartbeat import PING_S, SILENT_S
from contextcodec.gateway.trunk.link import Calls, Link
from contextcodec.gateway.trunk.protocol import (
    SPEECH,
    Control,
    Hello,
    Offer,
    Order,
    Renew,
    Spoken,
    Start,
    pack_control,
    unpack_control,
)
from contextcodec.gateway.trunk.route import SpeechRoute
from contextcodec.gateway.trunk.signalling import MAX_UNACKNOWLEDGED, FarClock, Outbox
from contextcodec.gateway.trunk.streams import Arrivals, Departures
from contextcodec.streaming.call.talkspurts import Speech
from contextcodec.streaming.datagrams import plan
from contextcodec.streaming.datagrams.format import WRAP, ahead
from contextcodec.streaming.protocol import Close, Report, SessionError

DIAL_S = 4.0
"""A `dial` that is this late is refused. Its sender waits a round trip and a second more for it to be counted."""
BUSY_PING_S, IDLE_PING_S = 10.0, 50.0
"""With calls in datagrams, and with no calls. nginx cuts a socket that is idle for 60 s."""
_DEAD_S, _DEAD_ROUND_TRIPS = 3.0, 4
"""While datagrams flow, a socket that leaves a ping unanswered for these together is dead. TCP has had two tries.

After a change of address it gets half as long."""
_MEASURE_AFTER_S, _REVIEW_S = 3.0, 0.2
_WEBSOCKET_BYTES = 82 + 52
"""A message's headers with TLS, and the acknowledgement of one that comes the other way."""


class Session(Link):
    def __init__(self, calls: Calls, now: float, peer: bytes, listens: bool, epoch: float) -> None:
        """`peer` names the other end's session. This end's clock counts from `epoch`."""
        super().__init__(calls, now)
        self.peer, self.received = peer, 0
        self._listens, self._epoch, self._began = listens, epoch, now
        self._outbox, self._far_clock = Outbox(), FarClock()
        self._route = SpeechRoute(calls.layout, self.record, self._write_speech, self._on_speech, self._figures)
        self._departures, self._arrivals = Departures(self._order), Arrivals(calls.on_speech, self._route.forget)
        self._dials: deque[tuple[int, float, int]] = deque()  # The count that covers each, its deadline and channel.
        self._round_trip_s, self._socket_capacity = 1.0, 0
        self._far_host: str | None = None
        self._read_at, self._reviewed_at = now, -math.inf
        self._owes_pong = self._owes_count = False
        self._moved = False  # Since the last pong.

    @property
    def behind(self) -> bool:
        return not self._route.flows(self._now) and super().behind

    @property
    def delivering(self) -> bool:
        return bool(self.socket) and self._outbox.made > self._outbox.acknowledged

    def resume(self, socket: Socket, hello: Hello, now: float) -> None:
        """`hello.received` counts this session's signals."""
        self._outbox.resume(hello.received)
        self.attach(socket)
        self._now = self._read_at = now
        self._owes_pong = self._moved = False
        self._far_clock.lateness_s(hello.clock_ms, now)
        if self._listens and self._far_host is None:
            self._offer(socket)
        elif not self._listens and self._far_host not in (None, socket.far_host):
            self._order(0, Renew())
        self._far_host = socket.far_host

    def close(self) -> None:
        super().close()
        self._route.close()

    def has_room(self) -> bool:
        planner = self._calls.planner
        streams = self._streams(planner.bitrate) + 1
        return all(planner.fits(link, streams) for link in (self._outgoing(), *self._route.incoming(self._now)))

    def signal(self, channel: int, signal: Signal) -> None:
        self._order(channel, signal)
        if isinstance(signal, Dial):
            self._dials.append((self._outbox.made, self._now + DIAL_S + self._round_trip_s + 1, channel))
            self._review()
        if isinstance(signal, Dial | Answer) or signal == Ringing(audible=True):
            self._departures.use(channel, 0, self._now)  # In the same message, so the first words need not wait.
        elif isinstance(signal, Vacate | HangUp):
            seat = signal.seat if isinstance(signal, Vacate) else None
            self._route.part(self._departures.stop(channel, seat, self._outbox.made), self._now)

    def speak(self, spoken: list[Spoken]) -> None:
        numbered = []
        for channel, seat, speech in spoken:
            if (stream := self._departures.use(channel, seat, self._now, speech.bitrate)) is None:
                self.record.lost += len(speech.frames)
            else:
                numbered.append((stream, speech))
        self._route.send(numbered)

    def release(self, channel: int) -> None:
        self._departures.stop(channel, None, self._outbox.made)
        self._arrivals.stop(channel, None)

    def receive(self, data: bytes, now: float) -> None:
        self._now = self._read_at = now
        if data.startswith(SPEECH):
            self._route.receive(self._read_speech(data), now)
        else:
            self._on_control(unpack_control(data))
        self._route.socket_works(now)

    def tick(self, now: float) -> None:
        self._now = now
        if now - self._reviewed_at >= _REVIEW_S:
            self._review()
        while self._dials and (self._dials[0][0] <= self._outbox.acknowledged or self._dials[0][1] < now):
            count, _, channel = self._dials.popleft()
            if count > self._outbox.acknowledged:
                self._calls.fail(channel, signals.UNDELIVERED)
        self._moved |= self._route.has_moved()
        self._write()
        dead_s = (_DEAD_S + _DEAD_ROUND_TRIPS * self._round_trip_s) / (1 + self._moved)
        self._drop_if_silent(min(dead_s, SILENT_S) if self._moved or self._route.is_fresh(now) else SILENT_S)
        if now - max(self._read_at, self._route.heard_at) > OUTAGE_S:
            error = SessionError(Close.TIMEOUT, f"the other gateway was out of contact for {OUTAGE_S} s")
            self._calls.down(error, signals.TRUNK_LOST)
        elif self._outbox.made - self._outbox.acknowledged > MAX_UNACKNOWLEDGED:
            self._calls.down(SessionError(Close.OVER_LIMIT, "too many signals are undelivered"), signals.TRUNK_LOST)

    def _review(self) -> None:
        now, streams, planner = self._now, self._streams(max(self._calls.layout.bitrates)), self._calls.planner
        self._reviewed_at = now
        self._departures.tick(now, self._outbox.acknowledged)
        self._arrivals.tick(now)
        self.record.late, self._arrivals.dropped = self.record.late + self._arrivals.dropped, 0
        self._socket_capacity = self._heartbeat.capacity or self._socket_capacity
        planner.update(self._outgoing(), streams, now)
        self._route.review(streams, planner.profile, now)
        self._bill()
        if round_trip_ms := self._route.new_round_trip_ms():
            self._calls.monitor.report(self.record, Report(round_trip_ms))

    def _streams(self, bitrate: int) -> int:
        return len(self._calls.channels) + self._departures.extra_load(bitrate, self._now)

    def _outgoing(self) -> plan.Link:
        capacity = self._route.capacity or self._socket_capacity
        socket = plan.Link(round(1000 * self._round_trip_s), capacity, 0, _WEBSOCKET_BYTES, bundled=True)
        return self._route.outgoing() or socket

    def _figures(self) -> tuple[int, ...]:
        """Reports in datagrams say how many signals are owed, which shows up a dead socket at the other end."""
        return (self._outbox.made % WRAP,) if self._outbox.made > self._outbox.acknowledged else ()

    def _order(self, channel: int, order: Order) -> None:
        self._outbox.put((channel, order), self._now)

    def _offer(self, socket: Socket) -> None:
        if offer := self._route.offer(socket):
            self._order(0, offer)

    def _on_speech(self, stream: int, speech: Speech) -> None:
        self._arrivals.speech(stream, speech, self._now)

    def _on_control(self, control: Control) -> None:
        self._outbox.acknowledge(control.received)
        self._owes_pong |= control.ping
        if control.pong and (round_trip_s := self.pong(self._now)) is not None:
            self._round_trip_s, self._moved = self._heartbeat.best_s, False
            self._far_clock.correct(control, round_trip_s, self._now)
        stale = self._far_clock.lateness_s(control.clock_ms, self._now) > DIAL_S
        for channel, order in control.entries:
            self.received += 1
            self._on_order(channel, order, stale)
        if self._owes_pong:
            self._write()

    def _on_order(self, channel: int, order: Order, stale: bool) -> None:
        assert self.socket
        if isinstance(order, Offer | Renew):
            if isinstance(order, Renew) != self._listens:
                raise SessionError(Close.BAD_MESSAGE, "only the end that listens has keys to offer")
            if isinstance(order, Offer):
                self._route.accept(self.socket, order)
            else:
                self._offer(self.socket)
        elif isinstance(order, Dial):
            self._owes_count = True
            if not stale:
                self._calls.on_signal(channel, order)
                self._review()
            elif channel not in self._calls.channels:  # Its caller has been sent another way, or soon will be.
                self._order(channel, signals.UNDELIVERED)
        elif not isinstance(order, Start):
            if isinstance(order, Vacate):
                self._arrivals.stop(channel, order.seat)
            self._calls.on_signal(channel, order)
        elif channel in self._calls.channels:
            self._arrivals.start(channel, order, self._now)

    def _ping_every_s(self) -> float:
        """Where nothing calls for its own pings, the end that listens makes do with the other's."""
        busy, flows = bool(self._calls.channels), self._route.flows(self._now)
        missing = any(ahead(made, self.received) > 0 for made in self._route.far_figures[:1])
        if self._moved or not self._heartbeat.has_answered:
            return 0
        if (busy and not flows) or missing or self.delivering:
            return PING_S
        if self._listens:
            return 0 if self._now - self._read_at > IDLE_PING_S + SILENT_S else math.inf
        return BUSY_PING_S if busy else IDLE_PING_S

    def _write(self) -> None:
        """Signals that were made in one tick share a message. Every message acknowledges."""
        if not self.socket:
            return
        heartbeat = self._heartbeat
        # Datagrams measure the link for next to nothing. Where there are none, a few long pings must.
        overdue = self._now - self._began > _MEASURE_AFTER_S + _DEAD_ROUND_TRIPS * self._round_trip_s
        padded = overdue and heartbeat.has_answered and not (heartbeat.has_measured or self._route.capacity)
        ping = heartbeat.ping(self._now, PING_S if padded else self._ping_every_s(), padded)
        while ping or self._owes_pong or self._owes_count or self._outbox.has_unwritten:
            made_at, entries = self._outbox.take() if self._outbox.has_unwritten else (self._now, [])
            control = Control(ping, self._owes_pong, self.received, round(1000 * (made_at - self._epoch)), entries)
            self.socket.send(pack_control(control, heartbeat.padding * ping))
            ping = self._owes_pong = self._owes_count = False
