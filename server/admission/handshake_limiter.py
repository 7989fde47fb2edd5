"""Spaces out WebSocket handshakes. Each costs as much as ten frames, so a crowd would make every call late."""

import asyncio

from contextcodec.server.admission.load import Load

MAX_WAITING = 1000
_GAP_S = 0.002
"""Between handshakes on an idle server. It grows as the spare time shrinks."""
_LEAST_SPARE, _SPARE_WHEN_BEHIND = 0.1, 0.02


class HandshakeLimiter:
    def __init__(self, load: Load) -> None:
        self._load, self._turn, self._waiting = load, asyncio.Lock(), 0

    async def wait(self) -> bool:
        """Wait for a turn. False if too many are waiting."""
        if self._waiting >= MAX_WAITING:
            return False
        self._waiting += 1
        try:
            await self._turn.acquire()
        finally:
            self._waiting -= 1
        spare = _SPARE_WHEN_BEHIND if self._load.behind else max(1 - self._load.share, _LEAST_SPARE)
        asyncio.get_running_loop().call_later(_GAP_S / spare, self._turn.release)
        return True
