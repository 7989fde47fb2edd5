"""The life of an encode, decode or loopback session: its terms, and its audio."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from fastapi import WebSocket

from contextcodec.server.admission.handshake import Door, Visit
from contextcodec.server.monitoring.call_stats import Kind
from contextcodec.server.monitoring.latency import framing_ms
from contextcodec.server.monitoring.monitor import Monitor
from contextcodec.server.sessions.scheduler import Lane, Scheduler
from contextcodec.server.sessions.transcoders import TRANSCODERS, Pcm, Transcoder
from contextcodec.server.settings import Settings
from contextcodec.server.transport.connection import Link
from contextcodec.streaming.codec.bundle import choose_bitrate
from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.protocol import (
    HEADER_BYTES,
    MAX_PACKET_FRAMES,
    SAMPLE_RATES,
    SAMPLES_HEADER,
    VERSION,
    Close,
    End,
    Hello,
    Message,
    Mode,
    Ping,
    Pong,
    Ready,
    SessionError,
)

_PING_S = 2
_RESAMPLING_STREAMS = 0.6


class Session:
    """Answers each message before it takes the next. That is the back-pressure: nothing queues, and nothing drops."""

    def __init__(self, link: Link, lane: Lane, transcoder: Transcoder, monitor: Monitor) -> None:
        self.link, self.lane, self.transcoder = link, lane, transcoder
        self._monitor = monitor
        self._runs: Iterator[list[Any]] = iter(())
        self._result: list[Any] | Exception | None = None
        self._ending = False

    def pump(self) -> None:
        link = self.link
        if self._result is not None:
            result, self._result = self._result, None
            if isinstance(result, Exception):
                raise result
            link.post_bytes(self.transcoder.answer(result))
            link.active_at = time.monotonic()
        while not self.lane.busy and link.writable:
            if (run := next(self._runs, None)) is not None:
                link.wire.charge(-1)  # The scheduler paces the messages that bring frames.
                self.lane.submit(run, self._answer)
            elif self._ending:
                self._finish()
                return
            elif (data := link.take_bytes()) is not None:
                whole_samples = data.startswith(SAMPLES_HEADER) and not len(data) % 2
                self._accept(data[HEADER_BYTES:] if whole_samples else link.parse(data))
            else:
                return

    def _accept(self, message: Pcm | Message) -> None:
        transcoder, record = self.transcoder, self.link.record
        self.link.active_at = time.monotonic()
        if isinstance(message, Ping):
            if message.report:
                self._monitor.playout(record, message.report)
            self.link.post(Pong(message.number))
            return
        frames, concealed, late = transcoder.frames, transcoder.concealed, transcoder.late
        self._runs, self._ending = transcoder.accept(message), isinstance(message, End)
        if self.lane.mode is Mode.DECODE:
            record.played += transcoder.frames - frames - (transcoder.concealed - concealed)
            record.concealed += transcoder.concealed - concealed
            record.late += transcoder.late - late

    def _answer(self, result: list[Any] | Exception) -> None:
        self._result = result
        self.link.wake()

    def _finish(self) -> None:
        if tail := self.transcoder.tail():
            self.link.post_bytes(SAMPLES_HEADER + tail)
        self.link.post(self.transcoder.summary())
        self.link.stop()


class Sessions:
    def __init__(self, settings: Settings, scheduler: Scheduler, door: Door, monitor: Monitor) -> None:
        self._settings, self._scheduler, self._door, self._monitor = settings, scheduler, door, monitor
        self.open: dict[str, Session] = {}
        self._manifest = manifest = scheduler.manifest
        self._frame_ms = 1000 * manifest.frame_samples // manifest.sample_rate

    async def serve(self, socket: WebSocket, mode: Mode) -> None:
        async with self._door.visit(socket, Kind(mode)) as visit:
            hello = await self._door.greeting(visit, Hello)
            self._door.check_token(visit, hello.token)
            await self._run(visit, mode, hello, self._check_terms(hello, mode))

    def _check_terms(self, hello: Hello, mode: Mode) -> int:
        """Returns the session's bit rate."""
        # Frames of another model would decode to fluent nonsense, so a client that brings frames must name theirs.
        if hello.model is not None or mode is Mode.DECODE:
            self._door.check_model(hello.model)
        try:
            bitrate = choose_bitrate(self._manifest.bitrates, hello.bitrate)
        except CodecError as error:
            raise SessionError(Close.BAD_HANDSHAKE, str(error)) from error
        if hello.sample_rate not in SAMPLE_RATES:
            raise SessionError(Close.BAD_HANDSHAKE, f"sample_rate must be one of {' '.join(map(str, SAMPLE_RATES))}")
        if not 1 <= hello.frames_per_packet <= MAX_PACKET_FRAMES:
            raise SessionError(Close.BAD_HANDSHAKE, f"frames_per_packet must be from 1 to {MAX_PACKET_FRAMES}")
        if hello.first_frame < 0 or (hello.first_frame and mode is not Mode.DECODE):
            raise SessionError(Close.BAD_HANDSHAKE, "first_frame is 0, or in a decode session a later frame's number")
        return bitrate

    async def _run(self, visit: Visit, mode: Mode, hello: Hello, bitrate: int) -> None:
        manifest, link, name = self._manifest, visit.link, visit.session
        transcoder = TRANSCODERS[mode](hello, manifest, self._scheduler.layout)
        ready = Ready(
            version=VERSION,
            session=name,
            model=manifest.id,
            bitrate=bitrate,
            sample_rate=hello.sample_rate,
            frames_per_packet=hello.frames_per_packet,
            bitrates=manifest.bitrates,
            frame_ms=self._frame_ms,
            lag_ms=1000 * manifest.lag_samples // manifest.sample_rate,
        )
        resampling = _RESAMPLING_STREAMS if hello.sample_rate != manifest.sample_rate else 0
        with self._scheduler.lane(mode, bitrate, hello.first_frame, resampling) as lane:
            link.record.framing_ms = framing_ms(hello.frames_per_packet, manifest)
            self._monitor.admit(link.record)
            link.wire.time_round_trips(_PING_S, partial(self._monitor.round_trip, link.record))
            session = self.open[name] = Session(link, lane, transcoder, self._monitor)
            try:
                link.post(ready)
                await link.run(session.pump, self._settings.idle_timeout_s)
            finally:
                del self.open[name]
