"""Repeats of earlier packets: the sender adds them, and the receiver keeps only the frames that it lacks."""

import itertools
import math
from collections import deque
from collections.abc import Sequence
from typing import TypeAlias

from contextcodec.streaming.call.talkspurts import Speech
from contextcodec.streaming.datagrams.format import MAX_RUN_FRAMES, Run
from contextcodec.streaming.limits import MAX_DEPTH
from contextcodec.streaming.protocol import FRAME_NUMBERS, MAX_PACKET_FRAMES, frames_ahead

Spoken: TypeAlias = tuple[int, Speech]
"""A stream's number, and its speech."""

_WINDOW_FRAMES, _FORGET_S = 512, 30
"""Frames are known as seen this far back, and for this long: frame numbers wrap."""
_WINDOW = (1 << _WINDOW_FRAMES) - 1
_MAX_STREAMS = 8192


def as_run(stream: int, speech: Speech, *, again: bool = False) -> Run:
    repeats = len(speech.frames) if again or speech.repaired else 0
    return Run(stream, speech.first, speech.bitrate, speech.frames, repeats, speech.lead, speech.last)


class Repeater:
    def __init__(self) -> None:
        self._sent: deque[Sequence[Spoken]] = deque(maxlen=MAX_DEPTH)

    def runs(self, spoken: Sequence[Spoken], depth: int) -> list[Run]:
        """What the next datagram holds: the speech of the `depth` before it, and this."""
        runs: list[Run] = []
        newest: dict[int, int] = {}  # The place of each stream's last run.
        for packets in (*self._owed(depth), spoken):
            for stream, speech in packets:
                run = as_run(stream, speech, again=packets is not spoken)
                if stream in newest and (both := _join(runs[newest[stream]], run)):
                    runs[newest[stream]] = both
                else:
                    newest[stream] = len(runs)
                    runs.append(run)
        if depth:
            self._sent.append(spoken)
        else:
            self.skip(spoken)
        return runs

    def skip(self, spoken: Sequence[Spoken]) -> None:
        """In place of `runs`, for speech that left with no repeats."""
        self._sent.clear()  # What was not repeated in its time is stale by the next chance.
        self._sent.append(spoken)

    def longest_owed(self, depth: int) -> int:
        """The frames of the longest packet that has yet to be repeated, or 0."""
        return max((len(speech.frames) for packets in self._owed(depth) for _, speech in packets), default=0)

    def clear(self) -> None:
        self._sent.clear()

    def _owed(self, depth: int) -> list[Sequence[Spoken]]:
        return list(self._sent)[-depth:] if depth else []


def _join(earlier: Run, later: Run) -> Run | None:
    count = len(earlier.frames)
    if (
        earlier.repeats < count
        or earlier.last
        or (earlier.bitrate, earlier.lead) != (later.bitrate, later.lead)
        or frames_ahead(later.first, earlier.first) != count
        or count + len(later.frames) > MAX_RUN_FRAMES
    ):
        return None
    return later._replace(first=earlier.first, frames=earlier.frames + later.frames, repeats=count + later.repeats)


class Sieve:
    """Lets each frame of each stream through once, by whichever carrier it comes first."""

    def __init__(self) -> None:
        # The number after the newest frame's, a bit for each frame before that, lowest first, and when it came.
        self._streams: dict[int, tuple[int, int, float]] = {}

    def sift(self, run: Run, now: float) -> list[Speech]:
        count = len(run.frames)
        end, seen, heard = self._streams.pop(run.stream, (0, 0, -math.inf))
        step = frames_ahead(run.first + count, end)
        if now - heard > _FORGET_S or step < count - _WINDOW_FRAMES:
            end, seen, step = run.first + count, 0, 0
        elif step > 0:
            end, seen, step = end + step, seen << step & _WINDOW, 0
        known, whole = seen >> -step, (1 << count) - 1
        self._streams[run.stream] = end, seen | whole << -step, now
        if len(self._streams) > _MAX_STREAMS:
            del self._streams[next(iter(self._streams))]
        if known & whole == whole ^ whole >> run.repeats and run.repeats < count:  # As nearly always.
            return [_piece(run, run.repeats, count)]
        # Repeats are kept apart from the packet itself, and cut to a packet's greatest length.
        parts = (at // MAX_PACKET_FRAMES if at < run.repeats else -1 for at in range(count))
        pieces, start = [], 0
        for (is_known, _), group in itertools.groupby((known >> count - 1 - at & 1, x) for at, x in enumerate(parts)):
            stop = start + len(list(group))
            if not is_known:
                pieces.append(_piece(run, start, stop))
            start = stop
        return pieces

    def forget(self, stream: int) -> None:
        """Its number may now stand for a new stream."""
        self._streams.pop(stream, None)


def _piece(run: Run, start: int, stop: int) -> Speech:
    first, last = (run.first + start) % FRAME_NUMBERS, run.last and stop == len(run.frames)
    return Speech(first, run.bitrate, run.frames[start:stop], run.lead, last, start < run.repeats)
