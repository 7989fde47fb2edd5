"""Spaces out WebSocket handshakes. Each costs as much as ten frames, so a crowd would make every call late."""

import asyncio
from collections.abc import Callable

from contextcodec.server.admission.load import Load

MAX_WAITING = 1000
_GAP_S = 0.002
"""Between handshakes on an idle server. It grows as the spare time shrinks."""
_LEAST_SPARE, _SPARE_WHEN_BEHIND = 0.1, 0.02


class HandshakeLimiter:
    def __init__(self, load: Load) -> None:
        self._load = load
        self._waiting: dict[Callable[[], None], None] = {}
        self._open = True

    def enter(self, handshake: Callable[[], None]) -> bool:
        """Run it now, or in its turn. False if too many are waiting."""
        if len(self._waiting) >= MAX_WAITING:
            return False
        self._waiting[handshake] = None
        if self._open:
            self._turn()
        return True

    def leave(self, handshake: Callable[[], None]) -> None:
        self._waiting.pop(handshake, None)

    def _turn(self) -> None:
        self._open = not self._waiting
        if self._waiting:
            spare = _SPARE_WHEN_BEHIND if self._load.behind else max(1 - self._load.share, _LEAST_SPARE)
            asyncio.get_running_loop().call_later(_GAP_S / spare, self._turn)
            handshake = next(iter(self._waiting))
            self.leave(handshake)
            handshake()
