"""A session with a server."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Coroutine, Iterable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from contextcodec.client.channel import Channel, open_channel
from contextcodec.client.local_servers import with_own_pin
from contextcodec.streaming.arrays import Audio
from contextcodec.streaming.call.invite import parse_invite
from contextcodec.streaming.codec.bundle import SAMPLE_RATE
from contextcodec.streaming.codec.framing import ScaleCheck, as_audio
from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.protocol import (
    MAX_MESSAGE_SAMPLES,
    VERSION,
    Close,
    Done,
    End,
    Hello,
    Mode,
    Packet,
    Ping,
    Pong,
    Ready,
    Report,
    SessionError,
)

DEFAULT_TIMEOUT_S = 90
"""Longer than the server's idle limit, so that a quiet session hears the server's reason first."""
_Answer = TypeVar("_Answer")


class Session:
    """Send and receive at the same time: the server stops reading from a client that does not read its answers."""

    ready: Ready
    """The terms that the server agreed."""
    done: Done
    """The server's counts, once the last answer has been read."""

    def __init__(self, channel: Channel) -> None:
        self._channel, self._scale = channel, ScaleCheck()

    @property
    def wire_bytes_sent(self) -> int:
        return self._channel.bytes.read()[0]

    async def send(self, item: Packet | ArrayLike) -> None:
        """Send a packet to decode, or any number of samples (floats from -1 to 1, or int16) to encode or loop back."""
        if isinstance(item, Packet):
            await self._channel.send(item)
            return
        audio = as_audio(item, self._scale)
        for start in range(0, max(len(audio), 1), MAX_MESSAGE_SAMPLES):
            await self._channel.send(audio[start : start + MAX_MESSAGE_SAMPLES])

    async def ping(self, report: Report) -> None:
        """Give the server's dashboard the figures that only this end can measure."""
        await self._channel.send(Ping(0, report))

    async def end(self) -> None:
        """Say that there is no more. The server then sends what it still holds."""
        await self._channel.send(End())

    async def send_all(self, items: Iterable[Packet | ArrayLike] | AsyncIterable[Packet | ArrayLike]) -> None:
        """Send everything, and then `end`."""
        if isinstance(items, AsyncIterable):
            async for item in items:
                await self.send(item)
        else:
            for item in items:
                await self.send(item)
                await asyncio.sleep(0)  # Sending yields only when the socket is full, and answers must be read too.
        await self.end()

    def samples(self) -> AsyncIterator[Audio]:
        """The answers of a decode or loopback session, to its end."""
        return self._answers(np.ndarray, "samples")

    def packets(self) -> AsyncIterator[Packet]:
        """The answers of an encode session, to its end."""
        return self._answers(Packet, "a packet")

    async def _answers(self, kind: type[_Answer], name: str) -> AsyncIterator[_Answer]:
        while not isinstance(message := await self._channel.receive(), Done):
            if isinstance(message, kind):
                yield message
            elif not isinstance(message, Pong):
                raise SessionError(Close.BAD_MESSAGE, f"expected {name}, but got {type(message).__name__}")
        self.done = message

    async def _greet(self, hello: Hello) -> None:
        await self._channel.send(hello)
        ready = await self._channel.receive()
        if not isinstance(ready, Ready):
            raise SessionError(Close.BAD_HANDSHAKE, "the server did not answer with ready")
        self.ready, self._channel.bitrates = ready, ready.bitrates


@asynccontextmanager
async def connect(
    url: str,
    mode: str,
    *,
    bitrate: int | None = None,
    model_id: str | None = None,
    sample_rate: int = SAMPLE_RATE,
    frames_per_packet: int = 1,
    first_frame: int = 0,
    token: str | None = None,
    timeout_s: float | None = DEFAULT_TIMEOUT_S,
) -> AsyncIterator[Session]:
    """Open an `encode`, `decode` or `loopback` session with the server at `ws://HOST:PORT` or `wss://HOST`.

    The link that `contextcodec serve` prints will do too. A server that this user runs on this machine needs no token.
    """
    if mode not in tuple(Mode):
        raise CodecError(f"the mode must be one of {', '.join(Mode)}, not {mode!r}")
    invite = with_own_pin(parse_invite(url))
    async with open_channel(invite.endpoint(mode), timeout_s) as channel:
        session, token = Session(channel), token or invite.token or channel.local_token()
        await session._greet(Hello(VERSION, model_id, bitrate, sample_rate, frames_per_packet, first_frame, token))
        yield session


async def together(*jobs: Coroutine[Any, Any, None]) -> None:
    """Run jobs at once. The first failure cancels the others and is raised as itself, not in a group."""
    try:
        async with asyncio.TaskGroup() as group:
            for job in jobs:
                group.create_task(job)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
