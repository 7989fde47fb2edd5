"""The pings on a trunk's WebSocket. Its buffer holds minutes of speech, so only a ping shows a backlog or a death."""

import math

from contextcodec.streaming.datagrams.meter import WIDE

PING_S, BACKLOG_S, SILENT_S = 2.0, 2.0, 10.0
"""A ping that is `BACKLOG_S` later than the quickest one waits in a queue. One that takes `SILENT_S` is lost."""
_PADDING_BYTES, _PADDED_PINGS, _LEAST_GAP_S = 500, 3, 0.02


class Heartbeat:
    """For one socket. One ping is on its way at a time."""

    def __init__(self) -> None:
        self.best_s = SILENT_S
        self.padding = 0
        """The bytes to add to the ping that is on its way."""
        self._sent_at, self._waiting = -math.inf, False
        self._padded_s: list[float] = []

    @property
    def has_answered(self) -> bool:
        return self.best_s < SILENT_S

    @property
    def has_measured(self) -> bool:
        return len(self._padded_s) >= _PADDED_PINGS

    @property
    def capacity(self) -> int:
        """In bytes a second away from this end, by how much longer padding makes a ping. 0 if it is unknown."""
        if not self._padded_s:
            return 0
        gap_s = min(self._padded_s) - self.best_s
        return math.ceil(_PADDING_BYTES / gap_s) if gap_s > _LEAST_GAP_S else WIDE

    def ping(self, now: float, every_s: float, padded: bool = False) -> bool:
        """Whether to send one now. If so, it counts as sent."""
        if self._waiting or now - self._sent_at < every_s:
            return False
        self._sent_at, self._waiting, self.padding = now, True, _PADDING_BYTES * padded
        return True

    def pong(self, now: float) -> float | None:
        """The round trip, if a ping without padding was waiting."""
        waited, round_trip_s, self._waiting = self._waiting, now - self._sent_at, False
        if waited and self.padding:
            self._padded_s.append(round_trip_s)
        elif waited:
            self.best_s = min(self.best_s, round_trip_s)
            return round_trip_s
        return None

    def waited_s(self, now: float) -> float:
        return now - self._sent_at if self._waiting else 0.0

    def behind(self, now: float) -> bool:
        return self.waited_s(now) > self.best_s + BACKLOG_S
