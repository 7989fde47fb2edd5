"""Real callers that never stop talking, so that each frame which a listener did not play is audio lost."""

import asyncio
import itertools
import re
import time
from contextlib import asynccontextmanager, suppress

import numpy as np

from contextcodec.client.call import Call
from contextcodec.client.terminal.demo import SAMPLE
from contextcodec.streaming.call.profiles import BY_NAME
from contextcodec.streaming.codec.bundle import find_bundle
from tests.support import FRAME, read

FRAME_S = 0.04


async def _talk(call):
    speech = read(SAMPLE)
    speech = speech + np.random.default_rng(0).normal(0, 0.03, len(speech)).astype(
        np.float32
    )  # So near the noise, no pause is cut.
    due = time.monotonic()
    for frame in itertools.cycle(speech[: len(speech) // FRAME * FRAME].reshape(-1, FRAME)):
        call.capture(frame)
        for _ in range(4):
            call.mixer.tick()
            due += FRAME_S / 4
            await asyncio.sleep(due - time.monotonic())


@asynccontextmanager
async def caller(link, name, *, muted=False):
    """A call that has joined, with the `id` that its user is shown."""
    news = []
    call = Call(link, find_bundle(), name, on_news=news.append)
    call.set_muted(muted)
    call.set_profile(BY_NAME["fast"])
    running, talking = asyncio.create_task(call.connection.run()), asyncio.create_task(_talk(call))
    try:
        await eventually(lambda: call.started.is_set() or (running.done() and running.result()))
        call.id, call.news = re.search(r"as call (\w+)", news[0])[1], news
        yield call
    finally:
        talking.cancel()
        running.cancel()
        with suppress(asyncio.CancelledError):
            await running


async def eventually(check):
    async with asyncio.timeout(60):
        while not check():  # noqa: ASYNC110
            await asyncio.sleep(0.02)


async def meeting(*calls):
    """Until each sees all of the others, and plays new speech."""
    await eventually(lambda: all(len(call.mixer.callers) == len(calls) - 1 for call in calls))
    played = {call: call.mixer.counts["played"] for call in calls}
    await eventually(lambda: all(call.mixer.counts["played"] > played[call] + 5 for call in calls))
