"""Signals that arrive once and in order, however often the WebSocket is replaced. They are numbered by counting."""

import math
from collections import deque
from itertools import islice

from contextcodec.gateway.trunk.protocol import Control, Entry
from contextcodec.streaming.protocol import Close, SessionError

MAX_UNACKNOWLEDGED = 1 << 14
"""With more signals waiting than this, the trunk is given up."""
_BATCH = 256
_DRIFT = 0.001
"""No two clocks part faster than this."""


class Outbox:
    """Keeps each signal until the other end has counted it."""

    def __init__(self) -> None:
        self.acknowledged = 0
        self._kept: deque[tuple[float, Entry]] = deque()
        self._written = 0  # How many of them this socket has had.

    @property
    def made(self) -> int:
        return self.acknowledged + len(self._kept)

    @property
    def has_unwritten(self) -> bool:
        return self._written < len(self._kept)

    def put(self, entry: Entry, now: float) -> None:
        self._kept.append((now, entry))

    def take(self) -> tuple[float, list[Entry]]:
        """The next message's signals, and when the first was made."""
        batch = list(islice(self._kept, self._written, self._written + _BATCH))
        self._written += len(batch)
        return batch[0][0], [entry for _, entry in batch]

    def acknowledge(self, count: int) -> None:
        if not self.acknowledged <= count <= self.acknowledged + self._written:
            raise SessionError(Close.BAD_MESSAGE, "the count of signals received is impossible")
        for _ in range(count - self.acknowledged):
            self._kept.popleft()
        self._written, self.acknowledged = self._written - (count - self.acknowledged), count

    def resume(self, count: int) -> None:
        """On a new socket, whatever comes after this count is written again."""
        self._written = len(self._kept)
        self.acknowledge(count)
        self._written = 0


class FarClock:
    """Tells how much longer a message took than the quickest ones do. The two clocks need not agree."""

    def __init__(self) -> None:
        self._transit_s, self._at = math.inf, 0.0

    def lateness_s(self, clock_ms: int, now: float) -> float:
        transit_s = now - clock_ms / 1000
        self._transit_s, self._at = min(transit_s, self._transit_s + _DRIFT * (now - self._at)), now
        return transit_s - self._transit_s

    def correct(self, pong: Control, round_trip_s: float, now: float) -> None:
        """A pong is no older than its ping, so any more lateness is the other clock's, as after a suspension."""
        self._transit_s = max(self._transit_s, now - pong.clock_ms / 1000 - round_trip_s)
