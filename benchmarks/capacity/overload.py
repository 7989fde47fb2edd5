"""What admitted sessions see while the server is offered too much. Prints a line of JSON for each case.

    python -m benchmarks.capacity.overload

What disturbs the sessions runs in a third process, so that it does not make their generator late.
"""

import argparse
import asyncio
import itertools
import json
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from multiprocessing import get_context

import numpy as np
from websockets.asyncio.client import connect as open_socket

from contextcodec.bench.clients import Loopback
from contextcodec.bench.crowd import Crowd, Trial
from contextcodec.bench.process import ServerProcess, is_ready, server_process
from contextcodec.bench.search import run, try_load
from contextcodec.client.session import connect, together
from contextcodec.streaming.codec.bundle import DEFAULT_MODEL, SAMPLE_RATE
from contextcodec.streaming.protocol import SAMPLES_HEADER, VERSION, Hello, serialise

Figures = dict[str, float]
Disturbance = Callable[[str, int, float], Coroutine[None, None, Figures]]


async def crowd_at_once(url: str, count: int, seconds: float) -> Figures:
    async with Crowd(Loopback(url)) as crowd:
        await crowd.resize(count, at_once=True)
        await asyncio.sleep(seconds)
        return {"also_admitted": len(crowd), "refused": crowd.refusals}


async def crowd_retrying(url: str, count: int, seconds: float) -> Figures:
    """Each refused client comes back within 4 s, as the server asks on average."""
    async with Crowd(Loopback(url)) as crowd:
        for _ in range(round(count * seconds / 4)):
            await asyncio.gather(crowd.resize(len(crowd) + 1), asyncio.sleep(4 / count))
        return {"also_admitted": len(crowd), "refused": crowd.refusals}


async def full_speed(url: str, _count: int, seconds: float) -> Figures:
    noise, samples = np.random.default_rng(0).normal(0, 0.1, SAMPLE_RATE), 0
    with suppress(TimeoutError):
        async with connect(url, "loopback") as session:

            async def read() -> None:
                nonlocal samples
                async for audio in session.samples():
                    samples += len(audio)

            async with asyncio.timeout(seconds):
                await together(session.send_all(itertools.repeat(noise)), read())
    return {"times_real_time": round(samples / SAMPLE_RATE / seconds, 1)}


async def empty_messages(url: str, _count: int, seconds: float) -> Figures:
    sent, socket = 0, await open_socket(f"{url}/v1/loopback", proxy=None, compression=None)
    await socket.send(serialise(Hello(VERSION)))
    for _ in range(round(10 * seconds)):
        # A masked binary frame, with a key of zeros.
        socket.transport.write((b"\x82\x82\0\0\0\0" + SAMPLES_HEADER) * 10_000)
        sent += 10_000
        await asyncio.sleep(0.1)
    socket.transport.abort()
    return {"messages_offered": sent}


def disturb(disturbance: Disturbance, url: str, count: int, seconds: float) -> Figures:
    return run(disturbance(url, count, seconds))


def report(case: str, trial: Trial | None, **more: object) -> None:
    if trial is None:
        raise SystemExit(f"{case}: the server admitted no session")
    print(json.dumps({"case": case, **asdict(trial), **more}), flush=True)


async def cases(server: ServerProcess, helper: ProcessPoolExecutor, seconds: float) -> None:
    loop = asyncio.get_running_loop()
    await loop.run_in_executor(helper, disturb, empty_messages, server.url, 0, 0)
    async with Crowd(Loopback(server.url)) as crowd:

        async def beside(case: str, disturbance: Disturbance) -> None:
            other = loop.run_in_executor(helper, disturb, disturbance, server.url, capacity, seconds)
            report(case, await crowd.measure(seconds), **await other)

        trial = await try_load(server, crowd, 10_000, seconds)
        capacity = len(crowd)
        report("full", trial)
        await beside("full, and as many again at once", crowd_at_once)
        await beside("full, and as many again retrying", crowd_retrying)
        await crowd.resize(capacity * 9 // 10)
        await asyncio.sleep(3)
        await beside("90 % full, and one client at full speed", full_speed)
        await beside("90 % full, and a flood of empty messages", empty_messages)
        for count in (capacity // 10, capacity // 10 * 10):
            report("scaling", await try_load(server, crowd, count, seconds / 2))
        await crowd.resize(0)
    await asyncio.sleep(5)
    async with Crowd(Loopback(server.url)) as crowd:
        started = time.perf_counter()
        measuring = asyncio.create_task(crowd.measure(seconds))
        await crowd.resize(2 * capacity, at_once=True)
        arrival_s, ready = round(time.perf_counter() - started, 2), await asyncio.to_thread(is_ready, server.url)
        report("idle, then twice as many at once", await measuring, refused=crowd.refusals, s=arrival_s, ready=ready)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=10, help="for each case")
    seconds = parser.parse_args().seconds
    with server_process(DEFAULT_MODEL) as server, ProcessPoolExecutor(1, get_context("spawn")) as helper:
        run(cases(server, helper, seconds))


if __name__ == "__main__":
    main()
