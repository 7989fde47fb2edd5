"""What waits for one listener's WebSocket."""

import functools
from collections.abc import Callable

from contextcodec.server.monitoring.call_stats import CallStats
from contextcodec.streaming.call.seats import stream_of
from contextcodec.streaming.call.talkspurts import Speech, to_voice
from contextcodec.streaming.codec.packing import Layout
from contextcodec.streaming.limits import SEATS
from contextcodec.streaming.protocol import Caller, Control, serialise

MAX_WAITING_PACKETS = 64


class Outbox:
    """A newer notice replaces an older one on the same subject.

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

    def knows(self, stream: int) -> bool:
        """Whether this is the stream of a seat's latest holder."""
        caller = self._callers.get(stream % SEATS)
        return caller is not None and stream_of(caller) == stream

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
