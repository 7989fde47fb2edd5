"""The life of an encode, decode or loopback session: its terms, and its audio."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from contextcodec.server.admission.handshake import Admission
from contextcodec.server.monitoring.call_stats import Kind
from contextcodec.server.monitoring.latency import framing_ms
from contextcodec.server.monitoring.monitor import Monitor
from contextcodec.server.sessions.scheduler import Scheduler, Stream
from contextcodec.server.sessions.transcoders import Pcm, Transcoder
from contextcodec.server.settings import Settings
from contextcodec.server.transport.connection import Carrier, Connection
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
    parse,
)

_PING_S = 2
_RESAMPLING_WEIGHT = 0.6


class Session:
    """Answers each message before it takes the next. That is the back-pressure: nothing queues, and nothing drops."""

    def __init__(self, connection: Connection, stream: Stream, transcoder: Transcoder, monitor: Monitor) -> None:
        self.connection, self.stream, self.transcoder = connection, stream, transcoder
        self._monitor = monitor
        self._runs: Iterator[list[Any]] = iter(())
        self._result: list[Any] | Exception | None = None
        self._ending = False

    def pump(self) -> None:
        connection = self.connection
        if self._result is not None:
            result, self._result = self._result, None
            if isinstance(result, Exception):
                raise result
            connection.post_bytes(self.transcoder.answer(result))
            connection.active_at = time.monotonic()
        while not self.stream.busy and connection.carrier.writable:
            if (run := next(self._runs, None)) is not None:
                connection.carrier.charge(-1)  # The scheduler paces the messages that bring frames.
                self.stream.submit(run, self._answer)
            elif self._ending:
                for last in self.transcoder.finish():
                    connection.post_bytes(last)
                connection.stop()
                return
            elif (data := connection.take_bytes()) is not None:
                whole_samples = data.startswith(SAMPLES_HEADER) and not len(data) % 2
                self._accept(data[HEADER_BYTES:] if whole_samples else parse(data, connection.bitrates))
            else:
                return

    def _accept(self, message: Pcm | Message) -> None:
        self.connection.active_at = time.monotonic()
        if isinstance(message, Ping):
            if message.report:
                self._monitor.playout(self.connection.record, message.report)
            self.connection.post(Pong(message.number))
        else:
            self._runs, self._ending = self.transcoder.accept(message), isinstance(message, End)

    def _answer(self, result: list[Any] | Exception) -> None:
        self._result = result
        self.connection.wake()


class Sessions:
    def __init__(self, settings: Settings, scheduler: Scheduler, admission: Admission, monitor: Monitor) -> None:
        self._settings, self._scheduler, self._admission, self._monitor = settings, scheduler, admission, monitor
        self._manifest = scheduler.manifest

    async def serve(self, carrier: Carrier, mode: Mode) -> None:
        with self._admission.accept(carrier, Kind(mode)) as connection:
            hello = await self._admission.greeting(connection, Hello)
            self._admission.auth.check_token(carrier.headers, hello.token)
            await self._run(connection, mode, hello, self._check_terms(hello, mode))

    def _check_terms(self, hello: Hello, mode: Mode) -> int:
        """Returns the session's bit rate."""
        # Frames of another model would decode to fluent nonsense, so a client that brings frames must name theirs.
        if hello.model is not None or mode is Mode.DECODE:
            self._admission.check_model(hello.model)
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

    async def _run(self, connection: Connection, mode: Mode, hello: Hello, bitrate: int) -> None:
        manifest = self._manifest
        transcoder = Transcoder(mode, hello, bitrate, self._scheduler.layout, connection.record)
        ready = Ready(
            version=VERSION,
            session=connection.id,
            model=manifest.id,
            bitrate=bitrate,
            sample_rate=hello.sample_rate,
            frames_per_packet=hello.frames_per_packet,
            bitrates=manifest.bitrates,
            frame_ms=manifest.frame_ms,
            lag_ms=manifest.lag_ms,
        )
        resampling = _RESAMPLING_WEIGHT if hello.sample_rate != manifest.sample_rate else 0
        with self._scheduler.stream(mode, bitrate, hello.first_frame, resampling) as stream:
            connection.record.framing_ms = framing_ms(hello.frames_per_packet, manifest)
            self._monitor.admit(connection.record)
            connection.carrier.time_round_trips(_PING_S, partial(self._monitor.round_trip, connection.record))
            connection.post(ready)
            session = Session(connection, stream, transcoder, self._monitor)
            await connection.run(session.pump, self._settings.idle_timeout_s)
