"""Asks callers to move to another replica: all of them before an exit, or those of a room that is claimed there."""

import asyncio
import time
from collections.abc import Collection

from contextcodec.server.monitoring.logs import logger
from contextcodec.server.monitoring.monitor import Monitor
from contextcodec.server.settings import Settings
from contextcodec.server.transport.connection import Connection
from contextcodec.streaming.protocol import Close, Move, SessionError

MOVE_S = 10
"""A caller whose room is on another replica, and who has not gone there in this time, is closed."""
_NOTICE_S = 1
"""The time for a proxy to see that a draining server is not ready, before its callers come back to the proxy."""


class Drain:
    def __init__(self, settings: Settings, monitor: Monitor) -> None:
        self.begun = False
        self._timeout_s, self._calls = settings.drain_timeout_s, monitor.calls
        self._aliases: dict[Connection, str] = {}

    def add(self, caller: Connection, room_alias: str) -> None:
        self._aliases[caller] = room_alias
        caller.held.callback(self._aliases.pop, caller)

    async def run(self) -> None:
        """Admit nobody, ask callers to move, and wait for every call to end, or for the time to run out."""
        self.begun, started = True, time.monotonic()
        logger.info("draining", extra={"fields": {"calls": len(self._calls)}})
        while self._calls and (waited_s := time.monotonic() - started) < self._timeout_s:
            if waited_s > _NOTICE_S:
                for caller in self._aliases:
                    _ask_to_move(caller)
            await asyncio.sleep(0.1)
        logger.info("drained", extra={"fields": {"calls": len(self._calls)}})

    def give_up(self, room_aliases: Collection[str]) -> None:
        for caller, alias in self._aliases.items():
            if alias in room_aliases and not caller.asked_to_move:
                _ask_to_move(caller)
                error = SessionError(Close.RESTART, "this room is now on another server")
                caller.held.callback(asyncio.get_running_loop().call_later(MOVE_S, caller.stop, error).cancel)


def _ask_to_move(caller: Connection) -> None:
    if not caller.asked_to_move:
        caller.asked_to_move = True
        caller.post(Move())
