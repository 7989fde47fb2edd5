"""The load generator. No test here asks that the machine be fast."""

import asyncio
import json
import time
from types import SimpleNamespace

import pytest

from contextcodec.bench import search
from contextcodec.bench.clients import Loopback, Rooms
from contextcodec.bench.crowd import Crowd
from contextcodec.server.sessions.scheduler import Scheduler
from contextcodec.streaming.protocol import Via
from tests.support import run_command, serving


def test_bench_server_runs_a_server_of_its_own():
    result = json.loads(run_command("bench", "server", "--most", 1, "--seconds", 0.5, "--json").stdout)
    [trial] = result["trials"]
    assert (trial["clients"], trial["missing"]) == (1, 0)
    assert trial["answers"] in (12, 13)
    assert result["streams_per_core"] == (trial["p99_ms"] < 40)
    assert result["idle_memory_mb"] > 50


@pytest.mark.parametrize(
    ("workload", "answers"),
    [
        (lambda url: Loopback(url, sample_rate=44100), 3 * 10),
        *((lambda url, via=via: Rooms(url, 3, carrier=via), 3 * 2 * 5) for via in Via),
    ],
    ids=["sessions", *(f"a room on {via}" for via in Via)],
)
async def test_every_message_is_matched_with_its_answers(server, workload, answers):
    async with Crowd(workload(server)) as crowd:
        await crowd.resize(3)
        await asyncio.sleep(0.2)  # For the last caller's datagrams to be confirmed.
        trial = await crowd.measure(0.4)
    assert (trial.answers, trial.missing) == (answers, 0)


async def test_a_stalled_generator_shows_in_the_delays_and_is_named(server):
    async with Crowd(Loopback(server)) as crowd:
        await crowd.resize(1)
        asyncio.get_running_loop().call_later(0.05, time.sleep, 0.3)
        trial = await crowd.measure(0.4)
    assert trial.answers == 10
    assert trial.p99_ms >= trial.generator_late_ms > 200
    assert not trial.passed


async def test_answers_that_never_come_fail_the_trial_and_refusals_are_counted(monkeypatch):
    monkeypatch.setattr(Scheduler, "_plan", lambda _: None)
    with serving(max_sessions=2) as url:
        async with Crowd(Loopback(url)) as crowd:
            await crowd.resize(5, at_once=True)
            trial = await crowd.measure(0.2)
    assert (trial.clients, crowd.refusals, trial.missing, trial.passed) == (2, 3, 10, False)


@pytest.mark.parametrize(
    ("admits", "answers", "late_ms", "most", "limit"),
    [
        (300, 1000, 0, 10_000, "admission"),
        (300, 270, 0, 10_000, "delay"),
        (10_000, 700, 30, 10_000, "generator"),
        (300, 300, 0, 100, "request"),
        (5, 300, 0, 10_000, "admission"),
        (300, 0, 0, 10_000, "delay"),
        (0, 0, 0, 10_000, "admission"),
    ],
)
async def test_the_search_finds_a_simulated_server_s_limit(monkeypatch, admits, answers, late_ms, most, limit):
    async def try_load(_server, crowd, clients, seconds):
        crowd._parties = [[] for _ in range(min(clients, admits))]
        p99 = 20 if len(crowd) <= answers else 60
        return search.ServerTrial(len(crowd), seconds, 1, 0, 10, p99, p99, late_ms, 0.1, 0.5, 100) if admits else None

    monkeypatch.setattr(search, "try_load", try_load)
    server, workload = SimpleNamespace(memory_mb=100, ready_s=1), SimpleNamespace(party_size=1)
    result = await search.find_capacity(server, workload, 1, most, print)
    assert 0.95 * min(admits, answers, most) <= result.streams_per_core <= min(admits, answers, most)
    assert result.limit == limit
