"""Warnings that anyone on the network can cause, and so must not be able to fill the log with."""

import logging
import math

logger = logging.getLogger("contextcodec.gateway")

_QUIET_S = 10


class Complaints:
    def __init__(self) -> None:
        self._last: dict[str, float] = {}

    def add(self, now: float, template: str, *values: object) -> None:
        """Log it, unless the same template was logged a moment ago."""
        if now - self._last.get(template, -math.inf) >= _QUIET_S:
            self._last[template] = now
            logger.warning(template, *values)
