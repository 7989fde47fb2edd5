import asyncio
from contextlib import ExitStack

import pytest

from contextcodec.server.monitoring.monitor import Monitor
from contextcodec.server.sessions.scheduler import SPARE_ROWS, Scheduler
from contextcodec.streaming.arrays import to_pcm
from contextcodec.streaming.protocol import Close, Mode, SessionError
from tests.support import FRAME

SILENCE = [bytes(2 * FRAME)]


@pytest.fixture
async def scheduler(bundle, monkeypatch):
    monkeypatch.setattr(Scheduler, "_warm_up", lambda _: 1e-5)
    scheduler = Scheduler(bundle, 100, Monitor(bundle.manifest.id, 1))
    task = asyncio.create_task(scheduler.run())
    yield scheduler
    task.cancel()
    await asyncio.wait([task])


@pytest.fixture
def open_stream(scheduler):
    with ExitStack() as streams:
        yield lambda mode=Mode.ENCODE: streams.enter_context(scheduler.stream(mode, 1000, 0))


def process(stream, run):
    answer = asyncio.get_running_loop().create_future()
    stream.submit(run, answer.set_result)
    return answer


async def test_a_live_frame_goes_before_files_that_were_waiting(open_stream):
    live, *files = (open_stream() for _ in range(3 * SPARE_ROWS + 1))
    order = []
    for stream in files:
        stream.live_at = float("inf")
        stream.submit(SILENCE, lambda _: order.append("file"))
    live.submit(SILENCE, lambda _: order.append("live"))
    await process(open_stream(), SILENCE)
    assert order[0] == "live"


async def test_a_stream_at_full_speed_is_live_no_faster_than_real_time(scheduler, open_stream, monkeypatch):
    counted, stream, clock = [], open_stream(Mode.LOOPBACK), asyncio.get_running_loop().time
    monkeypatch.setattr(scheduler.load, "count_step", lambda _wall, _cpu, frames: counted.append(frames))
    started = clock()
    for _ in range(200):
        await process(stream, SILENCE)
    assert len(counted) == 200
    assert 1 <= sum(counted) <= 7 + 1.1 * 25 * (clock() - started)


async def test_a_closed_stream_s_frames_never_reach_the_next_owner_of_its_rows(scheduler, open_stream, speech):
    run = [frame.tobytes() for frame in to_pcm(speech[8000 : 8000 + 8 * FRAME]).reshape(-1, FRAME)]
    expected = await process(open_stream(Mode.LOOPBACK), run)
    with scheduler.stream(Mode.LOOPBACK, 1000, 0) as stream:
        abandoned = process(stream, run[::-1])
        await asyncio.sleep(0)
    assert await process(open_stream(Mode.LOOPBACK), run) == expected
    assert not abandoned.done()


async def test_streams_are_refused_by_load_before_they_have_sent_anything(scheduler, open_stream):
    await process(open_stream(Mode.LOOPBACK), SILENCE)
    scheduler.load.calibrate(0.004)
    with pytest.raises(SessionError, match=r"no room .*; retry in [2-6] s$") as refusal:
        [open_stream(Mode.LOOPBACK) for _ in range(10)]
    assert refusal.value.code is Close.BUSY
    assert scheduler.full


async def test_calls_that_have_all_fallen_behind_catch_up_in_full_steps_that_count_as_load(
    scheduler, open_stream, monkeypatch
):
    counted, streams = [], [open_stream(Mode.LOOPBACK) for _ in range(2 * SPARE_ROWS)]
    monkeypatch.setattr("contextcodec.server.sessions.scheduler._GATHER_S", 0)
    monkeypatch.setattr(scheduler.load, "count_step", lambda _wall, _cpu, frames: counted.append(frames))
    await asyncio.gather(*(process(stream, 4 * SILENCE) for stream in streams))
    assert counted == 4 * [len(streams)]
