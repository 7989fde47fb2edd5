"""The soak's well-behaved clients. Each checks every answer against what the library gives for the same input."""

import asyncio
import random
import secrets
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np

from contextcodec import Decoder, Encoder
from contextcodec.bench.clients import Socket
from contextcodec.client.terminal.demo import SAMPLE
from contextcodec.streaming.codec.bundle import find_bundle
from contextcodec.streaming.protocol import (
    VERSION,
    Close,
    Done,
    End,
    Hello,
    Join,
    Mode,
    Packet,
    Ping,
    SessionError,
    Voice,
    parse,
    serialise,
)
from tests.support import FRAME, LAG, read

FRAME_S, CLIP_FRAMES, BITRATE = 0.04, 1500, 1000
MANIFEST = find_bundle().manifest
_PATIENCE_S = 120
_ROUNDING_STEPS = 4
"""Of 16-bit samples. Another batch size adds in another order."""


@dataclass
class Script:
    """A minute of messages for one mode, and the answer to each."""

    mode: Mode
    messages: list[bytes]
    answers: list[bytes]


def scripts(shift: int) -> dict[Mode, Script]:
    audio = np.resize(np.roll(read(SAMPLE), shift), (CLIP_FRAMES, FRAME))
    frames, decoder = Encoder(BITRATE).encode(audio.ravel()), Decoder(BITRATE)
    decoded = [decoder.decode(frame) for frame in frames]
    spoken, heard = [*map(serialise, audio)], [*map(serialise, [decoded[0][LAG:], *decoded[1:]])]
    packets = [serialise(Packet(number, BITRATE, frame), MANIFEST.bitrates) for number, frame in enumerate(frames)]
    ways = {Mode.ENCODE: (spoken, packets), Mode.DECODE: (packets, heard), Mode.LOOPBACK: (spoken, heard)}
    return {mode: Script(mode, *way) for mode, way in ways.items()}


def judge(mode: Mode, answer: bytes, expected: bytes) -> str:
    if answer == expected:
        return "right"
    if mode is Mode.ENCODE or len(answer) != len(expected):
        return "wrong"
    got, wanted = (np.frombuffer(data, "<i2").astype(np.int32) for data in (answer, expected))
    return "rounded" if np.abs(got - wanted).max() <= _ROUNDING_STEPS else "wrong"


async def connect(url: str, greeting: Hello | Join, tally: Counter[str]) -> Socket:
    while True:
        try:
            await (socket := Socket(url)).open(greeting)
            return socket
        except SessionError as error:
            if error.code not in (Close.BUSY, Close.TIMEOUT):
                raise
            tally["refused" if error.code is Close.BUSY else "cut off"] += 1
            await asyncio.sleep(random.uniform(2, 6))


async def paced(count: int, period_s: float, until: float) -> AsyncIterator[tuple[int, float]]:
    """Each number with the time at which it was due. After a stall they come at once, as from a sound card's buffer."""
    started = time.perf_counter()
    for number in range(count):
        if (due := started + number * period_s) > until:
            return
        await asyncio.sleep(due - time.perf_counter())
        yield number, due


async def settled(check: Callable[[], object]) -> None:
    deadline = time.perf_counter() + _PATIENCE_S
    while not check() and time.perf_counter() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(0.05)


async def session(url: str, script: Script, until: float, tally: Counter[str], delays: list[float]) -> None:
    socket = await connect(f"{url}/v1/{script.mode}", Hello(VERSION, MANIFEST.id, BITRATE), tally)
    awaited, summaries = deque[tuple[int, float]](), []

    def receive(message: bytes) -> None:
        if message[0] >= 0x80:
            summaries.append(parse(message))
        elif awaited:  # Any others are the padding that follows the end.
            number, due = awaited.popleft()
            delays.append(time.perf_counter() - due)
            tally[judge(script.mode, message, script.answers[number])] += 1

    socket.on_message = receive
    async for number, due in paced(random.randint(CLIP_FRAMES // 3, CLIP_FRAMES), FRAME_S, until):
        awaited.append((number, due))
        socket.send(script.messages[number])
    socket.send(serialise(End()))
    await settled(lambda: socket.error)
    socket.close()
    tally["missing"] += len(awaited)
    tally["sessions" if [type(summary) for summary in summaries] == [Done] else "cut off"] += 1


def join(room: str) -> Join:
    return Join(VERSION, MANIFEST.id, room, secrets.token_hex(8), profile="fast")


def _keep_voice(inbox: list[bytes], message: bytes) -> None:
    if message[0] < 0x80:
        inbox.append(message[1:])


async def call(url: str, room: str, script: Script, until: float, tally: Counter[str]) -> None:
    """Two callers say the same frames, from an encode script, and each must get exactly those."""
    packets = [cast(Packet, parse(answer, MANIFEST.bitrates)) for answer in script.answers]
    sockets, heard, sent = list[Socket](), (list[bytes](), list[bytes]()), []
    try:
        for inbox in heard:
            async with asyncio.timeout(10 if sockets else None):  # The first would soon be late with its ping.
                sockets.append(socket := await connect(f"{url}/v1/rooms/{room[:8]}", join(room), tally))
            socket.on_message = partial(_keep_voice, inbox)
    except TimeoutError:
        sockets[0].close()
        return
    async for number, _ in paced(CLIP_FRAMES, FRAME_S, until):
        message = serialise(Voice(0, packets[number]), MANIFEST.bitrates)
        sent.append(message[1:])
        for socket in sockets if number % 50 == 0 else ():
            socket.send(serialise(Ping(0)))
        if number == 0:
            await asyncio.sleep(FRAME_S)
        for socket in sockets:
            socket.send(message)
    await settled(lambda: all(len(inbox) >= len(sent) for inbox in heard) or any(socket.error for socket in sockets))
    places = {packet: place for place, packet in enumerate(sent)}
    for socket, inbox in zip(sockets, heard, strict=True):
        last, right = -1, 0
        for packet in inbox:
            if places.get(packet, -1) > last:
                last, right = places[packet], right + 1
        tally.update({"right": right, "wrong": len(inbox) - right, "missing in rooms": len(sent) - right})
        tally["cut off" if socket.error else "callers"] += 1
        socket.send(serialise(End()))
