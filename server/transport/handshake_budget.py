"""Bounds the QUIC handshakes that strangers can ask for. A refused page stays on its WebSocket."""

import itertools

ADMIT_S = 25
"""A connection has this long to name a peer's path."""
MOST, MOST_A_HOST = 256, 12
_GAP_S, _BURST = 0.02, 10


class HandshakeBudget:
    """A handshake takes a ticket, which comes back after `ADMIT_S`, or as soon as it proves to be a caller's."""

    def __init__(self) -> None:
        self._tickets: dict[int, tuple[str, float]] = {}
        self._numbers, self._busy_until = itertools.count(), -float("inf")

    def take(self, host: str, offers: int, now: float) -> int | None:
        if self._busy_until - now > _BURST * _GAP_S:
            return None
        while self._tickets and self._tickets[oldest := next(iter(self._tickets))][1] <= now:
            del self._tickets[oldest]
        if len(self._tickets) >= min(MOST, MOST_A_HOST + 2 * offers):
            return None
        if [holder for holder, _ in self._tickets.values()].count(host) >= MOST_A_HOST:
            return None
        self._busy_until = max(self._busy_until, now) + _GAP_S
        self._tickets[ticket := next(self._numbers)] = (host, now + ADMIT_S)
        return ticket

    def refund(self, ticket: int) -> None:
        self._tickets.pop(ticket, None)
