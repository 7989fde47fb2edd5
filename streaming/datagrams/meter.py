"""What the arrivals of datagrams say of the link that brought them: its loss and its capacity. Times are in seconds."""

import math
import statistics
from collections import deque

from contextcodec.streaming.datagrams.format import ahead
from contextcodec.streaming.limits import MAX_DEPTH

WIDE = 2_000_000
"""Bytes a second that stand for any link too wide to time."""
_MEMORY, _TOLERATED = 400, 3
"""Of this many datagrams, so many may be beyond the repeats' reach before they go deeper."""
_OUTAGE = 12
"""A longer run of losses is a fade, against which repeats do nothing."""
_PAIRS, _LEAST_GAP_S = 5, 0.003
_WINDOW_S, _WINDOWS = 1.5, 40
_QUEUE_MS, _GROWTH_MS, _OVERFLOW = 250, 40, 0.2
_PASSING_BYTES = 250
"""So much in the way is no queue: it may be only the WebSocket's heartbeat, which on a thin link takes a second."""
_BACKLOG_MS, _DRAINING = 700, 0.75
"""With this long a queue, only this share of a full link's rate is offered, so that it drains."""
_PATIENCE_S, _MAX_PATIENCE_S = 30, 480
"""How long a full link's rate is believed before more is tried. Each try that fails doubles it."""
_DOUBLING_S, _MAX_DOUBLINGS = 15, 14
"""Then the rate grows slowly, so that a link which is still full is overrun by one step only."""


class Loss:
    def __init__(self) -> None:
        self.newest: int | None = None
        """The highest sequence number, counted on past its wrap."""
        self._first = 0
        self._missing: dict[int, None] = {}  # In order.

    def observe(self, sequence: int) -> int:
        """Returns how far this datagram is past the newest. More than 1 is a gap, and less is reordering."""
        if self.newest is None:
            self.newest = self._first = sequence
            return 1
        step = ahead(sequence, self.newest)
        if step < 1:
            self._missing.pop(self.newest + step, None)
            return step
        if 1 < step <= _OUTAGE + 1:
            self._missing.update(dict.fromkeys(range(self.newest + 1, self.newest + step)))
        self.newest += step
        while self._missing and (oldest := next(iter(self._missing))) <= self.newest - _MEMORY:
            del self._missing[oldest]
        return step

    @property
    def share(self) -> float:
        return 0 if self.newest is None else len(self._missing) / min(self.newest - self._first + 1, _MEMORY)

    @property
    def depth(self) -> int:
        """How many earlier packets each should repeat. A packet is beyond repair if that many after it are lost too."""
        beyond = list(self._missing)
        for depth in range(1, MAX_DEPTH):
            beyond = [number for number in beyond if number + depth in self._missing]
            if len(beyond) <= _TOLERATED:
                return depth if self._missing else 0
        return MAX_DEPTH


class Capacity:
    """Two datagrams that leave together arrive as far apart as the link takes to send the second.

    A shaper that allows bursts hides that, and other traffic takes a share. Both show as a queue that grows, and then
    the capacity is what gets through. Loss alone says nothing, and nor does one step in delay, as in a handover.
    """

    def __init__(self) -> None:
        self._pairs: deque[float] = deque(maxlen=_PAIRS)
        self._arrived = self._opened = -math.inf
        self._transit: int | None = None
        self._bests: deque[float] = deque(maxlen=_WINDOWS)  # Each window's least transit time.
        self._best, self._bytes, self._count, self._steps, self._growing = math.inf, 0, 0, 0, 0
        self._queue_ms = self._full_rate = 0.0
        self._full_until, self._patience_s = -math.inf, _PATIENCE_S

    def observe(self, clock: int, size: int, step: int, paired: bool, now: float) -> None:
        """`size` is on the wire, and `step` is from `Loss.observe`."""
        if paired and step == 1 and self._transit is not None:
            gap_s = now - self._arrived
            self._pairs.append(size / gap_s if gap_s > _LEAST_GAP_S else WIDE)
        transit = round(1000 * now) - clock
        self._transit = transit if self._transit is None else self._transit + ahead(transit, self._transit)
        self._best, self._arrived = min(self._best, self._transit), now
        self._bytes, self._count, self._steps = self._bytes + size, self._count + 1, self._steps + max(step, 0)
        if now - self._opened >= _WINDOW_S:
            self._close_window(now)

    def estimate(self, least: float, now: float) -> int:
        """In bytes a second, or 0 if unknown. A pair that says under `least` was held up by something else."""
        rate = max(statistics.median_high(self._pairs), least) if self._pairs else 0
        if (doublings := max(now - self._full_until, 0) / _DOUBLING_S) < _MAX_DOUBLINGS:
            share = _DRAINING if self._queue_ms > _BACKLOG_MS else 2**doublings
            rate = min(rate or WIDE, self._full_rate * share)
        return min(math.ceil(rate), WIDE)

    def _close_window(self, now: float) -> None:
        self._growing = self._growing + 1 if self._bests and self._best > self._bests[-1] + _GROWTH_MS else 0
        self._bests.append(self._best)
        overflowing = self._count < (1 - _OVERFLOW) * self._steps and self._steps - self._count > _TOLERATED
        steady = now - self._opened < 2 * _WINDOW_S  # Or else the link stopped for a while.
        passing_ms = 1000 * _PASSING_BYTES / statistics.median_high(self._pairs or [WIDE])
        self._queue_ms = self._best - min(self._bests) - passing_ms
        if self._queue_ms > _QUEUE_MS and (self._growing > 1 or overflowing) and steady:
            if now >= self._full_until:
                again = now < self._full_until + 3 * _DOUBLING_S
                self._patience_s = min(2 * self._patience_s, _MAX_PATIENCE_S) if again else _PATIENCE_S
            self._full_rate, self._full_until = self._bytes / (now - self._opened), now + self._patience_s
        self._opened, self._best, self._bytes, self._count, self._steps = now, math.inf, 0, 0, 0
