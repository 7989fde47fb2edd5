"""Healthy clients at 70 % of capacity among rogues: `python -m benchmarks.operations.soak CAPACITY [--minutes 30]`.

CAPACITY is what `contextcodec bench server` reports. The exit status is 1 for a wrong or missing frame, a session that
was cut off or left open, an internal error, or memory that grew.
"""

import argparse
import asyncio
import itertools
import random
import secrets
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress

import numpy as np
from websockets.exceptions import WebSocketException

from benchmarks.operations import healthy
from benchmarks.operations.rogues import ROGUES
from contextcodec.bench.process import ServerProcess, server_process
from contextcodec.bench.search import run
from contextcodec.server.monitoring.call_stats import Kind
from contextcodec.streaming.codec.bundle import DEFAULT_MODEL
from contextcodec.streaming.protocol import Close, Mode
from tests.support import metric

_SHARE, _SPLIT_SHARE = 0.7, 0.15
"""Of capacity; and of those streams, the ones that are an encode and a decode session in place of one loopback."""
_ROOMS, _CLIPS, _ROGUE_GAP_S = 6, 4, 1
_MAX_GROWTH = 0.05
"""From the second sixth of the run to the last. The dashboard's history fills in the first five minutes."""


async def soak(server: ServerProcess, streams: int, minutes: int) -> bool:
    clips = [healthy.scripts(5000 * number) for number in range(_CLIPS)]
    url, until = server.url, time.perf_counter() + 60 * minutes
    tally, delays, memory = Counter[str](), list[float](), list[float]()
    rooms, split = [secrets.token_hex(16) for _ in range(_ROOMS)], round(_SPLIT_SHARE * streams)

    async def repeat(job: Callable[..., Awaitable[None]]) -> None:
        await asyncio.sleep(random.uniform(0, 5))
        while time.perf_counter() < until:
            await job()

    async def misbehave(rogue: Callable[[str, str], Awaitable[None]]) -> None:
        tally["rogues"] += 1
        with suppress(OSError, WebSocketException):
            await rogue(url, random.choice(rooms))

    async def watch() -> None:
        for minute in range(1, minutes + 1):
            cpu_s, readings = server.cpu_s, []
            for _ in range(12):
                await asyncio.sleep(5)
                readings.append(server.memory_mb)
            memory.append(float(np.median(readings)))
            p50, p99 = 1000 * np.percentile(delays or [np.nan], [50, 99])
            print(
                f"minute {minute}: {len(delays) * healthy.FRAME_S / 60:.0f} sessions' worth of frames, "
                f"p50 {p50:.0f} ms, p99 {p99:.0f} ms, CPU {(server.cpu_s - cpu_s) / 60:.0%}, {memory[-1]:.1f} MB",
                dict(+tally),
                flush=True,
            )
            delays.clear()

    modes = [Mode.LOOPBACK] * (streams - split) + [Mode.ENCODE, Mode.DECODE] * split
    print(f"{len(modes)} sessions, which are {streams} streams, and {_ROOMS} rooms of two")
    async with asyncio.TaskGroup() as group:
        group.create_task(watch())
        for mode in modes:
            group.create_task(
                repeat(lambda mode=mode: healthy.session(url, random.choice(clips)[mode], until, tally, delays))
            )
        for room in rooms:
            group.create_task(repeat(lambda room=room: healthy.call(url, room, clips[0][Mode.ENCODE], until, tally)))
        for rogue in itertools.takewhile(lambda _: time.perf_counter() < until, itertools.cycle(ROGUES)):
            group.create_task(misbehave(rogue))
            await asyncio.sleep(_ROGUE_GAP_S)

    def still_open() -> float:
        return metric(url, "rooms") + sum(metric(url, "sessions", mode=kind) for kind in Kind)

    await healthy.settled(lambda: not still_open())
    closes = Counter({code.name.lower(): metric(url, "closes_total", reason=code.name.lower()) for code in Close})
    sixths = np.array_split(memory, min(6, minutes))
    early, late = np.median(sixths[min(1, minutes - 1)]), np.median(sixths[-1])
    print(f"In all: {dict(tally)}\nCloses: {dict(+closes)}\nMemory: {early:.1f} MB, then {late:.1f} MB")
    print(f"Left open: {still_open():.0f} calls and rooms, and {server.process.num_fds()} file descriptors")
    faults = [tally[name] for name in ("wrong", "missing", "missing in rooms", "cut off")]
    return not any([*faults, closes["internal"], still_open(), late > (1 + _MAX_GROWTH) * early])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("capacity", type=int)
    parser.add_argument("--minutes", type=int, default=30)
    options = parser.parse_args()
    random.seed(0)
    with server_process(DEFAULT_MODEL) as server:
        sys.exit(not run(soak(server, round(_SHARE * options.capacity), options.minutes)))


if __name__ == "__main__":
    main()
