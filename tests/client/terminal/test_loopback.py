import asyncio
import threading

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from contextcodec.client import connect
from contextcodec.client.terminal.loopback import LoopbackCall, replay
from contextcodec.client.terminal.ring import Ring
from contextcodec.server.sessions.scheduler import Scheduler
from tests.support import FRAME, serving


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 12))))
def test_the_ring_is_a_bounded_queue(turns):
    ring, queue, counter = Ring(8), [], 1
    for given_count, wanted in turns:
        audio = np.arange(counter, counter + given_count, dtype=np.float32)
        fits = min(given_count, 8 - len(queue))
        assert ring.write(audio) == fits
        queue, counter = queue + audio[:fits].tolist(), counter + given_count
        block = np.full(wanted, -1, np.float32)
        ring.read_into(block)
        assert block.tolist() == (queue + [0] * wanted)[:wanted]
        queue = queue[wanted:]


async def test_a_live_call_skips_audio_while_the_server_stalls(speech, monkeypatch):
    go, heard = threading.Event(), []
    monkeypatch.setattr(Scheduler, "_warm_up", lambda _: go.wait(30) * 1e-4)

    async def microphone():
        async for piece in replay([speech[: 40 * FRAME]], live=False):
            yield piece
        go.set()

    with serving() as url:
        async with connect(url, "loopback") as session:
            call = LoopbackCall(session, heard.append)
            await call.run(microphone(), asyncio.Event(), live=True)
    assert (call.frames_sent, call.frames_skipped) == (25, 15)
    assert sum(map(len, heard)) == 25 * FRAME
