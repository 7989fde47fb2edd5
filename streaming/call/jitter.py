"""One talker's adaptive jitter buffer.

Its clock is the speaker's: `tick` is called for each 10 ms of output, and a packet's arrival is the count of ticks so
far. So an uneven sound device counts as jitter, and drift between two devices as a slow change in transit time.
Frame `n` plays at tick `4 * n + offset`. Every change of the offset bends the talker's rhythm, so it changes seldom.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, TypeAlias

from contextcodec.streaming.call.talkspurts import BLOCK_FRAMES, Speech
from contextcodec.streaming.codec.packing import LOST
from contextcodec.streaming.protocol import FRAME_NUMBERS

TICK_MS, FRAME_TICKS, SECOND = 10, 4, 100
_MAX_SPAN = 150
"""In frames. Speech this much older than the newest is stale, as when the speaker's clock has stopped, and is shed."""
_MISORDER, _MISORDER_TICKS = 25, 6 * SECOND
"""A packet may be this many frames behind the newest, for this long. Any other is ahead, and numbers have wrapped."""
_JUMP = 3 * SECOND
"""A transit time this far over the best is no jitter that a buffer could cover, so the best is found anew."""
_HISTORY_S, _FLOOR_S, _RARE_S = 20, 3, 3
"""Of the last 20 seconds that brought packets, the last 3 give the best transit, and the worst 3 are ignored."""
_DRIFT = 500
"""An old transit time is trusted less, by one tick in this many."""
_FORGIVEN_FRAMES = 2
"""Up to this many late frames are given up, once concealed. After more, the speech resumes where it stopped."""
_MAX_GUESSES = 8
_LONG_PAUSE = SECOND // 2
_EXCESS = 3 * FRAME_TICKS
"""With this much more delay than is needed, shedding starts without waiting for the talkspurt to end."""
_LAG, _PATIENCE = 8 * FRAME_TICKS, 3 * SECOND
"""With this much more, shedding looks for pauses for this long, and then drops speech."""
_MAX_SKIPS = 4

Decode: TypeAlias = Callable[[int, int | None], bool]
"""Decodes the frame with this number, and says whether it was a pause. `LOST` is concealed. None is a guess: it is
concealed on a copy of the decoder's state, since the frame may still come. Guesses in a row share the copy."""


class Output(StrEnum):
    FRAME = "frame"
    """Start to play the frame that was decoded last."""
    MORE = "more"
    """Go on with that frame."""
    NOISE = "noise"


class _Entry(NamedTuple):
    frame: int
    lead: bool
    last: bool


@dataclass
class _Second:
    start: int
    best: int
    spread: int = 0


