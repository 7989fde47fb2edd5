"""One talker's adaptive jitter buffer.

Its clock is the speaker's: `tick` is called for each 10 ms of output, and a packet's arrival is the count of ticks so
far. So an uneven sound device counts as jitter, and drift between two devices as a slow change in transit time.
Frame `n` plays at tick `4 * n + offset`. Every change of the offset bends the talker's rhythm, so it changes seldom.
Speech that comes after its time is played late, and the buffer then catches up.
"""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple, TypeAlias

from contextcodec.streaming.call.talkspurts import BLOCK_FRAMES, Speech
from contextcodec.streaming.call.transit import FRAME_TICKS, SECOND, TICK_MS, Transit
from contextcodec.streaming.codec.packing import LOST
from contextcodec.streaming.protocol import FRAME_NUMBERS

_MAX_SPAN, _BACKLOG = 200, 50
"""In frames. Speech this much older than the newest is stale, and is shed. A backlog this long goes with it."""
_MEMORY = 250
"""A packet may be this many frames behind the newest. Any other is ahead, and numbers have wrapped."""
_WRAP_TICKS = FRAME_TICKS * (FRAME_NUMBERS - 2 * _MEMORY)
"""After this long, the numbers may have come round to those that are remembered."""
_MAX_GUESSES = 8
_MAX_GAP = 50
"""The most frames that count as concealed when speech breaks off, since the talker may have stopped meanwhile."""
_LONG_PAUSE = SECOND // 2
_GENTLE_LAG, _FULL_LAG = 6, 48
"""The share of frames that are played quickly is the lag over `_FULL_LAG`. No lag counts as less than `_GENTLE_LAG`."""

Decode: TypeAlias = Callable[[int, int | None], object]
"""Decodes the frame with this number. `LOST` is concealed. None is a guess: it is concealed on a copy of the decoder's
state, since the frame may still come. Guesses in a row share the copy."""


class Output(StrEnum):
    FRAME = "frame"
    """Start to play the frame that was decoded last, even if the one before has not ended."""
    QUICK = "quick"
    """The same, but in three ticks."""
    MORE = "more"
    """Go on with that frame."""
    NOISE = "noise"


class _Entry(NamedTuple):
    frame: int
    lead: bool
    last: bool


