"""Clients that cost little enough to run by the hundred: no task for each, and messages that are made beforehand."""

import asyncio
import random
import secrets
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol, cast

import numpy as np
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.protocol import OPEN
from websockets.uri import parse_uri

from contextcodec.bench.carriers import BareDatagrams
from contextcodec.client.room import QUIET_PING_S
from contextcodec.client.terminal.demo import SAMPLE
from contextcodec.streaming.arrays import Audio
from contextcodec.streaming.call import invite
from contextcodec.streaming.call.profiles import BY_NAME
from contextcodec.streaming.call.talkspurts import BLOCK_FRAMES, Speech, to_voice
from contextcodec.streaming.codec.bundle import DEFAULT_MODEL, SAMPLE_RATE, choose_bitrate, find_bundle
from contextcodec.streaming.codec.offline import encode_runs
from contextcodec.streaming.codec.packing import Layout
from contextcodec.streaming.datagrams.format import Run, pack_runs
from contextcodec.streaming.files.audio import load_audio
from contextcodec.streaming.files.ffmpeg import resample
from contextcodec.streaming.limits import SEATS
from contextcodec.streaming.protocol import (
    FRAME_NUMBERS,
    SAMPLES_HEADER,
    VERSION,
    Close,
    Control,
    End,
    Hello,
    Join,
    Joined,
    Offer,
    Ping,
    SessionError,
    Via,
    parse,
    serialise,
)

_PING_S = 2
_RESAMPLER_S = 0.004
"""At another rate than the model's, a frame is complete only when the server has this much of the next."""
_PROFILE = BY_NAME["mobile"]
_FIRST_STREAM = 4
"""Half the tag of stream 0."""

OnAnswer = Callable[[float, float], None]
"""Takes the time at which a message was due to be sent, and the time at which its answer came."""


class Socket(asyncio.Protocol):
    def __init__(self, url: str) -> None:
        self.on_message: Callable[[bytes], None] = self._greeted
        self.on_close: Callable[[], None] = lambda: None
        self.error: SessionError | None = None
        """Why the connection ended."""
        self._core = ClientProtocol(parse_uri(url))
        self._greeting = b""
        self._answer: asyncio.Future[bytes | SessionError] = asyncio.get_running_loop().create_future()

    async def open(self, greeting: Control) -> bytes:
        """Connect, and return the answer to the greeting."""
        self._greeting, uri = serialise(greeting), self._core.uri
        try:
            await asyncio.get_running_loop().create_connection(lambda: self, uri.host, uri.port, ssl=uri.secure or None)
        except OSError as error:
            raise SessionError(Close.VANISHED, f"cannot connect to {uri.host}:{uri.port}: {error}") from error
        if isinstance(answer := await self._answer, SessionError):
            raise answer
        return answer

    def send(self, message: bytes) -> None:
        if self._core.state is OPEN and not self.error:
            self._core.send_binary(message)
            self._flush()

    def close(self) -> None:
        on_close, self.on_close = self.on_close, lambda: None
        on_close()
        self._transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._core.send_request(self._core.connect())
        self._flush()

    def data_received(self, data: bytes) -> None:
        self._core.receive_data(data)
        for event in self._core.events_received():
            if not isinstance(event, Frame):
                self.send(self._greeting)
            elif event.opcode is Opcode.BINARY:
                self.on_message(bytes(event.data))
        self._flush()
        if self._core.close_rcvd or self._core.handshake_exc:
            self.close()

    def connection_lost(self, exc: Exception | None) -> None:
        code, reason = Close.VANISHED, ""
        if close := self._core.close_rcvd:
            code, reason = Close(close.code), close.reason
        self.error = SessionError(code, reason or "the connection was lost")
        self._greeted(self.error)

    def _greeted(self, answer: bytes | SessionError) -> None:
        if not self._answer.done():
            self._answer.set_result(answer)

    def _flush(self) -> None:
        if data := b"".join(self._core.data_to_send()):
            self._transport.write(data)


class Sender(Protocol):
    socket: Socket

    def send(self, due: float) -> int:
        """Send the next message, and return how many answers it should bring."""


class Workload(Protocol):
    period_s: float
    party_size: int

    async def party(self, on_answer: OnAnswer) -> list[Sender]:
        """Connect the fewest clients that make sense together."""


class Loopback:
    """Sessions that each send a frame of speech every 40 ms."""

    party_size = 1

    def __init__(
        self, url: str, *, model: str = DEFAULT_MODEL, bitrate: int | None = None, sample_rate: int = SAMPLE_RATE
    ) -> None:
        manifest = find_bundle(model).manifest
        self.period_s = manifest.frame_samples / manifest.sample_rate
        self._url, self._hello = f"{url}/v1/loopback", Hello(VERSION, manifest.id, bitrate, sample_rate)
        speech = resample(load_audio(SAMPLE), SAMPLE_RATE, sample_rate)
        self._messages = [serialise(frame) for frame in _cut(speech, round(self.period_s * sample_rate))]
        self._random = np.random.default_rng(0)

    async def party(self, on_answer: OnAnswer) -> list[Sender]:
        socket = Socket(self._url)
        await socket.open(self._hello)
        if self._hello.sample_rate != SAMPLE_RATE:
            socket.send(serialise(np.zeros(round(_RESAMPLER_S * self._hello.sample_rate), np.float32)))
        return [_Session(socket, self._messages, int(self._random.integers(len(self._messages))), on_answer)]


