"""Finds the most clients that a server both admits and answers in time."""

import asyncio
import gc
import time
from collections.abc import Callable, Coroutine
from dataclasses import asdict, dataclass
from typing import Any, Literal, TypeVar

from uvicorn.loops.auto import auto_loop_factory

from contextcodec.bench.clients import Workload
from contextcodec.bench.crowd import Crowd, Trial
from contextcodec.bench.process import ServerProcess
from contextcodec.server.admission.limits import allow_sockets

Result = TypeVar("Result")
Limit = Literal["delay", "admission", "generator", "request"]

_FIRST_CLIENTS = 16
_OTHER_FILES = 100
_RESOLUTION = 0.04
_GROWING_SHARE = 0.25
"""A trial on the way up is this much shorter. Only one of full length can be the result."""
_SETTLE_S, _RETRY_S, _RETRIES = 0.3, 1, 5


@dataclass(frozen=True)
class ServerTrial(Trial):
    server_cpu_share: float
    server_memory_mb: float


@dataclass(frozen=True)
class ServerResult:
    streams_per_core: int
    """The most clients of any trial of full length that passed."""
    limit: Limit
    """What stood in the way of more."""
    ready_s: float
    idle_memory_mb: float
    client_memory_kb: float
    trials: list[ServerTrial]


def run(job: Coroutine[Any, Any, Result]) -> Result:
    """On the fastest event loop that there is, and with no long pause to collect garbage."""
    gc.freeze()
    with asyncio.Runner(loop_factory=auto_loop_factory()) as runner:
        return runner.run(job)


async def try_load(server: ServerProcess, crowd: Crowd, clients: int, seconds: float) -> ServerTrial | None:
    """Offer this many clients. Those that are refused come back for as long as more get in. None if none did."""
    for _ in range(_RETRIES):
        before, refusals = len(crowd), crowd.refusals
        await crowd.resize(clients)
        if crowd.refusals == refusals or len(crowd) == before:
            break
        await asyncio.sleep(_RETRY_S)
    if not len(crowd):
        return None
    await asyncio.sleep(_SETTLE_S)
    started, cpu_s = time.perf_counter(), server.cpu_s
    trial = await crowd.measure(seconds)
    share = (server.cpu_s - cpu_s) / (time.perf_counter() - started)
    return ServerTrial(**asdict(trial), server_cpu_share=round(share, 3), server_memory_mb=round(server.memory_mb, 1))


async def find_capacity(
    server: ServerProcess, workload: Workload, seconds: float, most: int, on_trial: Callable[[ServerTrial], None]
) -> ServerResult:
    """Double the clients until the server is late or refuses, or there are `most`. Then narrow the gap."""
    idle_mb, step, trials = server.memory_mb, workload.party_size, list[ServerTrial]()
    limit: Limit = "request"
    allow_sockets(2 * most + _OTHER_FILES)
    async with Crowd(workload) as crowd:

        async def passes(clients: int, seconds: float) -> bool:
            nonlocal limit
            trial = await try_load(server, crowd, clients, seconds)
            if trial:
                trials.append(trial)
                on_trial(trial)
            if trial and not trial.passed:
                limit = "generator" if trial.generator_bound else "delay"
            elif len(crowd) < clients // step * step:
                limit = "admission"
            return trial is not None and trial.passed

        clients, most = _FIRST_CLIENTS, most // step * step
        while clients < most and await passes(clients, seconds * _GROWING_SHARE) and len(crowd) > clients - step:
            clients *= 2
        good, bad, clients, limit = 0, most + step, min(clients, most), "request"
        while clients:
            if await passes(clients, seconds):
                good = max(good, len(crowd))
                bad = good if len(crowd) < clients else bad
            else:
                bad = len(crowd)
            # Down in small steps until a trial passes, up until one fails, and then halfway between.
            wanted = bad * 4 // 5 if not good else min(2 * good, most) if bad > most else (good + bad) // 2
            clients = wanted // step * step if bad - good > max(step, _RESOLUTION * bad) else 0
    largest = max(trials, key=lambda trial: trial.clients, default=None)
    each_kb = 1000 * (largest.server_memory_mb - idle_mb) / largest.clients if largest else 0
    return ServerResult(good, limit, server.ready_s, round(idle_mb, 1), round(each_kb), trials)
