"""How long a talker's packets take, and so how long their frames must wait in a jitter buffer.

Times are in ticks of 10 ms. Frame `n` plays at tick `4 * n + offset`. A transit time is a packet's arrival less its
last frame's place.
"""

from collections import deque
from dataclasses import dataclass
from itertools import islice

TICK_MS, FRAME_TICKS, SECOND = 10, 4, 100
_STALL = SECOND
"""A packet this much slower than the best was stalled. A delay that covered it would cost more than the break does."""
_JUMP = 3 * SECOND
"""With a transit time this far over the best, the best is found anew."""
_HISTORY_S, _FLOOR_S, _RARE_S = 20, 3, 3
"""Of the last 20 seconds that brought packets, the last 3 give the best transit, and the worst 3 are ignored."""
_DRIFT = 500
"""An old transit time is trusted less, by one tick in this many."""
_REPAIR_PACKETS, _RARE_REPAIRS = 400, 5
"""The repair wait suits the repairs among this many packets, but for the latest one in five."""
_MAX_LOST = 60
"""In frames. Repeats that come this far after the last fresh packet end a fade, which is no sign of a lossy link."""
_MAX_WAIT = 32
"""The repair wait is at most this, or one packet's length."""


@dataclass
class _Second:
    start: int
    best: int
    spread: int = 0


class Transit:
    """Finds the offset that packets need."""

    def __init__(self) -> None:
        self.least = self.target = self.tolerance = 0
        """Offsets from `least` to `tolerance` over `target` suit the link. `target` also suits the newest packet."""
        self.latest = 0
        """The newest packet's transit time."""
        self.size = self._count = 1
        """The frames in a packet."""
        self._floor = self._jitter = self._packets = self._first = 0
        self._spread: int | None = None  # The worst but for the rare ones, once there are enough to tell.
        self._seconds: deque[_Second] = deque(maxlen=_HISTORY_S)
        self._blamed: _Second | None = None
        self._repairs: deque[tuple[int, float]] = deque(maxlen=_REPAIR_PACKETS)  # Each one's packet, and its need.
        self._need = 0.0  # In ticks for each frame of a packet, so that the wait follows the packets' length.

    def observe(self, now: int, first: int, count: int, last: bool) -> None:
        """A packet came, and is the newest."""
        # One short packet, as before a change of bit rate, says nothing of the next.
        self.size, self._count = max(count, self._count), self._count if last else count
        self._packets, self._first = self._packets + 1, first
        while self._repairs and self._packets - self._repairs[0][0] > _REPAIR_PACKETS:
            self._repairs.popleft()
            self._weigh_repairs()
        self.latest = now - FRAME_TICKS * (first + count - 1)
        self._measure(now, self.latest)

    def observe_overtaken(self, now: int, first: int, count: int) -> None:
        """A packet came after a newer one."""
        transit = now - FRAME_TICKS * (first + count - 1)
        if not self._seconds or transit - self._floor <= _STALL:
            self._measure(now, transit)

    def observe_repair(self, now: int, first: int, count: int, last: bool) -> None:
        """Frames came as repeats. They say nothing of jitter or of packets' length."""
        transit = now - FRAME_TICKS * (first + count - 1)
        if not self._seconds or transit < self._floor:  # Even so, there is no better guide to the talker's clock.
            self.latest = transit
            self._measure(now, transit)
        elif not last and first - self._first <= _MAX_LOST:  # A talkspurt's end may have waited for the next one.
            lateness = now - FRAME_TICKS * (first + self.size - 1) - self._floor
            self._repairs.append((self._packets, lateness / self.size))
            self._weigh_repairs()
            self._aim()

    def _weigh_repairs(self) -> None:
        needs = sorted((need for _, need in self._repairs), reverse=True)
        self._need = needs[len(needs) // _RARE_REPAIRS] if needs else 0.0

    def _measure(self, now: int, transit: int) -> None:
        seconds = self._seconds
        if opened := not seconds or now - seconds[-1].start >= SECOND:
            seconds.append(_Second(now, transit))
        second = seconds[-1]
        floor = second.best = min(second.best, transit)
        for old in islice(reversed(seconds), 1, _FLOOR_S):
            floor = min(floor, old.best + (now - old.start) // _DRIFT)
        if transit - floor > _JUMP:  # The talker's clock stopped, or a silence outlasted the frame numbers.
            for old in seconds:
                old.best = floor = transit
        # On a thin link a stall's backlog takes seconds to drain. It is still one event, in its first second.
        blamed = self._blamed or second
        self._blamed = blamed if transit - floor > self._jitter + self.size else None
        if opened or transit - floor > blamed.spread:
            blamed.spread = max(blamed.spread, transit - floor)
            spreads = sorted([old.spread if old.spread <= _STALL else 0 for old in seconds], reverse=True)
            rare = min(len(spreads) // 4, _RARE_S)
            self._spread = spreads[rare] if rare else None
        self._floor, self._jitter = floor, self.size if self._spread is None else max(self._spread, self.size // 2)
        self._aim()

    def _aim(self) -> None:
        margin = self.size  # A tick for each frame: where packets are long, one packet in the way is a long wait too.
        filling = FRAME_TICKS * (self.size - 1)
        wait = min(int(self._need * self.size + 0.5), max(FRAME_TICKS * self.size, _MAX_WAIT))
        self.least = self._floor + filling + max(self._jitter, wait) + 1
        self.target = max(self.least, self._floor + filling + self._jitter + margin, self.latest + filling)
        self.tolerance = margin + self._jitter // 2
