"""What the dashboard shows: a point for each second of the last five minutes, and the worst calls now."""

import heapq
import secrets
import time
from collections import Counter, deque
from typing import Any, NamedTuple

from contextcodec import __version__
from contextcodec.server.monitoring.call_stats import CallStats, Counts, Kind
from contextcodec.server.monitoring.dashboard.faults import Fault, Trouble, cause_of, damaged_share, fault_of
from contextcodec.server.monitoring.latency import DEADLINE_S, WINDOW, Stage, combined_p99
from contextcodec.server.monitoring.monitor import Monitor

_POINTS, _WORST_CALLS = 300, 8
_SERVER_STAGES = (Stage.CPU_WAIT, Stage.QUEUE, Stage.INFERENCE)
_GRAVITY = {fault: len(Fault) - index for index, fault in enumerate(Fault)}


class _Reading(NamedTuple):
    time: float
    counts: Counts
    live: int
    overdue: int


class Status:
    def __init__(self, monitor: Monitor) -> None:
        self.troubles: list[Trouble] = []
        self._monitor, self._started, self._instance = monitor, time.monotonic(), secrets.token_hex(4)
        self._readings = deque([self._read()], maxlen=WINDOW + 1)
        self._windows: dict[CallStats, deque[Counts]] = {}
        self._points: deque[dict[str, Any]] = deque(maxlen=_POINTS)
        self._closes = deque([monitor.closes.copy()], maxlen=_POINTS)

    def update(self) -> None:
        """Call it after each of the monitor's folds."""
        now, old = time.monotonic(), self._windows
        self._windows = {record: old.get(record) or deque(maxlen=WINDOW + 1) for record in self._monitor.calls}
        self.troubles = []
        for record, window in self._windows.items():
            window.append(record.counts())
            if fault := fault_of(record, window[0], window[len(window) // 2], window[-1], now):
                self.troubles.append(Trouble(record, fault))
        self._readings.append(self._read())
        self._closes.append(self._monitor.closes.copy())
        self._points.append(self._point())

    def snapshot(self, after: float) -> dict[str, Any]:
        """For JSON. It has only the points that are later than `after`, in seconds since the start."""
        monitor, now = self._monitor, time.monotonic()
        delays = self._points[-1]["delays"] if self._points else {}
        server_ms = combined_p99([delays[stage] for stage in _SERVER_STAGES if delays.get(stage)])
        cause, suspects = cause_of(server_ms, self.troubles)
        faults, recent = dict(self.troubles), monitor.closes - self._closes[0]

        def badness(record: CallStats) -> tuple[int, int, int]:
            counts = self._windows[record][-1] - self._windows[record][0]
            delay_ms = (record.round_trips_ms or [0])[-1] // 2 + (record.buffer_ms or 0)
            harm = max(counts.concealed, counts.late) + counts.lost
            return _GRAVITY[faults[record]] if record in faults else 0, harm, delay_ms

        worst = heapq.nlargest(_WORST_CALLS, self._windows, key=badness)
        return {
            "instance": self._instance,
            "version": __version__,
            "model": monitor.model_id,
            "uptime_s": now - self._started,
            "deadline_ms": 1000 * DEADLINE_S,
            "cause": {"kind": cause, "server_ms": server_ms, "count": len(suspects)}
            | {"call": suspects[0].id if suspects else None},
            "points": [point for point in self._points if point["time"] > after],
            "closes": {reason: [recent[reason], total] for reason, total in monitor.closes.items() if total},
            "worst": [self._row(record, faults.get(record), now) for record in worst],
        }

    def _read(self) -> _Reading:
        monitor = self._monitor
        return _Reading(time.monotonic(), monitor.totals(), monitor.frames_live, monitor.frames_overdue)

    def _point(self) -> dict[str, Any]:
        monitor, first, last = self._monitor, self._readings[0], self._readings[-1]
        counts, kinds = last.counts - first.counts, Counter(record.kind for record in monitor.calls)
        seconds = max(last.time - first.time, 1)
        return {
            "time": last.time - self._started,
            "delays": {stage: histogram.percentiles_ms() for stage, histogram in monitor.delays.items()},
            "sessions": monitor.sessions_open(),
            "limit": monitor.session_limit(),
            "callers": kinds[Kind.ROOM],
            "rooms": monitor.room_count(),
            "load": round(monitor.load(), 3),
            "troubled": len(self.troubles),
            "overdue": (last.overdue - first.overdue) / max(last.live - first.live, 1),
            "damaged": damaged_share(counts),
            "rates": {name: round(count / seconds, 1) for name, count in counts._asdict().items()},
        }

    def _row(self, record: CallStats, fault: Fault | None, now: float) -> dict[str, Any]:
        window = self._windows[record]
        counts = window[-1] - window[0]
        return {
            "id": record.id,
            "kind": record.kind,
            "room": record.room,
            "seconds": round(now - record.started),
            "fault": fault,
            "network_ms": record.round_trips_ms[-1] / 2 if record.round_trips_ms else None,
            "buffer_ms": record.buffer_ms,
            "carrier": record.carrier,
            "link_loss": record.link_loss,
            "damaged": damaged_share(counts),
            "withheld": counts.slow_listener + counts.too_fast,
            "wire_bits": 8 * (counts.wire_in + counts.wire_out) / max(len(window) - 1, 1),
        }
