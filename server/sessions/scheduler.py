"""Feeds the engine, on the event loop's own thread. A step takes one frame from each of the lanes that are waiting."""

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
"""The most lanes in a step. The sockets wait while it runs."""
SPARE_ROWS = 16
"""The same for lanes that are ahead of real time. It bounds what they add to a live frame's wait."""
_GATHER_S, _GATHER_SHARE = 0.008, 0.5
"""A step has a fixed cost, so at this load and over, live steps start this far apart. Under it, the gap shrinks."""
_BEHIND_S = 0.002
_TIMER_S = 0.001
"""The loop's timers are no finer."""
_CATCH_UP_S, _LIVE_PACE = 0.2, 1.1
"""A lane is live while it has at most this much backlog, and then runs no faster than this against real time."""
_STREAMS = {Mode.ENCODE: 0.7, Mode.DECODE: 0.7, Mode.LOOPBACK: 1.0}
_SAMPLE_S = 0.1
_TIMED_ROWS, _TIMED_STEPS = 32, 8
_MOST_STATE_BYTES = 2**29

Answer: TypeAlias = Callable[[list[Any] | Exception], None]


class Lane:
    """A session's rows in the engine. It has one run of frames there at a time, so lanes bound the queues."""

    def __init__(self, mode: Mode, encoder: int, decoder: int, streams: float, enqueue: Callable[["Lane"], None]):
        self.mode, self.encoder, self.decoder, self.streams = mode, encoder, decoder, streams
        self.waiting_since = self.live_at = 0.0
        """`live_at` is the earliest time at which its next frame counts as live."""
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []
        self.answer: Answer | None = None
        self._enqueue = enqueue

    @property
    def busy(self) -> bool:
        return self.answer is not None

    def submit(self, run: list[Any], answer: Answer) -> None:
        """Run one or more frames: audio to frames, frames to audio or audio to audio, as the mode says.

        A frame of audio is 16-bit bytes, and a coded one an integer. `answer` gets the results, or what the engine
        raised. It may submit again, and must not raise.
        """
        self.inputs, self.outputs, self.answer = run, [], answer
        self._enqueue(self)


class Scheduler:
    """Live frames go first. Whatever is ahead of real time, or behind another frame, takes turns in the time left."""

    def __init__(self, bundle: Bundle, max_lanes: int, monitor: Monitor) -> None:
        max_lanes = max(min(max_lanes, _MOST_STATE_BYTES // stream_bytes(bundle.manifest)), 1)
        self._encoders, self._decoders = EncoderBank(bundle, max_lanes), DecoderBank(bundle, max_lanes)
        self.manifest, self.layout = bundle.manifest, self._encoders.layout
        self._frame_s = self.manifest.frame_samples / self.manifest.sample_rate
        self.load = Load(self._frame_s)
        self.warm = False
        self._bundle, self._free, self._monitor = bundle, max_lanes, monitor
        self._live: deque[Lane] = deque()
        self._spare: deque[Lane] = deque()
        self._gather_until = 0.0
        self._soon: asyncio.Handle | None = None
        self._timer: asyncio.Handle | None = None
        self._stepping = False

    @property
    def full(self) -> bool:
        return not self._free or self.load.full

    @contextmanager
    def lane(self, mode: Mode, bitrate: int, first_frame: int, extra_streams: float = 0) -> Iterator[Lane]:
        """`extra_streams` books the lane's other work, such as resampling."""
        if self.full:
            raise busy("the server has no room for another session")
        rows = self._encoders.open(bitrate, first_frame), self._decoders.open(bitrate, first_frame)
        lane = Lane(mode, *rows, _STREAMS[mode] + extra_streams, self._enqueue)
        self._free -= 1
        self.load.booked += lane.streams
        try:
            yield lane
        finally:
            lane.answer = None
            self._encoders.close(lane.encoder)
            self._decoders.close(lane.decoder)
            self._free += 1
            self.load.booked -= lane.streams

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

    def _enqueue(self, lane: Lane) -> None:
        lane.waiting_since = now = time.perf_counter()
        # A frame that was behind another need not wait for the next live step, but joins it if no time was spare.
        if self._stepping or lane.live_at > now:
            self._spare.append(lane)
            self._plan()
        else:
            self._live.append(lane)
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
            self._live.extend(lane for lane in self._spare if lane.live_at <= now)
            self._spare = deque(lane for lane in self._spare if lane.live_at > now)
        if gathered and self._live:
            self.load.behind = now - self._gather_until > _BEHIND_S and len(self._live) > SPARE_ROWS
            rows = math.ceil(len(self._live) / math.ceil(len(self._live) / LIVE_ROWS))
            if rows == len(self._live):
                self._gather_until = now + _GATHER_S * min(self.load.share / _GATHER_SHARE, 1)
            self._step(self._live, rows, live=True)
        else:
            self._step(self._spare, min(len(self._spare), SPARE_ROWS), live=False)
        self._plan()

    def _step(self, queue: deque[Lane], rows: int, *, live: bool) -> None:
        started, cpu = time.perf_counter(), time.thread_time()
        lanes = [lane for _ in range(rows) if (lane := queue.popleft()).answer]
        if not lanes:
            return
        self._stepping = True
        try:
            self._advance(lanes)
        except Exception as error:  # noqa: BLE001  # Its sessions report it. The others go on.
            for lane in lanes:
                _finish(lane, error)
        else:
            self._deliver(lanes, started, live=live)
        finally:
            self._stepping = False
        frames = sum(lane.streams for lane in lanes) if live else 0
        self.load.count_step(time.perf_counter() - started, time.thread_time() - cpu, frames)

    def _advance(self, lanes: list[Lane]) -> None:
        """Add one output to each lane."""
        encoding, decoding, looping = ([lane for lane in lanes if lane.mode is mode] for mode in _STREAMS)
        coded = [lane.inputs[len(lane.outputs)] for lane in decoding]
        if sources := encoding + looping:
            pcm = np.frombuffer(b"".join([lane.inputs[len(lane.outputs)] for lane in sources]), "<i2")
            audio = from_pcm(pcm).reshape(len(sources), -1)
            frames = self._encoders.step([lane.encoder for lane in sources], audio).tolist()
            for lane, frame in zip(encoding, frames, strict=False):
                lane.outputs.append(frame)
            coded += frames[len(encoding) :]
        if sinks := decoding + looping:
            decoded = self._decoders.step([lane.decoder for lane in sinks], np.array(coded, np.int64))
            for lane, samples in zip(sinks, to_pcm(decoded), strict=True):
                lane.outputs.append(samples.tobytes())
        self._monitor.frames_encoded += len(sources)
        self._monitor.frames_decoded += len(sinks)

    def _deliver(self, lanes: list[Lane], started: float, *, live: bool) -> None:
        self._monitor.step(started, time.perf_counter(), [lane.waiting_since for lane in lanes] if live else ())
        paced_s = self._frame_s / _LIVE_PACE
        for lane in lanes:
            lane.live_at = min(max(lane.live_at, started - _CATCH_UP_S), started) + paced_s
            if len(lane.outputs) < len(lane.inputs):
                self._enqueue(lane)
            else:
                _finish(lane, lane.outputs)


def _finish(lane: Lane, result: list[Any] | Exception) -> None:
    answer, lane.answer = lane.answer, None
    if answer:
        answer(result)
