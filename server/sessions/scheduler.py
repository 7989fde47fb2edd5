"""Feeds the engine, on the event loop's own thread. A step takes one frame from each stream that is waiting."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from contextcodec.server.admission.load import Load, busy
from contextcodec.server.monitoring.monitor import Monitor
from contextcodec.streaming.arrays import from_pcm, to_pcm
from contextcodec.streaming.codec.bundle import Bundle
from contextcodec.streaming.codec.engine import DecoderBank, EncoderBank, batch_rows, stream_bytes
from contextcodec.streaming.protocol import Mode

LIVE_ROWS = 64
"""The most streams in a step. The sockets wait while it runs."""
SPARE_ROWS = 16
"""The same for streams that are ahead of real time. It bounds what they add to a live frame's wait."""
_GATHER_S, _GATHER_SHARE = 0.008, 0.5
"""A step has a fixed cost, so at this load and over, live steps start this far apart. Under it, the gap shrinks."""
_BEHIND_S = 0.002
_TIMER_S = 0.001
"""The loop's timers are no finer."""
_CATCH_UP_S, _LIVE_PACE = 0.2, 1.1
"""A stream is live while it has at most this much backlog, and then runs no faster than this against real time."""
_WEIGHTS = {Mode.ENCODE: 0.7, Mode.DECODE: 0.7, Mode.LOOPBACK: 1.0}
"""What `Load` books for each."""
_SAMPLE_S = 0.1
_TIMED_ROWS, _TIMED_STEPS = 32, 8
_MOST_STATE_BYTES = 2**29

Answer: TypeAlias = Callable[[list[Any] | Exception], None]


class Stream:
    """A session's rows in the engine. It has one run of frames there at a time, so streams bound the queues."""

    def __init__(self, mode: Mode, encoder: int, decoder: int, weight: float, enqueue: Callable[["Stream"], None]):
        self.mode, self.encoder, self.decoder, self.weight = mode, encoder, decoder, weight
        self.waiting_since = self.live_at = 0.0
        """`live_at` is the earliest time at which its next frame counts as live."""
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []
        self.answer: Answer | None = None
        """Set while it has a run in the engine."""
        self._enqueue = enqueue

    def submit(self, run: list[Any], answer: Answer) -> None:
        """Run one or more frames: audio to frames, frames to audio or audio to audio, as the mode says.

        A frame of audio is 16-bit bytes, and a coded one an integer. `answer` gets the results, or what the engine
        raised. It may submit again, and must not raise.
        """
        self.inputs, self.outputs, self.answer = run, [], answer
        self._enqueue(self)


