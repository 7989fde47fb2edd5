"""The life of an encode, decode or loopback session: its terms, and its audio."""

import asyncio

from fastapi import WebSocket

from contextcodec.server.door import Door
from contextcodec.server.link import Link
from contextcodec.server.metrics import Metrics
from contextcodec.server.scheduler import Lane, Scheduler
from contextcodec.server.settings import Settings
from contextcodec.server.transcoders import TRANSCODERS, Transcoder
from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.protocol import (
    MAX_PACKET_FRAMES,
    SAMPLE_RATES,
    VERSION,
    Close,
    End,
    Hello,
    Mode,
    Ready,
    SessionError,
)

_BULK_AHEAD_S = 2
"""A session this far ahead of real time is sending a file, not a call."""


class Sessions:
    def __init__(self, settings: Settings, scheduler: Scheduler, door: Door, metrics: Metrics) -> None:
        self._settings, self._scheduler, self._door, self._metrics = settings, scheduler, door, metrics
        self._manifest = manifest = scheduler.manifest
        self._frame_ms = 1000 * manifest.frame_samples // manifest.sample_rate

    async def serve(self, socket: WebSocket, mode: Mode) -> None:
        async with self._door.visit(socket, mode) as (link, name):
            hello = await self._door.greeting(link, Hello)
            self._door.check_token(link, hello.token)
            self._check_terms(hello, mode)
            await self._run(link, mode, name, hello)

    def _check_terms(self, hello: Hello, mode: Mode) -> None:
        # Frames of another model would decode to fluent nonsense, so a client that brings frames must name theirs.
        if hello.model is not None or mode is Mode.DECODE:
            self._door.check_model(hello.model)
        try:
            self._scheduler.layout.rate_index(hello.bitrate)
        except CodecError as error:
            raise SessionError(Close.BAD_HANDSHAKE, str(error)) from error
        if hello.sample_rate not in SAMPLE_RATES:
            raise SessionError(Close.BAD_HANDSHAKE, f"sample_rate must be one of {' '.join(map(str, SAMPLE_RATES))}")
        if not 1 <= hello.frames_per_packet <= MAX_PACKET_FRAMES:
            raise SessionError(Close.BAD_HANDSHAKE, f"frames_per_packet must be from 1 to {MAX_PACKET_FRAMES}")
        if hello.first_frame < 0 or (hello.first_frame and mode is not Mode.DECODE):
            raise SessionError(Close.BAD_HANDSHAKE, "first_frame is 0, or in a decode session a later frame's number")

    async def _run(self, link: Link, mode: Mode, name: str, hello: Hello) -> None:
        manifest = self._manifest
        transcoder = TRANSCODERS[mode](hello, manifest, self._scheduler.layout)
        ready = Ready(
            version=VERSION,
            session=name,
            model=manifest.id,
            bitrate=hello.bitrate,
            sample_rate=hello.sample_rate,
            frames_per_packet=hello.frames_per_packet,
            bitrates=manifest.bitrates,
            frame_ms=self._frame_ms,
            lag_ms=1000 * manifest.lag_samples // manifest.sample_rate,
        )
        with (
            self._scheduler.lane(mode, hello.bitrate, hello.first_frame) as lane,
            self._metrics.sessions[mode].track_inprogress(),
        ):
            async with asyncio.timeout(self._settings.idle_timeout_s) as idle:
                await link.send(ready)
                await self._relay(link, lane, transcoder, idle)
                if len(tail := transcoder.tail()):
                    await link.send(tail)
                await link.send(transcoder.summary())

    async def _relay(self, link: Link, lane: Lane, transcoder: Transcoder, idle: asyncio.Timeout) -> None:
        """Answer each message before reading the next. That is the back-pressure: nothing queues, nothing drops."""
        clock = asyncio.get_running_loop().time
        audio_clock, message = clock(), None
        while not isinstance(message, End):
            idle.reschedule(clock() + self._settings.idle_timeout_s)
            message = await link.receive()
            concealed, late = transcoder.concealed, transcoder.late
            runs = transcoder.accept(message)
            if lane.mode is Mode.DECODE:
                self._metrics.concealed.inc(transcoder.concealed - concealed)
                self._metrics.late.inc(transcoder.late - late)
            for run in runs:
                now = clock()
                audio_clock = max(audio_clock, now) + len(run) * self._frame_ms / 1000
                # A call that made up for a long stall looks like a file only while its backlog lasts.
                audio_clock = min(audio_clock, now + 2 * _BULK_AHEAD_S)
                result = await self._scheduler.process(lane, run, bulk=audio_clock - now > _BULK_AHEAD_S)
                await link.send(transcoder.answer(result))
                idle.reschedule(clock() + self._settings.idle_timeout_s)
