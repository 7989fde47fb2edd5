"""The log of real processes, on a real pipe."""

import asyncio
import fcntl
import json
import os
import re
import signal
import socket
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager

import pytest

from contextcodec.client.session import connect
from contextcodec.server.monitoring.log_queue import LogQueue
from contextcodec.streaming.protocol import SessionError
from tests.gateway.sites import LOOPBACK, free_ports
from tests.support import COMMAND, TOKEN, http_get

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="sets the size of a pipe")

CALLS, REFUSALS = 40, 60


@contextmanager
def piped(*command, blocking=True):
    """A process, and the pipe of its standard error. It holds about ten lines."""
    out, into = os.pipe()
    fcntl.fcntl(out, fcntl.F_SETPIPE_SZ, 4096)
    os.set_blocking(into, blocking)
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": into, "text": True}
    with open(out) as log, subprocess.Popen(command, **options) as child:  # noqa: PTH123
        os.close(into)
        try:
            yield child, log
        finally:
            child.kill()


@contextmanager
def busy_server(_folder):
    """After its calls, and then its refusals."""

    async def call(url, **terms):
        async with asyncio.timeout(10), connect(url, "encode", token=TOKEN, **terms) as session:
            await session.send_all([])

    with piped(*COMMAND, "serve", "--port", "0") as (child, log):
        url = re.search(r"ws://[0-9.:]+", log.readline())[0]
        for _ in range(CALLS):
            asyncio.run(call(url))
        for _ in range(REFUSALS):
            with pytest.raises(SessionError):
                asyncio.run(call(url, model_id="0" * 16))
        yield child, log, url


@contextmanager
def busy_gateway(folder):
    echo, nowhere, dashboard = free_ports(3)
    (folder / "gateway.toml").write_text(f"""
        dashboard.listen = "{LOOPBACK}:{dashboard}"
        audiosocket.good = {{ listen = "{LOOPBACK}:{echo}", address = "{LOOPBACK}", number = "600" }}
        audiosocket.bad = {{ listen = "{LOOPBACK}:{nowhere}", address = "{LOOPBACK}", number = "601" }}
        route = [{{ from = ["good", "bad"], number = "600", to = "echo" }}]
    """)
    with piped(*COMMAND, "gateway", folder / "gateway.toml") as (child, log):
        assert "running" in log.readline()
        for port in CALLS * [echo] + REFUSALS * [nowhere]:
            with socket.create_connection((LOOPBACK, port), timeout=10) as asterisk:
                asterisk.sendall(b"\1\0\x10" + bytes(16) + b"\0\0\0")
                while asterisk.recv(4096):
                    pass
        yield child, log, f"ws://{LOOPBACK}:{dashboard}"


def entries(log):
    return [json.loads(line) for line in log if line.startswith("{")]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("busy", [busy_server, busy_gateway])
def test_a_full_pipe_holds_up_neither_calls_nor_the_exit(busy, stop, tmp_path):
    with busy(tmp_path) as (child, _, url):
        assert http_get(url, "/healthz") == (200, "ok\n")
        child.send_signal(stop)
        child.wait(20)


@pytest.mark.parametrize("busy", [busy_server, busy_gateway])
def test_a_late_reader_gets_every_call_and_a_count_of_the_refusals_left_out(busy, tmp_path):
    with busy(tmp_path) as (child, log, url):
        metrics = http_get(url, "/metrics", {"Authorization": f"Bearer {TOKEN}"})[1]
        child.terminate()
        lines = entries(log)
    calls = [line["close"] for line in lines if line["event"] == "call ended"]
    reports = [line for line in lines if line["event"] == "log lines dropped"]
    [(refusal, reason)] = {(line["close"], line["reason"]) for line in reports}
    left_out = sum(line["lines"] for line in reports)
    assert reason == "rate_limit"
    assert (len(calls) - calls.count(refusal), calls.count(refusal) + left_out) == (CALLS, REFUSALS)
    assert f'contextcodec_dropped_log_lines_total{{reason="rate_limit"}} {left_out}.0' in metrics


_FLOOD = """
from contextcodec.server.monitoring.logs import dropped_lines, log_to_stderr, logger
log_to_stderr()
for number in range(12_000):
    logger.info("%d", number)
print(dropped_lines()["queue_full"], flush=True)
"""


@pytest.mark.parametrize("blocking", [True, False])
def test_a_full_queue_drops_the_newest_lines_and_says_how_many(blocking):
    with piped(sys.executable, "-c", _FLOOD + "input()", blocking=blocking) as (child, log):
        dropped = int(child.stdout.readline())
        *kept, report = (json.loads(log.readline()) for _ in range(12_000 - dropped + 1))
    numbers = [int(line["event"]) for line in kept]
    assert numbers == sorted(numbers)
    assert numbers[:10_000] == list(range(10_000))
    assert (report["event"], report["reason"], report["lines"]) == ("log lines dropped", "queue_full", dropped)


def test_a_reader_that_has_gone_stops_nothing():
    with piped(sys.executable, "-c", "input()" + _FLOOD) as (child, log):
        log.close()
        child.communicate("\n", timeout=20)
        assert child.returncode == 0


def test_each_kind_has_its_own_limit_which_ends_with_its_window():
    queue = LogQueue()
    allowed = Counter(kind for kind in 100 * ["flood"] + ["rare"] if queue.allows(kind, {"like": kind}, now=0))
    assert allowed == {"flood": 10, "rare": 1}
    assert queue.reports(now=9) == []
    assert queue.reports(now=10) == [{"reason": "rate_limit", "lines": 90, "like": "flood"}]
    assert queue.allows("flood", {}, now=10)
