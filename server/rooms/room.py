"""A room: who sits where, and which frames go to whom. It runs no model, and has no sockets and no clock."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from contextcodec.server.monitoring.call_stats import CallStats
from contextcodec.streaming.call.profiles import Profile
from contextcodec.streaming.call.talkspurts import Packer, Speech, to_voice
from contextcodec.streaming.codec.packing import Layout
from contextcodec.streaming.limits import SEATS
from contextcodec.streaming.protocol import Caller, Close, Control, Left, SessionError, serialise

MAX_WAITING_PACKETS = 64
BEHIND_S = 6
"""A caller pings only after reading the last answer. So one who has not for this long is not keeping up."""
_STALLED_S = 1.5
"""A talkspurt that has had no packet for this long no longer holds a place."""
_TURN_S = 10
"""A talkspurt this long gives its place to a new one, so that two noisy microphones cannot shut out the room."""
_BURST_FRAMES, _FRAMES_A_SECOND = 125, 30
"""A talker may catch up on 5 s at once, and then send a fifth faster than real time."""


class Outbox:
    """What waits for one listener's socket. A newer notice replaces an older one on the same subject.

    Notices overtake packets, but never so that a packet would come while its talker does not seem to have the seat.
    """

    def __init__(self, record: CallStats) -> None:
        self.record = record
        self.wake: Callable[[Outbox], None] = lambda _: None
        """Called when there is something to take."""
        self._notices: dict[int | str, Control] = {}
        self._packets: list[tuple[Caller, Speech]] = []
        self._callers: dict[int, Caller] = {}  # The latest in each seat.
        self._told: dict[int, str] = {}  # The session that the listener last heard of in each seat.

    def notify(self, subject: int | str, message: Control) -> None:
        if isinstance(message, Caller):
            self._callers[message.seat] = message
        self._notices[subject] = message
        self.wake(self)

    def send(self, seat: int, speech: Speech) -> None:
        if len(self._packets) == MAX_WAITING_PACKETS:
            self.record.slow_listener += len(self._packets.pop(0)[1].frames)
        self._packets.append((self._callers[seat], speech))
        self.wake(self)

    def take(self, layout: Layout) -> bytes | None:
        """The next message, ready for the wire."""
        for subject, notice in self._notices.items():
            session = notice.session if isinstance(notice, Caller) else None
            if all(talker.seat != subject or talker.session == session for talker, _ in self._packets):
                return self._tell(self._notices.pop(subject))
        if not self._packets:
            return None
        talker, speech = self._packets[0]
        if self._told.get(talker.seat) != talker.session:  # They came and went while the socket was full.
            return self._tell(talker)
        del self._packets[0]
        return _voice_bytes(speech, talker.seat, layout)

    def _tell(self, notice: Control) -> bytes:
        if isinstance(notice, Caller):
            self._told[notice.seat] = notice.session
        return serialise(notice)


@functools.lru_cache(maxsize=SEATS)
def _voice_bytes(speech: Speech, seat: int, layout: Layout) -> bytes:
    """Listeners of one profile get the same packet one after another, so it is packed once."""
    return serialise(to_voice(speech, seat, layout), layout.bitrates)


@dataclass
class _Feed:
    """One talkspurt on its way to one listener."""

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
    feeds: dict[int, _Feed] = field(default_factory=dict)
    talking: bool = False
    spent_until: float = float("-inf")
    """The time by which the frames sent so far are paid for."""


class Room:
    def __init__(self, *, echo: bool = False) -> None:
        self.participants: dict[int, Participant] = {}
        self._echo = echo

    def holder(self, key: str) -> Participant | None:
        return next((participant for participant in self.participants.values() if participant.key == key), None)

    def enter(self, participant: Participant) -> None:
        if old := self.holder(participant.key):
            self.leave(old)
            old.dismiss(SessionError(Close.REPLACED, "this caller has joined again on another connection"))
        seat = next(seat for seat in itertools.count() if seat not in self.participants)
        if seat >= SEATS:
            raise SessionError(Close.ROOM_FULL, f"the room is full: it has {SEATS} seats")
        participant.caller = replace(participant.caller, seat=seat)
        for other in self.participants.values():
            participant.outbox.notify(other.caller.seat, other.caller)
            other.outbox.notify(seat, participant.caller)
        if self._echo:
            participant.outbox.notify(seat + 1, Caller(seat + 1, participant.caller.session, "Echo", False))
        self.participants[seat] = participant

    def leave(self, participant: Participant) -> None:
        seat = participant.caller.seat
        if self.participants.get(seat) is participant:
            del self.participants[seat]
            for other in self.participants.values():
                self._end_feed(other, seat)
                other.outbox.notify(seat, Left(seat))

    def update(self, participant: Participant, profile: Profile, muted: bool) -> None:
        participant.profile = profile
        for seat in list(participant.feeds)[profile.talkers :]:
            self._end_feed(participant, seat)
        if muted != participant.caller.muted:
            participant.caller = replace(participant.caller, muted=muted)
            for other in self._others(participant):
                other.outbox.notify(participant.caller.seat, participant.caller)

    def speak(self, participant: Participant, speech: Speech, now: float) -> None:
        spent_until = max(participant.spent_until, now) + len(speech.frames) / _FRAMES_A_SECOND
        if spent_until - now > _BURST_FRAMES / _FRAMES_A_SECOND:
            participant.outbox.record.too_fast += len(speech.frames)
            return
        begins, participant.talking, participant.spent_until = not participant.talking, not speech.last, spent_until
        seat = participant.caller.seat + self._echo
        for listener in [participant] if self._echo else self._others(participant):
            if now - listener.pinged > BEHIND_S:
                listener.outbox.record.slow_listener += len(speech.frames)
            elif feed := listener.feeds.get(seat) or self._new_feed(listener, seat, begins, now):
                feed.latest = now
                for packet in feed.packer.push(speech, listener.profile.frames):
                    listener.outbox.send(seat, packet)
                if speech.last:
                    del listener.feeds[seat]
            else:
                listener.outbox.record.talker_limit += len(speech.frames)

    def _others(self, participant: Participant) -> list[Participant]:
        """Nobody, for a participant that has been replaced and whose socket has yet to close."""
        seated = self.participants.get(participant.caller.seat) is participant
        return [other for other in self.participants.values() if seated and other is not participant]

    def _new_feed(self, listener: Participant, seat: int, begins: bool, now: float) -> _Feed | None:
        if len(listener.feeds) >= listener.profile.talkers:
            stalled = [other for other, feed in listener.feeds.items() if now - feed.latest > _STALLED_S]
            overlong = [other for other, feed in listener.feeds.items() if begins and now - feed.started > _TURN_S]
            if not stalled and not overlong:
                return None
            self._end_feed(listener, (stalled or overlong)[0])
        feed = listener.feeds[seat] = _Feed(now, now)
        return feed

    def _end_feed(self, listener: Participant, seat: int) -> None:
        if feed := listener.feeds.pop(seat, None):
            for packet in feed.packer.flush():
                listener.outbox.send(seat, packet)