class _Session:
    def __init__(self, socket: Socket, messages: list[bytes], place: int, on_answer: OnAnswer) -> None:
        self.socket, self._messages, self._place, self._on_answer = socket, messages, place, on_answer
        self._dues: deque[float] = deque()
        socket.on_message = self._receive

    def send(self, due: float) -> int:
        self._place += 1
        self._dues.append(due)
        self.socket.send(self._messages[self._place % len(self._messages)])
        return 1

    def _receive(self, message: bytes) -> None:
        if message.startswith(SAMPLES_HEADER):
            self._on_answer(self._dues.popleft(), time.perf_counter())


class Rooms:
    """Rooms in which every caller talks without a pause, in 80 ms packets. An answer is a packet at a listener."""

    def __init__(
        self,
        url: str,
        size: int,
        *,
        model: str = DEFAULT_MODEL,
        bitrate: int | None = None,
        carrier: Via = Via.WEBSOCKET,
    ) -> None:
        bundle, count = find_bundle(model), _PROFILE.frames
        bitrate = choose_bitrate(bundle.manifest.bitrates, bitrate)
        manifest, layout = bundle.manifest, Layout(bundle.manifest)
        self.party_size, self.period_s = size, count * manifest.frame_ms / 1000
        self._url, self._model, self._carriers = url, manifest.id, None if carrier is Via.WEBSOCKET else [carrier.value]
        blocks = _cut(load_audio(SAMPLE), BLOCK_FRAMES * manifest.frame_samples)
        coded = np.concatenate(list(encode_runs(bundle, bitrate, [blocks.reshape(-1, manifest.frame_samples)])))
        frames = np.resize(coded, FRAME_NUMBERS).tolist()
        runs = (Speech(first, bitrate, tuple(frames[first : first + count])) for first in range(0, len(frames), count))
        self._messages = [
            pack_runs([Run(0, run.first, bitrate, run.frames, 0, False, False)], layout)[0]
            if self._carriers
            else serialise(to_voice(run, 0, layout), manifest.bitrates)
            for run in runs
        ]

    async def party(self, on_answer: OnAnswer) -> list[Sender]:
        room, callers = secrets.token_hex(16), list[_Caller]()
        try:
            for _ in range(self.party_size):
                socket = Socket(f"{self._url}/v1/rooms/{invite.route(room)}")
                join = Join(VERSION, self._model, room, secrets.token_hex(8), profile=_PROFILE.name)
                # Seats are given in order, so a seat is also a place in the list.
                joined = parse(await socket.open(replace(join, datagrams=self._carriers)))
                callers.append(caller := _Caller(socket, callers, self._messages, on_answer))
                if isinstance(joined, Joined) and joined.datagrams:
                    await caller.use(parse_uri(self._url).host, joined.datagrams)
        except SessionError:
            for caller in callers:
                caller.socket.close()
            raise
        return list(callers)


class _Caller:
    def __init__(self, socket: Socket, room: list["_Caller"], messages: list[bytes], on_answer: OnAnswer) -> None:
        self.socket, self._room, self._messages, self._on_answer = socket, room, messages, on_answer
        self._sent, self._pinged = 0, time.perf_counter() - _PING_S * random.random()
        self._dues: dict[bytes, float] = {}
        """By the packet's bytes, so a packet that arrives changed counts as missing."""
        self._datagrams: BareDatagrams | None = None
        socket.on_message = self._receive

    async def use(self, host: str, offer: Offer) -> None:
        """From now on, speech that comes on the WebSocket counts as missing."""
        self._datagrams = BareDatagrams(host, offer, self._receive_chunk)
        self.socket.on_message, self.socket.on_close = lambda _: None, self._leave
        await self._datagrams.open()

    def _leave(self) -> None:
        self.socket.send(serialise(End()))  # Or the room would keep the seat for a while.
        if self._datagrams:
            self._datagrams.close()

    def send(self, due: float) -> int:
        if reporting := due - self._pinged > _PING_S:
            self._pinged = due
            if not self._datagrams or random.random() < _PING_S / QUIET_PING_S:
                self.socket.send(serialise(Ping(self._sent)))
        message = self._messages[self._sent % len(self._messages)]
        self._sent += 1
        self._dues[message[1:]] = due
        if self._datagrams:
            self._datagrams.send(message, reporting)
        else:
            self.socket.send(message)
        return len(self._room) - 1

    def _receive_chunk(self, chunk: bytes) -> None:
        if due := self._room[chunk[0] // 2 - _FIRST_STREAM]._dues.get(chunk[1:]):
            self._on_answer(due, time.perf_counter())

    def _receive(self, message: bytes) -> None:
        if message[0] < 0x80 and (due := self._room[message[0] % SEATS]._dues.get(message[1:])):
            self._on_answer(due, time.perf_counter())


def _cut(audio: Audio, size: int) -> Audio:
    return audio[: len(audio) // size * size].reshape(-1, size)
