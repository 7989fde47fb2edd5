"""A room: who sits where, and which frames go to whom. It runs no model, and has no sockets and no clock."""

import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol

from contextcodec.server.rooms.outbox import Outbox
from contextcodec.server.rooms.rules import Rules
from contextcodec.streaming.call.profiles import Profile
from contextcodec.streaming.call.seats import stream_of
from contextcodec.streaming.call.talkspurts import Packer, Speech
from contextcodec.streaming.limits import SEATS
from contextcodec.streaming.protocol import Caller, Ceiling, Close, Left, SessionError, frames_ahead

BEHIND_S = 12
"""A caller pings only after reading the last answer. So one who has not for this long is not keeping up."""
_STALLED_S = 1.5
"""A talkspurt that has had no packet for this long no longer holds a place."""
_TURN_S = 10
"""A talkspurt this long gives its place to a new one, so that two noisy microphones cannot shut out the room."""
_BURST_FRAMES, _FRAMES_A_SECOND = 250, 30
"""A talker may catch up on 10 s at once, and then send a fifth faster than real time."""
_MISORDER_FRAMES = 250
_GENERATIONS = 7
"""A seat's holders take this many stream numbers in turn, each of which is one byte in a datagram."""


class Shortcut(Protocol):
    """A listener's datagrams, which bypass the outbox."""

    def send(self, stream: int, speech: Speech) -> bool:
        """False if they are not getting through, and the speech must go on the WebSocket."""

    def part(self, stream: int) -> None:
        """The stream has ended. Its last words go to the outbox too, or the notice might overtake them."""

    def make_room(self, talkers: int) -> bool:
        """Whether the link carries this many at once. If so, the listener's profile now suits them."""


@dataclass
class _Feed:
    """One talkspurt on its way to one listener."""

    stream: int
    started: float
    latest: float
    packer: Packer = field(default_factory=Packer)


@dataclass(eq=False)
class Participant:
    key: str = field(repr=False)
    caller: Caller
    profile: Profile
    outbox: Outbox
    pinged: float
    dismiss: Callable[[SessionError], None]
    shortcut: Shortcut | None = None
    wanted_bitrate: int | None = None
    """The highest that its link has room for, if that is known."""
    ceiling: int | None = None
    """The bit rate that it was last told to keep to. None is a client that cannot be told."""
    feeds: dict[int, _Feed] = field(default_factory=dict)
    talking: bool = False
    newest: tuple[int, float] = (0, float("-inf"))
    """The first frame of its latest packet, and when that came."""
    spent_until: float = float("-inf")
    """The time by which the frames sent so far are paid for."""


