import asyncio

import numpy as np
import pytest

from contextcodec.server.metrics import Metrics
from contextcodec.server.scheduler import BULK_ROWS, Scheduler
from contextcodec.streaming.protocol import Mode
from tests.support import FRAME

SILENCE = np.zeros((1, FRAME), np.float32)


@pytest.fixture
async def start(bundle):
    tasks = []

    def start(capacity):
        scheduler = Scheduler(bundle, capacity, Metrics(bundle.manifest.id, capacity))
        tasks.append(asyncio.create_task(scheduler.run()))
        return scheduler

    yield start
    tasks[0].cancel()
    await asyncio.wait(tasks)


async def test_a_live_frame_goes_before_files_that_were_waiting(start):
    scheduler, order = start(3 * BULK_ROWS + 1), []

    async def session(bulk):
        with scheduler.lane(Mode.ENCODE, 1000, 0) as lane:
            await scheduler.process(lane, SILENCE, bulk=bulk)
            order.append(bulk)

    await asyncio.gather(*(session(True) for _ in range(3 * BULK_ROWS)), session(False))
    assert order == [False] + [True] * 3 * BULK_ROWS


async def test_a_row_is_not_given_away_while_a_step_holds_it(start):
    scheduler = start(1)
    with scheduler.lane(Mode.LOOPBACK, 1000, 0) as lane:
        await scheduler.process(lane, SILENCE, bulk=False)
        request = asyncio.create_task(scheduler.process(lane, SILENCE.repeat(100, axis=0), bulk=False))
        await asyncio.sleep(0.005)
        request.cancel()
    assert scheduler.full
    async with asyncio.timeout(30):
        while scheduler.full:  # noqa: ASYNC110
            await asyncio.sleep(0.001)
