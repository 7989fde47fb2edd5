"""Calls for tests. Audio runs in simulated time, so a busy machine cannot spoil it."""

import asyncio
from contextlib import asynccontextmanager

import numpy as np

from contextcodec.client.call import Call
from contextcodec.streaming.call.profiles import BY_NAME
from tests.support import FRAME


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.002)


@asynccontextmanager
async def calling(link, bundle, name, profile="fast"):
    news = []
    call = Call(link, bundle, name, on_news=news.append)
    call.news = news
    call.set_profile(BY_NAME.get(profile))
    task = asyncio.create_task(call.connection.run())
    try:
        yield call
    finally:
        call.hang_up()
        await task


def names(call):
    return [caller.name for caller in call.mixer.callers.values()]


def heard_frames(call):
    return call.mixer.counts["played"] + call.mixer.counts["trimmed"]


async def say(talker, listener, speech):
    """What the listener hears, with a speaker that waits for each packet that is due."""
    sent, received, heard = [], [], []
    send, push = talker.connection.send, listener.mixer.push
    talker.connection.send = lambda packet: (sent.extend(packet.frames), send(packet))
    listener.mixer.push = lambda seat, packet: (received.extend(packet.frames), push(seat, packet))
    size = listener.connection.profile.frames
    for frame in np.pad(speech[: len(speech) // FRAME * FRAME], (0, 30 * FRAME)).reshape(-1, FRAME):
        talker.capture(frame)
        await until(lambda: len(sent) - len(received) < (size if talker.sender.talking else 1))
        heard += [listener.mixer.tick() for _ in range(4)]
    talker.connection.send, listener.mixer.push = send, push
    assert received == sent
    return np.concatenate(heard)
