"""Many clients in real time, and the delays that they see."""

import asyncio
import heapq
import itertools
import math
import random
import time
from array import array
from dataclasses import dataclass
from typing import Self

import numpy as np

from contextcodec.bench.clients import Sender, Workload
from contextcodec.streaming.protocol import Close, SessionError

DEADLINE_MS = 40
_TICK_S = 0.001
_JOIN_GAP_S = 0.005
_LAST_ANSWERS_S = 1
_BUSY_CPU_SHARE = 0.9


@dataclass(frozen=True)
class Trial:
    """Delays run from when a message was due to be sent, so a sender that stalls hides nothing."""

    clients: int
    seconds: float
    answers: int
    missing: int
    """Answers that never came. Each counts as a delay of the whole time that it was waited for, at least."""
    p50_ms: float
    p99_ms: float
    max_ms: float
    generator_late_ms: float
    """The 99th percentile of how late the generator sent. It is part of the delays."""
    generator_cpu_share: float

    @property
    def passed(self) -> bool:
        return self.p99_ms < DEADLINE_MS and not self.missing

    @property
    def generator_bound(self) -> bool:
        """Whether the generator's own lateness could explain a failure."""
        explains = self.p99_ms - self.generator_late_ms < DEADLINE_MS <= self.p99_ms
        return not self.passed and (explains or self.generator_cpu_share > _BUSY_CPU_SHARE)


class Crowd:
    """Each client sends once a period, at a moment of its own that is drawn at random."""

    def __init__(self, workload: Workload) -> None:
        self.refusals = 0
        self._workload, self._random, self._order = workload, random.Random(0), itertools.count()
        self._parties: list[list[Sender]] = []
        self._schedule: list[tuple[float, int, Sender]] = []
        self._window = (math.inf, math.inf)
        self._delays, self._lateness, self._expected = array("d"), array("d"), 0

    def __len__(self) -> int:
        return len(self._parties) * self._workload.party_size

    async def __aenter__(self) -> Self:
        self._pacer = asyncio.create_task(self._pace())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._pacer.cancel()
        await self.resize(0)

    async def resize(self, clients: int, *, at_once: bool = False) -> None:
        """Hang up or connect, to have this many. Unless they come at once, the first refusal stops the rest."""
        parties, refusals = clients // self._workload.party_size, self.refusals
        leaving = {sender for party in self._parties[parties:] for sender in party}
        del self._parties[parties:]
        self._schedule = sorted(entry for entry in self._schedule if entry[2] not in leaving)
        for sender in leaving:
            sender.socket.close()
        if at_once:
            await asyncio.gather(*(self._join() for _ in range(parties - len(self._parties))))
        while not at_once and len(self._parties) < parties and self.refusals == refusals:
            await asyncio.gather(self._join(), asyncio.sleep(_JOIN_GAP_S))

    async def measure(self, seconds: float) -> Trial:
        """The delays of the messages that fall due in the next `seconds`."""
        started, cpu = time.perf_counter(), time.thread_time()
        self._window = (started, started + seconds)
        self._delays, self._lateness, self._expected = array("d"), array("d"), 0
        await asyncio.sleep(seconds)
        cpu_share = (time.thread_time() - cpu) / (time.perf_counter() - started)
        for _ in range(round(_LAST_ANSWERS_S / self._workload.period_s)):
            await asyncio.sleep(self._workload.period_s)
            if len(self._delays) >= self._expected:
                break
        self._window, missing = (math.inf, math.inf), max(self._expected - len(self._delays), 0)
        delays = np.concatenate([self._delays, np.full(missing, _LAST_ANSWERS_S)])
        p50, p99, worst = np.percentile(1000 * delays, [50, 99, 100]).round(1).tolist()
        late = round(1000 * float(np.percentile(self._lateness, 99)), 1)
        return Trial(len(self), seconds, len(self._delays), missing, p50, p99, worst, late, round(cpu_share, 2))

    async def _join(self) -> None:
        try:
            party = await self._workload.party(self._answered)
        except SessionError as error:
            if error.code is not Close.BUSY:
                raise
            self.refusals += 1
            return
        self._parties.append(party)
        for sender in party:
            due = time.perf_counter() + self._random.random() * self._workload.period_s
            heapq.heappush(self._schedule, (due, next(self._order), sender))

    async def _pace(self) -> None:
        while True:
            await asyncio.sleep(_TICK_S)
            now = time.perf_counter()
            while self._schedule and self._schedule[0][0] <= now:
                due, order, sender = self._schedule[0]
                heapq.heapreplace(self._schedule, (due + self._workload.period_s, order, sender))
                answers = sender.send(due)
                if self._window[0] <= due < self._window[1]:
                    self._expected += answers
                    self._lateness.append(time.perf_counter() - due)

    def _answered(self, due: float, now: float) -> None:
        if self._window[0] <= due < self._window[1]:
            self._delays.append(now - due)
