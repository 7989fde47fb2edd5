"""A room: who sits where, and which frames go to whom. It runs no model, and has no sockets and no clock."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from contextcodec.server.monitoring.call_stats import CallStats
from contextcodec.streaming.call.profiles import Profile
from contextcodec.streaming.call.talkspurts import Packer, Speech, to_voice
from contextcodec.streaming.codec.packing import Layout
from contextcodec.streaming.protocol import SEATS, Caller, Close, Control, Left, SessionError, serialise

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

    def __init__(self, wake: Callable[[], None], record: CallStats) -> None:
        self._wake, self.record = wake, record
        self._notices: dict[int | str, Control] = {}
        self._packets: list[tuple[Caller, Speech]] = []
        self._callers: dict[int, Caller] = {}  # The latest in each seat.
        self._told: dict[int, str] = {}  # The session that the listener last heard of in each seat.

    def notify(self, subject: int | str, message: Control) -> None:
        if isinstance(message, Caller):
            self._callers[message.seat] = message
        self._notices[subject] = message
        self._wake()

    def send(self, seat: int, speech: Speech) -> None:
        if len(self._packets) == MAX_WAITING_PACKETS:
            self.record.slow_listener += len(self._packets.pop(0)[1].frames)
        self._packets.append((self._callers[seat], speech))
        self._wake()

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
class Member:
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
        self.members: dict[int, Member] = {}
        self._echo = echo

    def holder(self, key: str) -> Member | None:
        return next((member for member in self.members.values() if member.key == key), None)

    def enter(self, member: Member) -> None:
        if old := self.holder(member.key):
            self.leave(old)
            old.dismiss(SessionError(Close.REPLACED, "this caller has joined again on another connection"))
        seat = next(seat for seat in itertools.count() if seat not in self.members)
        if seat >= SEATS:
            raise SessionError(Close.ROOM_FULL, f"the room is full: it has {SEATS} seats")
        member.caller = replace(member.caller, seat=seat)
        for other in self.members.values():
            member.outbox.notify(other.caller.seat, other.caller)
            other.outbox.notify(seat, member.caller)
        if self._echo:
            member.outbox.notify(seat + 1, Caller(seat + 1, member.caller.session, "Echo", False))
        self.members[seat] = member

    def leave(self, member: Member) -> None:
        seat = member.caller.seat
        if self.members.get(seat) is member:
            del self.members[seat]
            for other in self.members.values():
                self._end_feed(other, seat)
                other.outbox.notify(seat, Left(seat))

    def update(self, member: Member, profile: Profile, muted: bool) -> None:
        member.profile = profile
        for seat in list(member.feeds)[profile.talkers :]:
            self._end_feed(member, seat)
        if muted != member.caller.muted:
            member.caller = replace(member.caller, muted=muted)
            for other in self._others(member):
                other.outbox.notify(member.caller.seat, member.caller)

    def speak(self, member: Member, speech: Speech, now: float) -> None:
        spent_until = max(member.spent_until, now) + len(speech.frames) / _FRAMES_A_SECOND
        if spent_until - now > _BURST_FRAMES / _FRAMES_A_SECOND:
            member.outbox.record.too_fast += len(speech.frames)
            return
        begins, member.talking, member.spent_until = not member.talking, not speech.last, spent_until
        seat = member.caller.seat + self._echo
        for listener in [member] if self._echo else self._others(member):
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

    def _others(self, member: Member) -> list[Member]:
        """Nobody, for a member that has been replaced and whose socket has yet to close."""
        seated = self.members.get(member.caller.seat) is member
        return [other for other in self.members.values() if seated and other is not member]

    def _new_feed(self, listener: Member, seat: int, begins: bool, now: float) -> _Feed | None:
        if len(listener.feeds) >= listener.profile.talkers:
            stalled = [other for other, feed in listener.feeds.items() if now - feed.latest > _STALLED_S]
            overlong = [other for other, feed in listener.feeds.items() if begins and now - feed.started > _TURN_S]
            if not stalled and not overlong:
                return None
            self._end_feed(listener, (stalled or overlong)[0])
        feed = listener.feeds[seat] = _Feed(now, now)
        return feed

    def _end_feed(self, listener: Member, seat: int) -> None:
        if feed := listener.feeds.pop(seat, None):
            for packet in feed.packer.flush():
                listener.outbox.send(seat, packet)