class Transit:
    """Finds the offset that packets need. A transit time is a packet's arrival less its last frame's place."""

    def __init__(self) -> None:
        self.usual = self.target = self.latest = self.jitter = 0
        """`usual` is the offset that suits the link. `target` is no less, and also suits the latest packet."""
        self.margin = self._count = 1
        """A tick for each frame of a packet: where packets are long, one packet in the way is a long wait too."""
        self._seconds: deque[_Second] = deque(maxlen=_HISTORY_S)
        self._blamed: _Second | None = None

    def observe(self, now: int, first: int, count: int, last: bool) -> None:
        self.latest = transit = now - FRAME_TICKS * (first + count - 1)
        # One short packet, as before a change of bit rate, says nothing of the next.
        self.margin, self._count = max(count, self._count), self._count if last else count
        if not self._seconds or now - self._seconds[-1].start >= SECOND:
            self._seconds.append(_Second(now, transit))
        second = self._seconds[-1]
        second.best = min(second.best, transit)
        floor = min(old.best + (now - old.start) // _DRIFT for old in list(self._seconds)[-_FLOOR_S:])
        if transit - floor > _JUMP:  # The talker's clock stopped, or a silence outlasted the frame numbers.
            for old in self._seconds:
                old.best = floor = transit
        # On a thin link a stall's backlog takes seconds to drain. It is still one event, in its first second.
        blamed = self._blamed or second
        blamed.spread = max(blamed.spread, transit - floor)
        self._blamed = blamed if transit - floor > self.jitter + self.margin else None
        spreads = sorted((old.spread for old in self._seconds), reverse=True)
        rare = min(len(spreads) // 4, _RARE_S)
        self.jitter = max(spreads[rare], self.margin // 2) if rare else self.margin
        filling = FRAME_TICKS * (self.margin - 1)
        self.usual = floor + self.jitter + self.margin + filling
        self.target = max(self.usual, transit + filling)


class JitterBuffer:
    def __init__(self, decode: Decode) -> None:
        self.played = self.concealed = self.shed = 0
        """Each of the talker's frames counts in one: heard; replaced by made-up sound; or dropped, for delay or to
        start on a block."""
        self.late = 0
        """Frames that came after their time, or again. They count in one of the others too."""
        self.talking = False
        self._decode, self._transit = decode, Transit()
        self._frames: dict[int, _Entry] = {}
        self._now = self._due = self._stopped = self._guesses = 0
        self._next: int | None = None  # The frame that the decoder's state is ready for.
        self._offset: int | None = None
        self._deadline: int | None = None  # From this tick, shedding drops speech.
        self._end: int | None = None  # The number after the newest frame's.
        self._arrived = 0  # The tick of the latest packet.
        self._overrun: int | None = None  # The tick in which speech last went stale.
        self._awaited: set[int] = set()  # Frames that were guessed at, and have yet to come.
        self._in_pause = self._shedding = False

    @property
    def delay_ms(self) -> int:
        """How long the newest packet's last frame waits here. It includes the time to fill a packet."""
        return 0 if self._offset is None else TICK_MS * max(0, self._offset - self._transit.latest)

    @property
    def drained(self) -> bool:
        """Whether nothing more will be played until another packet comes."""
        return not self.talking and all(entry.lead for entry in self._frames.values())

    def push(self, speech: Speech) -> None:
        first, count = self._unwrap(speech), len(speech.frames)
        if not speech.lead:
            self._transit.observe(self._now, first, count, speech.last)
        for number, frame in enumerate(speech.frames, first):
            if number in self._frames or (self._next is not None and number < self._next):
                self.late += 1
            else:
                self.late += number in self._awaited
                self._awaited.discard(number)
                self._frames[number] = _Entry(frame, speech.lead, speech.last and number == first + count - 1)
        if first - min(self._frames, default=first) > _MAX_SPAN:
            self._overrun = self._now
            self._stop()
        if self._overrun == self._now:  # Until the speaker's clock runs again, only speech that goes on is kept.
            fresh = first + count if speech.last else first - first % BLOCK_FRAMES
            for number in [number for number in self._frames if number < fresh]:
                del self._frames[number]
                self.shed += 1

    def tick(self) -> Output:
        """What the next 10 ms hold."""
        if self._now < self._due:
            output = Output.MORE
        elif self.talking and self._in_pause and self._frames and not self._guesses and self._shortfall() > 0:
            output = Output.NOISE
        elif (self.talking and self._go_on()) or self._start():
            output, self._due = Output.FRAME, self._now + FRAME_TICKS
        else:
            output = Output.NOISE
        self._now += 1
        return output

    def _unwrap(self, speech: Speech) -> int:
        """The first frame's number, counted on from the newest. No clock can tell the wraps, since either may stop."""
        end = speech.first + len(speech.frames)
        if self._end is not None:
            least = self._end - _MISORDER if self._now - self._arrived < _MISORDER_TICKS else self._end + 1
            end = least + (end - least) % FRAME_NUMBERS
        self._end, self._arrived = max(end, self._end or 0), self._now
        return end - len(speech.frames)

    def _start(self) -> bool:
        """Begin a talkspurt, if its time has come."""
        while self._frames:
            head = min(self._frames)
            if head != self._next and head % BLOCK_FRAMES:
                del self._frames[head]  # It depends on frames of its block that never came.
                self.shed += 1
                continue
            if all(entry.lead for entry in self._frames.values()):
                return False
            offset = self._retime()
            overdue = self._now - FRAME_TICKS * head - offset
            if overdue < 0:
                return False
            if overdue and self._frames[head].lead:
                self._take(head)
                continue
            if not overdue:
                self._shedding, self._deadline = False, None
            self.concealed += sum(number < head for number in self._awaited)
            self.talking, self._guesses, self._awaited = True, 0, set()
            self._play(head)
            return True
        return False

    def _retime(self) -> int:
        """The offset for a new talkspurt: the last one's, unless that is well off. A long pause hides a change."""
        transit, long_pause = self._transit, self._now - self._stopped >= _LONG_PAUSE
        tolerance = transit.margin + transit.jitter // 2 + (0 if long_pause else FRAME_TICKS)
        if self._offset is None or not -transit.margin < self._offset - transit.target <= tolerance:
            self._offset = transit.target
        return self._offset

    def _shortfall(self) -> int:
        """How many ticks the next frame should wait to keep any margin, as when the talker's clock is slow."""
        assert self._next is not None
        return self._transit.usual - self._transit.margin + 1 - (self._now - FRAME_TICKS * self._next)

    def _go_on(self) -> bool:
        """Find the talkspurt's next 40 ms. False ends it."""
        assert self._next is not None
        if not self._frames and self._guesses < _MAX_GUESSES:
            self._decode(self._next + self._guesses, None)
            self._awaited.add(self._next + self._guesses)
            self._guesses += 1
            return True
        if not self._frames or min(self._frames) - self._next > _MAX_GUESSES:
            self._stop()
            return False
        number, guesses, self._guesses, self._awaited = self._next, self._guesses, 0, set()
        forgiven = guesses <= _FORGIVEN_FRAMES and self._shortfall() + FRAME_TICKS * guesses <= FRAME_TICKS
        for _ in range(guesses):
            if number in self._frames and not (forgiven and self._can_pass(number, 1)):
                break
            self.concealed += 1
            self._take(number)
            number += 1
        self._play(number)
        return True

    def _play(self, number: int) -> None:
        """Decode this frame, or if there is delay to shed, a later one."""
        for skips_left in reversed(range(_MAX_SKIPS)):
            excess = self._now - FRAME_TICKS * number - self._transit.target
            if excess < FRAME_TICKS:
                self._shedding, self._deadline = False, None
            self._shedding |= excess >= _EXCESS + self._transit.margin
            if self._deadline is None and excess >= _LAG + self._transit.margin:
                self._deadline = self._now + _PATIENCE
            forced = self._deadline is not None and self._now >= self._deadline
            while forced and excess >= FRAME_TICKS * (BLOCK_FRAMES + 1) and self._can_pass(number, BLOCK_FRAMES):
                for _ in range(BLOCK_FRAMES):  # A whole block can go without being decoded.
                    del self._frames[number]
                    number, excess, self.shed = number + 1, excess - FRAME_TICKS, self.shed + 1
            passable, arrived = self._can_pass(number, 1), number in self._frames
            self._take(number)
            if not (self._shedding and skips_left and passable and (self._in_pause or forced)):
                break
            number, self.shed = number + 1, self.shed + 1
        self._offset = self._now - FRAME_TICKS * number
        self.played += arrived
        self.concealed += not arrived

    def _can_pass(self, number: int, count: int) -> bool:
        """Whether these frames are here, and after them another of the same talkspurt."""
        entries = [self._frames.get(at) for at in range(number, number + count)]
        whole = count == 1 or number % BLOCK_FRAMES == 0
        return whole and all(entry and not entry.last for entry in entries) and number + count in self._frames

    def _take(self, number: int) -> None:
        entry = self._frames.pop(number, _Entry(LOST, False, False))
        self._next = number + 1
        if entry.last:
            self._stop()
        self._in_pause = self._decode(number, entry.frame)

    def _stop(self) -> None:
        self.talking, self._stopped = False, self._now
