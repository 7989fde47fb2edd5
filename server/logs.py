"""The log: one JSON object a line, and one such line for each call."""

import json
import logging
import statistics
import time
from datetime import UTC, datetime

from contextcodec.server.records import Record

logger = logging.getLogger("contextcodec.server")


def log_call(record: Record, close: str, reason: str = "", **details: str | None) -> None:
    """Nothing that is given here may hold audio, a token, a key, a name or a room's whole id."""
    trips = record.round_trips_ms
    fields = {
        "call": record.id,
        "mode": record.kind,
        "room": record.room,
        "seconds": round(time.monotonic() - record.started, 1),
        "close": close,
        "reason": reason,
        "round_trip_ms": statistics.median_low(trips) if trips else None,
        "buffer_ms": record.buffer_ms,
    }
    known = {name: value for name, value in (fields | details).items() if value not in (None, "")}
    logger.info("call ended", extra={"fields": known | record.counts()._asdict()})


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


def log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