class JitterBuffer:
    def __init__(self, decode: Decode) -> None:
        self.played = self.trimmed = self.concealed = self.shed = 0
        """Each of the talker's frames counts in one: heard; decoded, but a pause or a lead frame that was cut short or
        left out to save delay; replaced by made-up sound; or dropped."""
        self.late = 0
        """Frames that came after their time. They count in one of the others too."""
        self.talking = False
        self.in_pause = False
        """Whether the frame that was decoded last, guesses aside, is a pause. The decoder sets it by the next tick."""
        self._decode, self._transit = decode, Transit()
        self._frames: dict[int, _Entry] = {}
        self._known: dict[int, int] = {}  # Recent frames that came, and as `LOST` those that count as concealed.
        self._now = self._due = self._stopped = self._guesses = 0
        self._next: int | None = None  # The frames before this one have had their turn.
        self._intact = False  # Whether the decoder's state is ready for that frame.
        self._open = False  # Whether that frame belongs to the same talkspurt as the one before.
        self._begun = self._heard = False  # Whether a frame began in the last tick, and whether that frame had come.
        self._offset: int | None = None
        self._end: int | None = None  # The number after the newest frame's.
        self._arrived = 0  # The tick of the newest packet.
        self._overrun: int | None = None  # The tick in which a backlog last went stale.
        self._catching_up = False
        self._haste = 0  # It grows with the lag, and each `_FULL_LAG` of it makes one frame quick.

    @property
    def delay_ms(self) -> int:
        """How long the newest packet's last frame waits here. It includes the time to fill a packet."""
        return 0 if self._offset is None else TICK_MS * max(0, self._offset - self._transit.latest)

    @property
    def drained(self) -> bool:
        """Whether nothing more will be played until another packet comes."""
        return not self.talking and all(entry.lead for entry in self._frames.values())

    def push(self, speech: Speech) -> None:
        first = self._unwrap(speech)
        end = first + len(speech.frames)
        new = [number for number in range(first, end) if self._known.get(number, LOST) == LOST]
        if not new:
            return
        newest = self._end is None or end > self._end
        if speech.repaired and not speech.lead:
            self._transit.observe_repair(self._now, new[0], end - new[0], speech.last)
        elif newest and not speech.lead:
            self._transit.observe(self._now, first, end - first, speech.last)
        elif not speech.lead:
            self._transit.observe_overtaken(self._now, first, end - first)
        for number in new:
            lead = speech.lead and (number + 1) % BLOCK_FRAMES > 0
            self._store(number, _Entry(speech.frames[number - first], lead, speech.last and number == end - 1))
        if newest:
            self._end, self._arrived = end, self._now
            self._bound(first, end, speech.last)

    def tick(self) -> Output:
        """What the next 10 ms hold."""
        if self._begun:
            self._settle()
        output = Output.MORE if self._now < self._due else (self.talking and self._go_on()) or self._start()
        self._now += 1
        return output

    def close(self) -> None:
        """Count what will now never be played."""
        if self._begun:
            self._settle()
        self._shed(self._end or 0)

    def _unwrap(self, speech: Speech) -> int:
        """The first frame's number, counted on from the newest. No clock can tell the wraps, since either may stop."""
        if self._end is None:
            return speech.first
        least = self._end - _MEMORY
        first = least + (speech.first - least) % FRAME_NUMBERS
        if first >= self._end:
            return first
        pairs = [(self._known.get(number, LOST), frame) for number, frame in enumerate(speech.frames, first)]
        same = [known == frame for known, frame in pairs if known != LOST]
        wrapped = not all(same) if same else self._now - self._arrived >= _WRAP_TICKS
        return first + FRAME_NUMBERS * wrapped

    def _store(self, number: int, entry: _Entry) -> None:
        if self._next is not None and number < self._next:
            self.late += 1
            self.shed += number not in self._known
        else:
            self._frames[number] = entry
            if self._next is not None and number < self._next + self._guesses:
                self.late += 1
                if number == self._next:
                    self._due = self._now  # The guess has lasted long enough.
        self._known[number] = entry.frame

    def _bound(self, first: int, end: int, last: bool) -> None:
        """Drop what the newest packet has made stale."""
        if first - min(self._frames, default=first) > _MAX_SPAN:
            if len(self._frames) > _BACKLOG:
                self._overrun = self._now
            self._shed(first - _MAX_SPAN)
        if self._overrun == self._now:  # The speaker's clock may have stopped. Till it runs, only live speech is kept.
            self._shed(end if last else first - first % BLOCK_FRAMES)
        if len(self._known) > 2 * _MEMORY:
            self._known = {number: frame for number, frame in self._known.items() if number >= end - _MEMORY}

    def _start(self) -> Output:
        """Begin a talkspurt, or resume one that broke off, if its time has come."""
        if not self._frames or self.drained:
            return Output.NOISE
        offset, head = self._retime(), min(self._frames)
        if head % BLOCK_FRAMES and not (head == self._next and self._intact):
            head += -head % BLOCK_FRAMES  # These depend on the start of their block, which has until then to come.
        overdue = self._now - FRAME_TICKS * head - offset
        if overdue < 0:
            return Output.NOISE
        self._shed(head)
        while overdue > 0 and head in self._frames and self._frames[head].lead:
            self._take(head)
            head, overdue, self.trimmed = head + 1, overdue - FRAME_TICKS, self.trimmed + 1
        if overdue < 0 or head not in self._frames:
            return Output.NOISE
        self.talking, self._catching_up = True, self._catching_up and overdue > 0
        return self._play(head)

    def _retime(self) -> int:
        """The offset for a new talkspurt: the last one's, unless that is well off. A long pause hides a change."""
        transit, long_pause = self._transit, self._now - self._stopped >= _LONG_PAUSE
        most = transit.target + transit.tolerance + (0 if long_pause else FRAME_TICKS)
        if self._offset is None or not max(transit.least, transit.target - transit.size + 1) <= self._offset <= most:
            self._offset = transit.target
        return self._offset

    def _go_on(self) -> Output | None:
        """Find the talkspurt's next sound. None ends it."""
        number = self._next
        assert number is not None
        if not self._frames and self._guesses < _MAX_GUESSES:
            self._decode(number + self._guesses, None)
            self._guesses, self._due = self._guesses + 1, self._now + FRAME_TICKS
            return Output.FRAME
        if number not in self._frames and min(self._frames, default=number + _MEMORY) - number > _MAX_GUESSES:
            self._stop()
            return None
        if self.in_pause and not self._guesses and self._now - FRAME_TICKS * number < self._transit.least:
            return Output.NOISE  # The pause grows, as when the talker's clock is slow or repairs need a wait.
        for _ in range(self._guesses):  # Of the frames that are still missing, these have been heard as guesses.
            if number in self._frames:
                break
            self._take(number)
            number += 1
        return self._play(number)

    def _play(self, number: int) -> Output:
        """Decode this frame, and choose its pace."""
        self._begun, self._heard = True, number in self._frames
        self._take(number)
        self._offset = self._now - FRAME_TICKS * number
        lag = self._offset - self._transit.target
        self._catching_up = lag > (0 if self._catching_up else self._transit.tolerance + FRAME_TICKS)
        self._haste = self._haste + min(max(lag, _GENTLE_LAG), _FULL_LAG) if self._catching_up else 0
        if self._haste < _FULL_LAG:
            self._due = self._now + FRAME_TICKS
            return Output.FRAME
        self._haste, self._offset, self._due = self._haste - _FULL_LAG, self._offset - 1, self._now + FRAME_TICKS - 1
        return Output.QUICK

    def _settle(self) -> None:
        """Count the frame that has played for one tick. By now it is known to be a pause or not, even in a batch."""
        assert self._offset is not None
        rest = self._due - self._now
        if trim := self._catching_up and self.in_pause and self._offset - rest >= self._transit.target:
            self._offset, self._due = self._offset - rest, self._now
        if self._heard:
            self.trimmed += trim
            self.played += not trim
        self._begun = False

    def _take(self, number: int) -> None:
        """Give the decoder this frame, or tell it that the frame is lost."""
        if number not in self._frames:
            self._conceal(number, number + 1)
        self._decode(number, self._pop(number, intact=True))

    def _shed(self, end: int) -> None:
        """Drop the frames before this one."""
        for number in sorted(number for number in self._frames if number < end):
            self._pop(number, intact=False)
            self.shed += 1
            self._stop()

    def _pop(self, number: int, intact: bool) -> int:
        """It is this frame's turn. Any that it passes never came."""
        if self._next is not None and number > self._next:
            if self._open:  # After a pause, it is likely that only the talkspurt's last packet was lost.
                most = max(self._transit.size, _MAX_GUESSES) if self.in_pause else _MAX_GAP
                self._conceal(self._next, min(number, self._next + most))
            self._conceal(max(self._next, number - number % BLOCK_FRAMES), number)
        frame, _, last = self._frames.pop(number, (LOST, False, False))
        self._next, self._intact, self._open, self._guesses = number + 1, intact, not last, 0
        if last:
            self._stop()
        return frame

    def _conceal(self, first: int, end: int) -> None:
        for number in range(first, end):
            self.concealed += number not in self._known
            self._known[number] = LOST

    def _stop(self) -> None:
        self.talking, self._stopped = False, self._now
