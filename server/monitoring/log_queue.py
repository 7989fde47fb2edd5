"""The log's lines on their way out: a rate limit and a bounded queue, with no I/O and no clock."""

from collections import Counter, deque
from collections.abc import Hashable
from dataclasses import dataclass

MAX_LINES = 10_000
BURST_LINES, WINDOW_S = 10, 10
"""The most lines of one kind in a window, which opens with the first."""
QUEUE_FULL, RATE_LIMIT, UNWRITABLE = "queue_full", "rate_limit", "unwritable"

Fields = dict[str, str | int]


@dataclass
class _Window:
    start: float
    about: Fields
    count: int = 0


class LogQueue:
    """When it is full, the new line is dropped. Lines with a rate limit may take only half of it."""

    def __init__(self) -> None:
        self.lines: deque[bytes] = deque()
        self.dropped = Counter({QUEUE_FULL: 0, RATE_LIMIT: 0, UNWRITABLE: 0})
        self._reported = 0  # Of those dropped from a full queue.
        self._windows: dict[Hashable, _Window] = {}

    def allows(self, kind: Hashable, about: Fields, now: float) -> bool:
        """Whether a line is within the rate limit. `kind` is from a fixed set, and `about` names it in a report."""
        window = self._windows.setdefault(kind, _Window(now, about))
        window.count += 1
        self.dropped[RATE_LIMIT] += window.count > BURST_LINES
        return window.count <= BURST_LINES

    def put(self, line: bytes, limited: bool) -> None:
        if len(self.lines) < (MAX_LINES // 2 if limited else MAX_LINES):
            self.lines.append(line)
        else:
            self.dropped[QUEUE_FULL] += 1

    def reports(self, now: float) -> list[Fields]:
        """Close the windows that have run out, and say what was dropped since the last time."""
        reports: list[Fields] = []
        for kind, window in list(self._windows.items()):
            if now - window.start >= WINDOW_S:
                del self._windows[kind]
                if window.count > BURST_LINES:
                    reports.append({"reason": RATE_LIMIT, "lines": window.count - BURST_LINES, **window.about})
        if not self.lines and (new := self.dropped[QUEUE_FULL] - self._reported):
            self._reported += new
            reports.append({"reason": QUEUE_FULL, "lines": new})
        return reports
