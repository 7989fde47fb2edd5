"""The life of an encode, decode or loopback session: handshake, audio, and a close with a reason."""

import asyncio
import logging
import secrets
import time

from fastapi import WebSocket

from contextcodec.server.access import Gate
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

logger = logging.getLogger("contextcodec.server")

MAX_HANDSHAKES = 256
"""Connections that have yet to say hello. They have their own bound, so that they take no session's place."""
_BULK_AHEAD_S = 2
"""A session this far ahead of real time is sending a file, not a call."""


class Sessions:
    def __init__(self, settings: Settings, scheduler: Scheduler, gate: Gate, metrics: Metrics) -> None:
        self._settings, self._scheduler, self._gate, self._metrics = settings, scheduler, gate, metrics
        self._manifest = manifest = scheduler.manifest
        self._frame_ms = 1000 * manifest.frame_samples // manifest.sample_rate
        self._handshakes = 0

    async def serve(self, socket: WebSocket, mode: Mode) -> None:
        # Even a refusal is accepted first: a browser cannot read the status of a failed upgrade.
        await socket.accept()
        link, name, started = (
            Link(socket, self._manifest.bitrates, self._metrics),
            secrets.token_hex(4),
            time.monotonic(),
        )
        code, reason = Close.DONE, ""
        try:
            await self._run(link, mode, name, await self._handshake(link, mode))
        except SessionError as error:
            code, reason = error.code, str(error)
        except TimeoutError:
            code, reason = Close.TIMEOUT, "the client neither sent nor read in time"
        except Exception:
            logger.exception("session=%s failed", name)
            code, reason = Close.INTERNAL, f"internal error in session {name}"
        self._metrics.closes[code].inc()
        seconds = time.monotonic() - started
        logger.info("session=%s mode=%s seconds=%.1f close=%s %r", name, mode, seconds, code.name.lower(), reason)
        await link.close(code, reason)

    async def _handshake(self, link: Link, mode: Mode) -> Hello:
        if not self._gate.accepts_origin(link.socket):
            raise SessionError(Close.FOREIGN_ORIGIN, "pages of this origin may not connect; see --allow-origin")
        if self._handshakes >= MAX_HANDSHAKES:
            raise SessionError(Close.BUSY, "too many clients are connecting; try again later")
        self._handshakes += 1
        try:
            async with asyncio.timeout(self._settings.handshake_timeout_s):
                hello = await link.receive()
        except SessionError as error:
            if error.code is Close.BAD_MESSAGE:
                raise SessionError(Close.BAD_HANDSHAKE, f"bad hello: {error}") from error
            raise
        finally:
            self._handshakes -= 1
        if not isinstance(hello, Hello):
            raise SessionError(Close.BAD_HANDSHAKE, "the first message must be hello")
        if not self._gate.admits(link.socket, hello.token):
            raise SessionError(
                Close.UNAUTHORISED, "the token is missing or wrong; run `contextcodec token` on the server"
            )
        self._check_terms(hello, mode)
        return hello

    def _check_terms(self, hello: Hello, mode: Mode) -> None:
        # Frames of another model would decode to fluent nonsense, so a client that brings frames must name theirs.
        if hello.model != self._manifest.id and (hello.model is not None or mode is Mode.DECODE):
            raise SessionError(Close.WRONG_MODEL, f"this server runs model {self._manifest.id}, not {hello.model!r}")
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
