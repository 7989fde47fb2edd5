"""The log: one JSON object a line, and one such line for each call. Logging never waits for its reader."""

import functools
import json
import logging
import math
import os
import select
import statistics
import threading
import time
from collections.abc import Mapping
from datetime import UTC, datetime

from contextcodec.server.monitoring.call_stats import CallStats
from contextcodec.server.monitoring.log_queue import UNWRITABLE, Fields, LogQueue

logger = logging.getLogger("contextcodec.server")

_STDERR = 2
_WAKE_S = 1
_EXIT_PATIENCE_S = 1
"""At exit, the lines that wait are given up once the reader has taken none for this long."""
_queue = LogQueue()


def dropped_lines() -> Mapping[str, int]:
    """In this process, by reason."""
    return _queue.dropped


def log_call(record: CallStats, close: str, reason: str = "", *, admitted: bool, **details: str | int | None) -> None:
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
    logger.info("call ended", extra={"fields": known | record.counts()._asdict(), "refused": not admitted})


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


class _Writer(logging.Handler):
    """Writes to standard error from a thread. Refusals, warnings and errors have a rate limit: anyone can cause them.

    `logging.handlers.QueueListener` would wait for ever at exit for a reader that has stopped.
    """

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(JsonLines())
        self._changed = threading.Condition(threading.RLock())
        self._written = 0
        threading.Thread(target=self._run, name="log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        limited = record.levelno >= logging.WARNING or getattr(record, "refused", False)
        try:
            with self._changed:
                if not limited or self._allows(record):
                    _queue.put(self._line(record), limited)
                    self._changed.notify_all()
        except Exception:  # `handleError` would write to standard error itself, and might wait.
            logger.exception("a line could not be logged")

    def flush(self) -> None:
        """`logging` calls it at exit."""
        with self._changed:
            if self._drain():
                self._report(math.inf)
                self._drain()

    def _allows(self, record: logging.LogRecord) -> bool:
        self._report(now := time.monotonic())  # The thread cannot close windows while it waits for the reader.
        close = getattr(record, "fields", {}).get("close")
        about: Fields = {"like": record.getMessage()} | ({"close": close} if close else {})
        return _queue.allows((record.pathname, record.lineno, close), about, now)

    def _line(self, record: logging.LogRecord) -> bytes:
        return f"{self.format(record)}\n".encode()

    def _report(self, now: float) -> None:
        for fields in _queue.reports(now):
            record = logging.makeLogRecord({"levelname": "WARNING", "msg": "log lines dropped", "fields": fields})
            _queue.put(self._line(record), limited=False)
            self._changed.notify_all()

    def _drain(self) -> bool:
        before = None
        while _queue.lines and self._written != before:
            before = self._written
            self._changed.wait_for(lambda: not _queue.lines, _EXIT_PATIENCE_S)
        return not _queue.lines

    def _run(self) -> None:
        while True:
            with self._changed:
                self._report(time.monotonic())
                if not self._changed.wait_for(lambda: _queue.lines, _WAKE_S):
                    continue
            _write(_queue.lines[0])
            with self._changed:
                _queue.lines.popleft()
                self._written += 1
                self._changed.notify_all()


def _write(data: bytes) -> None:
    """Not through `sys.stderr`, whose lock Python needs at exit."""
    while data:
        try:
            data = data[os.write(_STDERR, data) :]
        except BlockingIOError:  # Whoever shares the pipe may have made it non-blocking.
            select.select([], [_STDERR], [])
        except OSError:  # The reader has gone, or the disk is full.
            _queue.dropped[UNWRITABLE] += 1
            return


@functools.cache  # The queue has one writer.
def log_to_stderr() -> None:
    logging.basicConfig(level=logging.INFO, handlers=[_Writer()])
    logging.captureWarnings(True)
