"""Feeds the engine. A step takes one frame from each waiting session, and starts as soon as the last step ends."""

import asyncio
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from contextcodec.server.metrics import Metrics
from contextcodec.streaming.bundle import Bundle
from contextcodec.streaming.engine import DecoderBank, EncoderBank
from contextcodec.streaming.protocol import Close, Mode, SessionError

BULK_ROWS = 32
"""The most sessions that are ahead of real time in one step. It bounds what they add to a live frame's wait."""


@dataclass(frozen=True)
class Lane:
    """A session's rows in the engine."""

    mode: Mode
    encoder: int
    decoder: int


@dataclass
class _Request:
    lane: Lane
    inputs: NDArray[Any]
    bulk: bool
    answer: asyncio.Future[NDArray[Any]]
    waiting_since: float
    outputs: list[Any] = field(default_factory=list)


class Scheduler:
    """A session has one request here at a time, so the number of sessions bounds the queues."""

    def __init__(self, bundle: Bundle, capacity: int, metrics: Metrics) -> None:
        self._encoders, self._decoders = EncoderBank(bundle, capacity), DecoderBank(bundle, capacity)
        self.manifest, self.layout = bundle.manifest, self._encoders.layout
        self.warm = False
        self._bundle, self._free, self._metrics = bundle, capacity, metrics
        self._live: list[_Request] = []
        self._bulk: deque[_Request] = deque()
        self._stepping: list[_Request] = []
        self._retired: list[Lane] = []
        self._wake = asyncio.Event()

    @property
    def full(self) -> bool:
        return not self._free

    @contextmanager
    def lane(self, mode: Mode, bitrate: int, first_frame: int) -> Iterator[Lane]:
        if self.full:
            raise SessionError(Close.BUSY, "the server has no room for another session; try again later")
        lane = Lane(mode, self._encoders.open(bitrate, first_frame), self._decoders.open(bitrate, first_frame))
        self._free -= 1
        try:
            yield lane
        finally:
            # A step under way would write this session's state over that of the row's next owner.
            if any(request.lane is lane for request in self._stepping):
                self._retired.append(lane)
            else:
                self._release(lane)

    async def process(self, lane: Lane, inputs: NDArray[Any], *, bulk: bool) -> NDArray[Any]:
        """Run one or more frames: audio to frames, frames to audio or audio to audio, as the lane's mode says."""
        request = _Request(lane, inputs, bulk, asyncio.get_running_loop().create_future(), time.perf_counter())
        self._enqueue(request)
        self._wake.set()
        return await request.answer

    async def run(self) -> None:
        """Warm up, then step until cancelled. The model runs in a thread, so that the sockets stay served."""
        loop = asyncio.get_running_loop()
        with ThreadPoolExecutor(1, "engine") as thread:
            await loop.run_in_executor(thread, self._warm_up)
            self.warm = True
            while True:
                self._stepping = batch = self._take_batch()
                if not batch:
                    self._wake.clear()
                    await self._wake.wait()
                    continue
                try:
                    await loop.run_in_executor(thread, self._step, batch)
                except Exception as error:  # noqa: BLE001  # Its sessions report it. The others go on.
                    self._deliver(batch, error)
                else:
                    self._deliver(batch, None)
                while self._retired:
                    self._release(self._retired.pop())

    def _release(self, lane: Lane) -> None:
        self._encoders.close(lane.encoder)
        self._decoders.close(lane.decoder)
        self._free += 1

    def _enqueue(self, request: _Request) -> None:
        (self._bulk if request.bulk else self._live).append(request)

    def _take_batch(self) -> list[_Request]:
        live, self._live = [request for request in self._live if not request.answer.done()], []
        if live:
            self._metrics.wait_seconds.observe(time.perf_counter() - min(request.waiting_since for request in live))
        bulk: list[_Request] = []
        while self._bulk and len(bulk) < BULK_ROWS:
            if not (request := self._bulk.popleft()).answer.done():
                bulk.append(request)
        return live + bulk

    def _deliver(self, batch: list[_Request], error: Exception | None) -> None:
        now = time.perf_counter()
        for request in batch:
            if request.answer.done():
                continue
            if error is not None:
                request.answer.set_exception(error)
            elif len(request.outputs) == len(request.inputs):
                request.answer.set_result(np.array(request.outputs))
            else:
                request.waiting_since = now
                self._enqueue(request)

    def _warm_up(self) -> None:
        encoders, decoders = EncoderBank(self._bundle, 1), DecoderBank(self._bundle, 1)
        silence = np.zeros((self.layout.phases, self.manifest.frame_samples), np.float32)
        bitrate = self.manifest.bitrates[0]
        decoders.run([decoders.open(bitrate)], encoders.run([encoders.open(bitrate)], [silence]))

    def _step(self, batch: list[_Request]) -> None:
        started = time.perf_counter()
        values = [request.inputs[len(request.outputs)] for request in batch]
        lanes = list(enumerate(request.lane for request in batch))
        encoding = {at: lane.encoder for at, lane in lanes if lane.mode is not Mode.DECODE}
        decoding = {at: lane.decoder for at, lane in lanes if lane.mode is not Mode.ENCODE}
        for bank, rows in ((self._encoders, encoding), (self._decoders, decoding)):
            if rows:
                results = bank.step(list(rows.values()), np.array([values[at] for at in rows]))
                for at, result in zip(rows, results, strict=True):
                    values[at] = result
        for request, value in zip(batch, values, strict=True):
            request.outputs.append(value)
        self._metrics.encoded.inc(len(encoding))
        self._metrics.decoded.inc(len(decoding))
        self._metrics.step_streams.observe(len(batch))
        self._metrics.step_seconds.observe(time.perf_counter() - started)
