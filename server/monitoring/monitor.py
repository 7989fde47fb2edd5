"""Where sessions, rooms and phone calls report. A report is an append or an addition; `run` does the sums."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from contextcodec.server.monitoring.call_stats import CallStats, Counts, Kind
from contextcodec.server.monitoring.latency import DEADLINE_S, Histogram, Stage
from contextcodec.streaming.datagrams.format import DROPS
from contextcodec.streaming.protocol import Close, Report

_PULSE_S, _PULSES_A_FOLD = 0.02, 50
_STALL_S = 0.012
"""A timer that is this late was held up by more than the event loop's usual work."""
_MAX_STEPS = 20_000
"""Steps that wait for `fold`. It takes them each second, so this only bounds an owner that never calls `run`."""


class Monitor:
    def __init__(self, model_id: str, max_sessions: int) -> None:
        self.model_id = model_id
        self.session_limit: Callable[[], int] = lambda: max_sessions
        """How many sessions, or phone calls, this process would carry at once."""
        self.load: Callable[[], float] = lambda: self.sessions_open() / self.session_limit()
        """The share of its capacity that is in use. At 1 it refuses."""
        self.room_count: Callable[[], int] = lambda: 0
        self.vital_tasks: list[asyncio.Task[None]] = []
        """If one of them ends, the process is not healthy."""
        self.calls: set[CallStats] = set()
        self.closes = Counter({reason.name.lower(): 0 for reason in Close} | {"moved": 0})
        self.datagram_drops = Counter(dict.fromkeys(DROPS, 0))
        self.delays = {stage: Histogram() for stage in Stage}
        self.steps = self.frames_encoded = self.frames_decoded = self.frames_live = self.frames_overdue = 0
        self._steps: deque[tuple[float, float, Sequence[float]]] = deque(maxlen=_MAX_STEPS)
        self._past = Counts._make(0 for _ in Counts._fields)
        self._pulse_due, self._stalled_until = np.inf, 0.0

    def admit(self, record: CallStats) -> None:
        """The call has begun."""
        self.calls.add(record)

    def end(self, record: CallStats, reason: str) -> bool:
        """The call is over, or with False was refused. `reason` comes from a fixed set, since it becomes a label."""
        admitted = record in self.calls
        self.calls.discard(record)
        self.closes[reason] += 1
        self._past = _total([self._past, record.counts()])
        return admitted

    def drop(self, reason: str) -> None:
        """A datagram was dropped. `reason` comes from a fixed set."""
        self.datagram_drops[reason] += 1

    def step(self, started: float, ended: float, arrivals: Sequence[float], encoded: int = 0, decoded: int = 0) -> None:
        """One step of the engine. Times are `time.perf_counter`'s.

        `arrivals` has, for each live frame, when it was ready for the engine. It is kept, so it must not change.
        """
        self.steps += 1
        self.frames_encoded += encoded
        self.frames_decoded += decoded
        if len(arrivals):
            self._steps.append((started, ended, arrivals))

    def report(self, record: CallStats, report: Report | None) -> None:
        """A client's ping has come, with or without its figures."""
        if report:
            if report.round_trip_ms and not record.delayed_here:
                self._add_round_trip(record, report.round_trip_ms)
            self.playout(record, report)
        record.delayed_here, record.reported = self._stalled(), time.monotonic()

    def round_trip(self, record: CallStats, seconds: float) -> None:
        """One that this process timed itself, and that has just ended."""
        if not self._stalled():
            self._add_round_trip(record, round(1000 * seconds))

    def playout(self, record: CallStats, report: Report) -> None:
        """A jitter buffer's figures since the last time. The round trip is not read."""
        record.buffer_ms = report.buffer_ms if report.played else None
        if report.played:
            self.delays[Stage.JITTER_BUFFER].pending.append(report.buffer_ms / 1000)
        record.played += report.played
        record.concealed += report.concealed
        record.late += report.late
        record.lost += report.lost

    def _add_round_trip(self, record: CallStats, round_trip_ms: int) -> None:
        record.round_trips_ms.append(round_trip_ms)
        self.delays[Stage.NETWORK].pending.append(round_trip_ms / 2000)

    def _stalled(self) -> bool:
        """Whether a message that is read now may have been waiting for the processor."""
        now = time.perf_counter()
        return now - self._pulse_due > _STALL_S or now < self._stalled_until

    def sessions_open(self) -> int:
        """The calls that use the engine."""
        return sum(record.kind not in (Kind.ROOM, Kind.TRUNK) for record in self.calls)

    def totals(self) -> Counts:
        return _total([self._past, *(record.counts() for record in self.calls)])

    def fold(self) -> None:
        steps = [self._steps.popleft() for _ in range(len(self._steps))]
        if steps:
            sizes = [len(arrivals) for _, _, arrivals in steps]
            started, ended = np.repeat(np.array([step[:2] for step in steps]), sizes, axis=0).T
            arrived = np.array([arrival for _, _, arrivals in steps for arrival in arrivals])
            self.delays[Stage.QUEUE].pending += (started - arrived).tolist()
            self.delays[Stage.INFERENCE].pending += (ended - started).tolist()
            self.frames_live += len(arrived)
            self.frames_overdue += int((ended - arrived > DEADLINE_S).sum())
        self.delays[Stage.FRAMING].pending += [record.framing_ms / 1000 for record in self.calls if record.framing_ms]
        for histogram in self.delays.values():
            histogram.fold()

    async def run(self, folded: Callable[[], None]) -> NoReturn:
        """Fold each second, and meanwhile time the wait for the processor.

        Nothing can time a message that lies unread in a socket. A timer that is due at that moment waits as long.
        """
        due = time.perf_counter()
        while True:
            for _ in range(_PULSES_A_FOLD):
                # The schedule is fixed, so a long stall counts once for each pulse that it held up.
                self._pulse_due = due = due + _PULSE_S
                if (wait_s := due - time.perf_counter()) > 0:
                    await asyncio.sleep(wait_s)
                now = time.perf_counter()
                self.delays[Stage.CPU_WAIT].pending.append(max(now - due, 0))
                if now - due > _STALL_S:
                    self._stalled_until = now + _PULSE_S
            self.fold()
            folded()
            await asyncio.sleep(0)


def _total(counts: list[Counts]) -> Counts:
    return Counts._make(map(sum, zip(*counts, strict=True)))