class Scheduler:
    """Live frames go first. Whatever is ahead of real time, or behind another frame, takes turns in the time left."""

    def __init__(self, bundle: Bundle, max_streams: int, monitor: Monitor) -> None:
        max_streams = max(min(max_streams, _MOST_STATE_BYTES // stream_bytes(bundle.manifest)), 1)
        self._encoders, self._decoders = EncoderBank(bundle, max_streams), DecoderBank(bundle, max_streams)
        self.manifest, self.layout = bundle.manifest, self._encoders.layout
        self._frame_s = self.manifest.frame_ms / 1000
        self.load = Load(self._frame_s)
        self.warm = False
        self._bundle, self._free, self._monitor = bundle, max_streams, monitor
        self._live: deque[Stream] = deque()
        self._spare: deque[Stream] = deque()
        self._gather_until = 0.0
        self._soon: asyncio.Handle | None = None
        self._timer: asyncio.Handle | None = None
        self._stepping = False

    @property
    def full(self) -> bool:
        return not self._free or self.load.full

    @contextmanager
    def stream(self, mode: Mode, bitrate: int, first_frame: int, extra_weight: float = 0) -> Iterator[Stream]:
        """`extra_weight` books the stream's other work, such as resampling."""
        if self.full:
            raise busy("the server has no room for another session")
        rows = self._encoders.open(bitrate, first_frame), self._decoders.open(bitrate, first_frame)
        stream = Stream(mode, *rows, _WEIGHTS[mode] + extra_weight, self._enqueue)
        self._free -= 1
        self.load.booked += stream.weight
        try:
            yield stream
        finally:
            stream.answer = None
            self._encoders.close(stream.encoder)
            self._decoders.close(stream.decoder)
            self._free += 1
            self.load.booked -= stream.weight

    async def run(self) -> None:
        """Warm up, then let steps run and measure the load, until cancelled."""
        self.load.calibrate(await asyncio.to_thread(self._warm_up))
        self.warm = True
        self._plan()
        while True:
            wall, cpu = time.perf_counter(), time.thread_time()
            await asyncio.sleep(_SAMPLE_S)
            self.load.sample(time.perf_counter() - wall, time.thread_time() - cpu)

    def _warm_up(self) -> float:
        """The engine's best time for a frame, in a batch of every phase."""
        rows = min(_TIMED_ROWS, batch_rows(self.manifest))
        encoders, decoders = EncoderBank(self._bundle, rows), DecoderBank(self._bundle, rows)
        bitrate, times = max(self.manifest.bitrates), []
        encoding, decoding = ([bank.open(bitrate, at) for at in range(rows)] for bank in (encoders, decoders))
        noise = np.random.default_rng(0).normal(0, 0.1, (rows, self.manifest.frame_samples)).astype(np.float32)
        for _ in range(_TIMED_STEPS):
            started = time.perf_counter()
            decoders.step(decoding, encoders.step(encoding, noise))
            times.append(time.perf_counter() - started)
        return min(times) / rows

    def _enqueue(self, stream: Stream) -> None:
        stream.waiting_since = now = time.perf_counter()
        # A frame that was behind another need not wait for the next live step, but joins it if no time was spare.
        if self._stepping or stream.live_at > now:
            self._spare.append(stream)
            self._plan()
        else:
            self._live.append(stream)
            if not self._timer:
                self._plan()

    def _plan(self) -> None:
        """Each step is a callback of its own, so the sockets are served between any two."""
        if self._soon or self._stepping or not self.warm:
            return
        loop, wait_s = asyncio.get_running_loop(), self._gather_until - time.perf_counter()
        if self._spare or (self._live and wait_s < _TIMER_S):
            self._soon = loop.call_soon(self._turn)
        elif self._live and not self._timer:
            self._timer = loop.call_later(wait_s, self._turn)

    def _turn(self) -> None:
        for handle in (self._soon, self._timer):
            if handle:
                handle.cancel()
        self._soon = self._timer = None
        now = time.perf_counter()
        gathered = self._gather_until - now < _TIMER_S
        if gathered and self._spare:
            self._live.extend(stream for stream in self._spare if stream.live_at <= now)
            self._spare = deque(stream for stream in self._spare if stream.live_at > now)
        if gathered and self._live:
            self.load.behind = now - self._gather_until > _BEHIND_S and len(self._live) > SPARE_ROWS
            rows = math.ceil(len(self._live) / math.ceil(len(self._live) / LIVE_ROWS))
            if rows == len(self._live):
                self._gather_until = now + _GATHER_S * min(self.load.share / _GATHER_SHARE, 1)
            self._step(self._live, rows, live=True)
        else:
            self._step(self._spare, min(len(self._spare), SPARE_ROWS), live=False)
        self._plan()

    def _step(self, queue: deque[Stream], rows: int, *, live: bool) -> None:
        started, cpu = time.perf_counter(), time.thread_time()
        streams = [stream for _ in range(rows) if (stream := queue.popleft()).answer]
        if not streams:
            return
        self._stepping = True
        try:
            self._advance(streams)
        except Exception as error:  # noqa: BLE001  # Its sessions report it. The others go on.
            for stream in streams:
                _finish(stream, error)
        else:
            self._deliver(streams, started, live=live)
        finally:
            self._stepping = False
        frames = sum(stream.weight for stream in streams) if live else 0
        self.load.count_step(time.perf_counter() - started, time.thread_time() - cpu, frames)

    def _advance(self, streams: list[Stream]) -> None:
        """Add one output to each stream."""
        encoding, decoding, looping = ([stream for stream in streams if stream.mode is mode] for mode in _WEIGHTS)
        coded = [stream.inputs[len(stream.outputs)] for stream in decoding]
        if sources := encoding + looping:
            pcm = np.frombuffer(b"".join([stream.inputs[len(stream.outputs)] for stream in sources]), "<i2")
            audio = from_pcm(pcm).reshape(len(sources), -1)
            frames = self._encoders.step([stream.encoder for stream in sources], audio).tolist()
            for stream, frame in zip(encoding, frames, strict=False):
                stream.outputs.append(frame)
            coded += frames[len(encoding) :]
        if sinks := decoding + looping:
            decoded = self._decoders.step([stream.decoder for stream in sinks], np.array(coded, np.int64))
            for stream, samples in zip(sinks, to_pcm(decoded), strict=True):
                stream.outputs.append(samples.tobytes())
        self._monitor.frames_encoded += len(sources)
        self._monitor.frames_decoded += len(sinks)

    def _deliver(self, streams: list[Stream], started: float, *, live: bool) -> None:
        self._monitor.step(started, time.perf_counter(), [stream.waiting_since for stream in streams] if live else ())
        paced_s = self._frame_s / _LIVE_PACE
        for stream in streams:
            stream.live_at = min(max(stream.live_at, started - _CATCH_UP_S), started) + paced_s
            if len(stream.outputs) < len(stream.inputs):
                self._enqueue(stream)
            else:
                _finish(stream, stream.outputs)


def _finish(stream: Stream, result: list[Any] | Exception) -> None:
    answer, stream.answer = stream.answer, None
    if answer:
        answer(result)
