"""Each seat of a call is a numbered stream. Datagrams keep no order with the signals, so this restores it."""

import heapq
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from contextcodec.gateway.trunk.protocol import STREAMS, Start
from contextcodec.streaming.call.talkspurts import Speech
from contextcodec.streaming.protocol import MAX_PACKET_FRAMES, frames_ahead

EARLY_S = 5.0
"""How long speech waits for its `start`."""
REST_S = 2 * EARLY_S
"""How long a number rests once the other end knows that its stream is over. By then no straggler is left there."""
_MAX_EARLY = 4096
_ORDERED_S = 60
"""After a longer silence, a frame that seems old may be a new one whose number has wrapped."""
_TALKING_S = 3


class Departures:
    """Gives out the lowest free numbers, which are the shortest in a datagram."""

    def __init__(self, on_start: Callable[[int, Start], None]) -> None:
        self._on_start = on_start
        self._streams: dict[int, dict[int, int]] = {}  # By channel, and then by seat.
        self._latest: dict[int, tuple[float, int]] = {}  # When each stream last had speech, and its bit rate.
        self._free = list(range(STREAMS))
        self._stopped: deque[tuple[int, int]] = deque()  # Each with the count of signals that ends it.
        self._resting: deque[tuple[float, int]] = deque()

    def use(self, channel: int, seat: int, now: float, bitrate: int = 0) -> int | None:
        """The seat's stream, which is started if need be. None if no number is free."""
        seats = self._streams.setdefault(channel, {})
        if seat not in seats:
            if not self._free:
                return None
            seats[seat] = heapq.heappop(self._free)
            self._on_start(channel, Start(seats[seat], seat))
        self._latest[seats[seat]] = now, bitrate
        return seats[seat]

    def stop(self, channel: int, seat: int | None, count: int) -> list[int]:
        """With no seat, all of the channel's. The other end knows it once it has had `count` signals."""
        seats = self._streams.get(channel, {})
        streams = [seats.pop(each) for each in list(seats) if seat in (None, each)]
        for stream in streams:
            del self._latest[stream]
            self._stopped.append((count, stream))
        if not seats:
            self._streams.pop(channel, None)
        return streams

    def extra_load(self, bitrate: int, now: float) -> int:
        """What calls send beyond one stream of this bit rate each, counted in such streams. A room's may be many."""
        extra = 0
        for seats in self._streams.values():
            latest = map(self._latest.__getitem__, seats.values())
            extra += max(sum(-(-rate // bitrate) for at, rate in latest if now - at < _TALKING_S) - 1, 0)
        return extra

    def tick(self, now: float, acknowledged: int) -> None:
        while self._stopped and self._stopped[0][0] <= acknowledged:
            self._resting.append((now + REST_S, self._stopped.popleft()[1]))
        while self._resting and self._resting[0][0] <= now:
            heapq.heappush(self._free, self._resting.popleft()[1])


@dataclass
class _Stream:
    channel: int
    seat: int
    end: int = 0
    """The number after the newest frame's."""
    heard_at: float = -math.inf


class Arrivals:
    """Passes on a stream's speech only between its start and its end."""

    def __init__(self, on_speech: Callable[[int, int, Speech], None], on_free: Callable[[int], None]) -> None:
        """`on_free` gets each number whose next speech is of a new stream."""
        self.dropped = 0
        """Frames whose `start` came too late, or that came long after newer ones."""
        self._on_speech, self._on_free = on_speech, on_free
        self._streams: dict[int, _Stream] = {}
        self._early: deque[tuple[float, int, Speech]] = deque()
        self._ended: set[int] = set()  # Speech is still on its way at every hang-up, and that is no loss.

    def start(self, channel: int, start: Start, now: float) -> None:
        self._streams[start.stream] = _Stream(channel, start.seat)
        self._ended.discard(start.stream)
        own = [speech for _, number, speech in self._early if number == start.stream]
        self._early = deque(entry for entry in self._early if entry[1] != start.stream)
        for speech in own:
            self.speech(start.stream, speech, now)

    def stop(self, channel: int, seat: int | None) -> None:
        """With no seat, all of the channel's."""
        for number, stream in list(self._streams.items()):
            if stream.channel == channel and seat in (None, stream.seat):
                del self._streams[number]
                self._ended.add(number)
                self._on_free(number)

    def speech(self, number: int, speech: Speech, now: float) -> None:
        if not (stream := self._streams.get(number)):
            self._early.append((now, number, speech))
            if len(self._early) > _MAX_EARLY:
                self._drop_early()
            return
        end = speech.first + len(speech.frames)
        ahead = frames_ahead(end, stream.end) if now - stream.heard_at < _ORDERED_S else 1
        if ahead <= -MAX_PACKET_FRAMES:  # TCP has held it while datagrams passed.
            self.dropped += len(speech.frames)
            return
        if ahead > 0:
            stream.end, stream.heard_at = end, now
        self._on_speech(stream.channel, stream.seat, speech)

    def tick(self, now: float) -> None:
        while self._early and now - self._early[0][0] > EARLY_S:
            self._drop_early()

    def _drop_early(self) -> None:
        _, number, speech = self._early.popleft()
        self.dropped += 0 if number in self._ended else len(speech.frames)
        self._on_free(number)
