"""Injects faults, and sets the panels beside the truth: `python -m benchmarks.operations.faults [SCREENSHOT_FOLDER]`.

The load is loopback sessions and three rooms of two real callers. A real Prometheus answers Grafana's queries.
"""

import argparse
import asyncio
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack, suppress
from pathlib import Path

import numpy as np

from contextcodec.bench.clients import Loopback
from contextcodec.bench.crowd import Crowd
from contextcodec.server.monitoring.latency import PERCENTILES
from contextcodec.streaming.call.invite import parse_invite
from tests.deploy.callers import caller
from tests.deploy.programs import Prometheus, Replica, grafana_queries
from tests.web.browser import launch

_SESSIONS, _PHASE_S = 40, 16
_PANELS = {
    "network": "Network (estimated)",
    "jitter_buffer": "Jitter buffer (measured)",
    "cpu_wait": "Wait for the CPU (estimated)",
    "queue": "Queue (measured)",
    "inference": "Inference (measured)",
}


class Relay:
    """A TCP hop that holds what passes for `delay_s` each way, and reads nothing from the server while `deaf`."""

    def __init__(self, address: str) -> None:
        self.delay_s, self.deaf, self._address = 0.0, False, address.split(":")

    async def open(self) -> str:
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        return f"ws://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.CancelledError, OSError):
            far_reader, far_writer = await asyncio.open_connection(*self._address)
            await asyncio.gather(self._carry(reader, far_writer, False), self._carry(far_reader, writer, True))

    async def _carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, down: bool) -> None:
        loop, due = asyncio.get_running_loop(), 0.0
        while data := await reader.read(65536):
            while down and self.deaf:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            due = max(loop.time() + self.delay_s, due + 1e-6)
            loop.call_at(due, lambda late: None if writer.is_closing() else writer.write(late), data)
        writer.close()


async def starve(replica: Replica, stops: list[tuple[float, float]]) -> None:
    """As a container's CPU limit does: the process stands still for part of each period."""
    random = np.random.default_rng(0)
    try:
        while True:
            await asyncio.sleep(random.uniform(0.1, 0.2))
            replica.process.send_signal(signal.SIGSTOP)
            stopped = time.monotonic()
            await asyncio.sleep(0.08)
            replica.process.send_signal(signal.SIGCONT)
            stops.append((stopped, time.monotonic()))
    finally:
        replica.process.send_signal(signal.SIGCONT)


def waits_ms(stops: list[tuple[float, float]]) -> list[float]:
    """The percentiles of how long a message waited for the process to go on, if one came at each millisecond."""
    times = np.arange(stops[-1][1] - 10, stops[-1][1], 0.001)
    waits = sum(np.where((start <= times) & (times < end), end - times, 0) for start, end in stops)
    return np.percentile(1000 * waits, PERCENTILES).round(1).tolist()


async def run(replica: Replica, prometheus: Prometheus, screenshot: Callable[[str], object]) -> None:
    shared, own, queries = Relay(replica.address), Relay(replica.address), grafana_queries()
    url, own_url = await shared.open(), await own.open()

    def show(name: str, truth: object) -> None:
        status = replica.status()
        print(f"\n{name}. Truth: {truth}\n  verdict: {status['cause']}\n  worst call: {status['worst'][0]}")
        for stage, title in _PANELS.items():
            grafana = [round(1000 * prometheus.values(queries[title, f"p{each}"])[0], 1) for each in PERCENTILES]
            print(f"  {stage:14} dashboard {status['points'][-1]['delays'][stage]}, Grafana's queries {grafana}")

    async def phase(name: str, truth: Callable[[], object], seconds: float = _PHASE_S) -> None:
        await asyncio.sleep(seconds)
        await asyncio.to_thread(show, name, truth())
        await asyncio.to_thread(screenshot, name)

    async with AsyncExitStack() as stack:
        calls = []
        for first_url in (own_url, url, url):
            room = parse_invite(url).room
            for address in (first_url, url):
                calls.append(await stack.enter_async_context(caller(parse_invite(f"{address}/#room={room}"), "Caller")))
        crowd = await stack.enter_async_context(Crowd(Loopback(url)))
        await crowd.resize(_SESSIONS)
        await phase("no fault", lambda: f"buffers of {[call.mixer.delay_ms for call in calls]} ms")

        shared.delay_s = own.delay_s = 0.175
        await phase("network delay", lambda: "175 ms each way")
        shared.delay_s, own.delay_s = 0, 0.3
        await phase("one slow link", lambda: f"300 ms each way for {calls[0].id}")
        own.delay_s, own.deaf = 0, True
        await phase("one client stops reading", lambda: calls[0].id, 8)
        own.deaf, stops = False, list[tuple[float, float]]()
        starving = asyncio.create_task(starve(replica, stops))
        command = "-m", "benchmarks.operations.probe", replica.url, "13"
        probe = await asyncio.create_subprocess_exec(sys.executable, *command, stdout=asyncio.subprocess.PIPE)
        timed = (await probe.communicate())[0].decode()
        await phase("starved CPU", lambda: f"pings waited {timed} ms; the stops alone make {waits_ms(stops)}", 0)
        starving.cancel()
        await phase("recovered", lambda: "no fault", 14)
        empty = [name for name, query in queries.items() if not np.isfinite(prometheus.values(query)).any()]
        print(f"\n{len(queries) - len(empty)} of Grafana's {len(queries)} queries have data", *empty)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("screenshots", type=Path, nargs="?")
    shots = parser.parse_args().screenshots
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        replica = stack.enter_context(Replica(folder, no_token=1))
        prometheus = stack.enter_context(Prometheus(folder, replica))
        if browser := shots and stack.enter_context(launch("chromium", os.environ)):
            browser.resize(1280, 800)
            browser.open(f"http://{replica.address}/dashboard")
        asyncio.run(
            run(replica, prometheus, lambda name: browser.screenshot(shots / f"{name}.png") if browser else None)
        )


if __name__ == "__main__":
    main()
