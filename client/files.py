"""Files and folders through a server."""

import asyncio
import functools
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from contextcodec.client.session import Session, connect, together
from contextcodec.streaming.arrays import Audio
from contextcodec.streaming.codec.loss import Loss, random_loss
from contextcodec.streaming.files.audio import read_audio, write_wav
from contextcodec.streaming.files.folders import AUDIO, Plan, Task
from contextcodec.streaming.protocol import MAX_PACKET_FRAMES, Close, Mode, Packet, SessionError

_BUSY_RETRIES, _BUSY_PAUSE_S = 5, 0.2
_Connect = Callable[..., AbstractAsyncContextManager[Session]]

_FILES_AT_ONCE = 32


async def roundtrip_file(
    url: str,
    source: str | Path,
    target: str | Path,
    *,
    bitrate: int | None = None,
    model_id: str | None = None,
    loss_percent: float = 0,
    token: str | None = None,
) -> list[Path]:
    """As `contextcodec.roundtrip_file`, with the server doing the work. A folder opens many sessions at once."""
    plan = Plan(source, target, AUDIO, ".wav")
    open_session = functools.partial(connect, url, bitrate=bitrate, model_id=model_id, token=token)
    waiting, workers = deque(plan.tasks), min(len(plan.tasks), _FILES_AT_ONCE)

    async def convert(task: Task) -> None:
        lost = random_loss(loss_percent, task.source)
        # What is wrong with the server is wrong for every file, so that ends the run.
        with plan.attempt(fatal=SessionError), read_audio(task.source) as pieces, write_wav(task.target) as write:
            await (_lossy(open_session, pieces, write, lost) if lost else _loop_back(open_session, pieces, write))

    async def work() -> None:
        """A full server turns workers away, one by one, until those that are left fit."""
        nonlocal workers
        refusals = 0
        while waiting:
            task = waiting.popleft()
            try:
                await convert(task)
                refusals = 0
            except SessionError as error:
                if error.code is not Close.BUSY or refusals == _BUSY_RETRIES:
                    raise
                waiting.append(task)
                if workers > 1:
                    break
                refusals += 1
                await asyncio.sleep(_BUSY_PAUSE_S)  # Our own sessions may be what fills it, while they close.
        workers -= 1

    await together(*(work() for _ in range(workers)))
    return plan.finish()


async def _loop_back(open_session: _Connect, pieces: Iterable[Audio], write: Callable[[Audio], None]) -> None:
    async with open_session(Mode.LOOPBACK, frames_per_packet=MAX_PACKET_FRAMES) as session:

        async def collect() -> None:
            async for audio in session.samples():
                write(audio)

        await together(session.send_all(pieces), collect())


async def _lossy(open_session: _Connect, pieces: Iterable[Audio], write: Callable[[Audio], None], lost: Loss) -> None:
    """Carry each frame from an encode session to a decode session, or lose it on the way."""
    async with (
        open_session(Mode.ENCODE) as encoding,
        open_session(Mode.DECODE, model_id=encoding.ready.model) as decoding,
    ):

        async def survivors() -> AsyncIterator[Packet]:
            number = 0
            async for packet in encoding.packets():
                yield Packet(number + 1, packet.bitrate, b"") if lost(number) else packet
                number += 1

        async def collect() -> None:
            # Only the last answer runs past the input's end, and by then the input's length is known.
            answers, written = decoding.samples(), 0
            held = await anext(answers)
            async for audio in answers:
                write(held)
                held, written = audio, written + len(held)
            write(held[: encoding.done.samples - written])

        await together(encoding.send_all(pieces), decoding.send_all(survivors()), collect())