class Room:
    def __init__(self, top_bitrate: int, *, echo: bool = False) -> None:
        self.participants: dict[int, Participant] = {}
        self._top_bitrate, self._echo = top_bitrate, echo
        self.rules = Rules()
        self._holders: Counter[int] = Counter()

    def holder(self, key: str) -> Participant | None:
        return next((participant for participant in self.participants.values() if participant.key == key), None)

    def enter(self, participant: Participant) -> None:
        if old := self.holder(participant.key):
            self.leave(old)
            old.dismiss(SessionError(Close.REPLACED, "this caller has joined again on another connection"))
        seat = next(seat for seat in itertools.count() if seat not in self.participants)
        if seat >= SEATS:
            raise SessionError(Close.ROOM_FULL, f"the room is full: it has {SEATS} seats")
        stream = seat + SEATS * (self._holders[seat] % _GENERATIONS)
        participant.caller = replace(participant.caller, seat=seat, stream=stream)
        self._holders[seat] += 1
        for other in self.participants.values():
            other.outbox.notify(seat, participant.caller)
        self.participants[seat] = participant
        self.introduce(participant)

    def introduce(self, participant: Participant) -> None:
        """Tell a new outbox how things stand."""
        for other in self._others(participant):
            participant.outbox.notify(other.caller.seat, other.caller)
        if self._echo:
            seat, session = participant.caller.seat + 1, participant.caller.session
            participant.outbox.notify(seat, Caller(seat, session, "Echo", False, stream_of(participant.caller) + 1))
        participant.ceiling = participant.ceiling and self._top_bitrate
        self._set_ceilings()

    def leave(self, participant: Participant) -> None:
        seat = participant.caller.seat
        if self.participants.get(seat) is participant:
            del self.participants[seat]
            for other in self.participants.values():
                self._end_feed(other, seat)
                if other.shortcut:
                    other.shortcut.part(stream_of(participant.caller))
                other.outbox.notify(seat, Left(seat))
            self._set_ceilings()

    def suit(self, participant: Participant, profile: Profile, bitrate: int | None) -> None:
        """Give a listener the packets that suit its link, and ask those who talk to it for this bit rate at most."""
        participant.profile = profile
        for seat in list(participant.feeds)[profile.talkers :]:
            self._end_feed(participant, seat)
        if bitrate != participant.wanted_bitrate:
            participant.wanted_bitrate = bitrate
            self._set_ceilings()

    def mute(self, participant: Participant, muted: bool) -> None:
        self._change(participant, replace(participant.caller, muted=muted))

    def silence(self, participant: Participant, silenced: bool) -> None:
        """Unlike a caller's own muting, this the room enforces."""
        self._change(participant, replace(participant.caller, silenced=silenced or None))
        if silenced:
            participant.talking = False
            for other in self._others(participant):
                self._end_feed(other, participant.caller.seat)

    def speak(self, participant: Participant, speech: Speech, now: float) -> None:
        if participant.caller.silenced:
            return
        spent_until = max(participant.spent_until, now) + len(speech.frames) / _FRAMES_A_SECOND
        if spent_until - now > _BURST_FRAMES / _FRAMES_A_SECOND:
            participant.outbox.record.too_fast += len(speech.frames)
            return
        participant.spent_until, seat = spent_until, participant.caller.seat + self._echo
        stream, listeners = stream_of(participant.caller) + self._echo, self._listeners(participant)
        first, came = participant.newest
        if -_MISORDER_FRAMES < frames_ahead(speech.first, first) < 0 and now - came < _STALLED_S:
            # It was overtaken, so it has no packet to join, and it neither begins nor ends a talkspurt.
            for listener in listeners:
                if seat in listener.feeds or len(listener.feeds) < listener.profile.talkers:
                    _deliver(listener, stream, speech, now)
            return
        begins, participant.talking, participant.newest = not participant.talking, not speech.last, (speech.first, now)
        for listener in listeners:
            if feed := listener.feeds.get(seat) or self._new_feed(listener, stream, begins, now):
                feed.latest = now
                for packet in feed.packer.push(speech, listener.profile.frames):
                    _deliver(listener, stream, packet, now)
                if speech.last:
                    del listener.feeds[seat]
            else:
                listener.outbox.record.talker_limit += len(speech.frames)

    def end_stalled(self, listener: Participant, now: float) -> None:
        """Pass on what is held of talkspurts whose last packet was lost."""
        for seat in [seat for seat, feed in listener.feeds.items() if now - feed.latest > _STALLED_S]:
            self._end_feed(listener, seat)

    def _others(self, participant: Participant) -> list[Participant]:
        """Nobody, for a participant that has been replaced and whose socket has yet to close."""
        seated = self.participants.get(participant.caller.seat) is participant
        return [other for other in self.participants.values() if seated and other is not participant]

    def _change(self, participant: Participant, caller: Caller) -> None:
        if caller != participant.caller:
            participant.caller = caller
            for other in self._others(participant):
                other.outbox.notify(caller.seat, caller)

    def _listeners(self, talker: Participant) -> list[Participant]:
        return [talker] if self._echo else self._others(talker)

    def _set_ceilings(self) -> None:
        for talker in self.participants.values():
            wishes = [listener.wanted_bitrate or self._top_bitrate for listener in self._listeners(talker)]
            if talker.ceiling not in (None, ceiling := min(wishes, default=self._top_bitrate)):
                talker.ceiling = ceiling
                talker.outbox.notify("ceiling", Ceiling(ceiling))

    def _new_feed(self, listener: Participant, stream: int, begins: bool, now: float) -> _Feed | None:
        self.end_stalled(listener, now)
        fits = not listener.shortcut or listener.shortcut.make_room(len(listener.feeds) + 1)
        if not fits or len(listener.feeds) >= listener.profile.talkers:
            overlong = [other for other, feed in listener.feeds.items() if begins and now - feed.started > _TURN_S]
            if not overlong:
                return None
            self._end_feed(listener, overlong[0])
        feed = listener.feeds[stream % SEATS] = _Feed(stream, now, now)
        return feed

    def _end_feed(self, listener: Participant, seat: int) -> None:
        if feed := listener.feeds.pop(seat, None):
            for packet in feed.packer.flush():
                _deliver(listener, feed.stream, packet, feed.latest)


def _deliver(listener: Participant, stream: int, speech: Speech, now: float) -> None:
    if listener.shortcut and listener.shortcut.send(stream, speech):
        return
    if now - listener.pinged > BEHIND_S:
        listener.outbox.record.slow_listener += len(speech.frames)
    else:
        listener.outbox.send(stream % SEATS, speech)
