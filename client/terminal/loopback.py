"""A live call through a loopback session, and the figures that describe it."""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable

import numpy as np

from contextcodec.client.room import PING_S
from contextcodec.client.session import Session, together
from contextcodec.client.terminal.devices import STOPPED_S
from contextcodec.streaming.arrays import NO_AUDIO, Audio, is_clipped, level_dbfs
from contextcodec.streaming.codec.bundle import SAMPLE_RATE
from contextcodec.streaming.protocol import Report

_MAX_UNANSWERED = 25
"""A second of frames. Past that the server or the link has stalled, and new audio is skipped, not queued."""
_RECENT_FRAMES = 250
_PIECE_SAMPLES = 160


class LoopbackCall:
    """Sends audio a frame at a time, and hands each answer to `play`. `waiting_s` says how long that holds it."""

    def __init__(
        self, session: Session, play: Callable[[Audio], None], waiting_s: Callable[[], float] = lambda: 0
    ) -> None:
        self.level_dbfs, self.clipped = level_dbfs(NO_AUDIO), False
        self.frames_sent = self.frames_skipped = 0
        self.session, self._play, self._waiting_s = session, play, waiting_s
        self._reported_at, self._reported = time.monotonic(), (0, 0)
        self._frame_samples = session.ready.frame_ms * SAMPLE_RATE // 1000
        self._sent_at: deque[float] = deque()
        self._round_trips: deque[float] = deque(maxlen=_RECENT_FRAMES)
        self._answered = asyncio.Event()

    @property
    def round_trip_ms(self) -> float:
        """From sending a frame to its answer: the median of the last ten seconds."""
        return 1000 * float(np.median(self._round_trips)) if self._round_trips else 0

    @property
    def wire_kbps(self) -> float:
        """Towards the server. The other direction is much the same."""
        return 8 * self.session.wire_bytes_sent / (max(self.frames_sent, 1) * self.session.ready.frame_ms)

    async def run(self, pieces: AsyncIterable[Audio], stop: asyncio.Event, *, live: bool) -> None:
        """Until the audio ends or `stop` is set. Unless it is `live`, it waits for each answer and is never skipped."""
        await together(self.session.send_all(self._frames(pieces, stop, live)), self._listen())

    async def _frames(self, pieces: AsyncIterable[Audio], stop: asyncio.Event, live: bool) -> AsyncIterator[Audio]:
        held = NO_AUDIO
        async for piece in pieces:
            held = np.concatenate([held, piece])
            while len(held) >= self._frame_samples:
                frame, held = held[: self._frame_samples], held[self._frame_samples :]
                self.level_dbfs, self.clipped = level_dbfs(frame), is_clipped(frame)
                if len(self._sent_at) >= _MAX_UNANSWERED:
                    self.frames_skipped += 1
                    continue
                self._answered.clear()
                self._sent_at.append(time.perf_counter())
                self.frames_sent += 1
                yield frame
                if not live:
                    await self._answered.wait()
            await self._report()
            if stop.is_set():
                break
        yield held

    async def _report(self) -> None:
        if time.monotonic() - self._reported_at >= PING_S:
            before, self._reported = self._reported, (self.frames_sent - len(self._sent_at), self.frames_skipped)
            played, lost = (now - then for now, then in zip(self._reported, before, strict=True))
            self._reported_at, waiting_ms = time.monotonic(), round(1000 * self._waiting_s())
            await self.session.ping(Report(math.ceil(self.round_trip_ms), waiting_ms, played, lost=lost))

    async def _listen(self) -> None:
        async for audio in self.session.samples():
            if self._sent_at:  # The answers that end the call belong to no frame that was sent.
                self._round_trips.append(time.perf_counter() - self._sent_at.popleft())
            self._answered.set()
            self._play(audio)


async def replay(pieces: Iterable[Audio], *, live: bool) -> AsyncIterator[Audio]:
    """A recording, as a microphone would give it if `live`, or else at once."""
    due = time.perf_counter()
    for piece in pieces:
        for start in range(0, len(piece), _PIECE_SAMPLES):
            part = piece[start : start + _PIECE_SAMPLES]
            due += len(part) / SAMPLE_RATE
            if live:
                await asyncio.sleep(due - time.perf_counter())
                if time.perf_counter() - due > STOPPED_S:  # To catch up would flood the room.
                    due = time.perf_counter()
            yield part
