"""The life of an encode, decode or loopback session, between its connection and the engine."""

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
from contextcodec.streaming.protocol import HEADER_BYTES, SAMPLES_HEADER, End, Hello, Message, Mode, Ping, Pong, parse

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
        while not self.stream.answer and connection.carrier.writable:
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

    async def serve(self, carrier: Carrier, mode: Mode) -> None:
        with self._admission.accept(carrier, Kind(mode)) as connection:
            hello = await self._admission.greeting(connection, Hello)
            self._admission.auth.check_token(carrier.headers, hello.token)
            # Frames of another model would decode to fluent nonsense, so a client that brings frames must name theirs.
            if hello.model is not None or mode is Mode.DECODE:
                self._admission.check_model(hello.model)
            manifest, record = self._scheduler.manifest, connection.record
            transcoder = Transcoder(mode, hello, self._scheduler.layout, record)
            resampling = _RESAMPLING_WEIGHT if hello.sample_rate != manifest.sample_rate else 0
            with self._scheduler.stream(mode, transcoder.bitrate, hello.first_frame, resampling) as stream:
                record.framing_ms = framing_ms(hello.frames_per_packet, manifest)
                self._monitor.admit(record)
                carrier.time_round_trips(_PING_S, partial(self._monitor.round_trip, record))
                connection.post(transcoder.ready(connection.id))
                session = Session(connection, stream, transcoder, self._monitor)
                await connection.run(session.pump, self._settings.idle_timeout_s)
