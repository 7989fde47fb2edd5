"""The soak's badly behaved clients. Each takes the server's address and the id of a room with healthy callers in it."""

import asyncio
import random

from websockets.asyncio.client import connect

from benchmarks.operations.healthy import MANIFEST, join
from contextcodec.streaming.protocol import MAX_MESSAGE_BYTES, SAMPLES_HEADER, VERSION, Hello, serialise

_HELLO = serialise(Hello(VERSION, MANIFEST.id))


def _open(url: str, path: str) -> connect:
    return connect(f"{url}/v1/{path}", proxy=None, compression=None, max_queue=1, ping_interval=None, close_timeout=1)


async def never_greets(url: str, _room: str) -> None:
    async with _open(url, "encode") as socket:
        await socket.wait_closed()


async def falls_silent(url: str, _room: str) -> None:
    async with _open(url, "encode") as socket:
        await socket.send(_HELLO)
        async for _ in socket:
            pass


async def stops_reading(url: str, _room: str) -> None:
    async with _open(url, "decode") as socket:
        await socket.send(serialise(Hello(VERSION, MANIFEST.id, sample_rate=96000, frames_per_packet=25)))
        await socket.send((2000).to_bytes(2, "big"))  # It asks for 80 s of concealment, which is 15 MB.
        await asyncio.sleep(random.uniform(5, 70))
        socket.transport.abort()


async def vanishes(url: str, _room: str) -> None:
    async with _open(url, "loopback") as socket:
        await socket.send(_HELLO)
        await socket.send(SAMPLES_HEADER + random.randbytes(2 * random.randrange(16000)))
        await asyncio.sleep(random.uniform(0, 0.2))
        socket.transport.abort()


async def sends_rubbish(url: str, room: str) -> None:
    ways = [("encode", []), ("decode", [_HELLO]), ("loopback", [_HELLO]), ("rooms/echo", [serialise(join("echo"))])]
    path, greeting = random.choice([*ways, (f"rooms/{room[:8]}", [])])
    async with _open(url, path) as socket:
        for message in [
            *greeting,
            *(random.randbytes(random.choice([0, 7, 300, MAX_MESSAGE_BYTES + 1])) for _ in "abc"),
        ]:
            await socket.send(message)
        await asyncio.sleep(1)


async def is_not_http(url: str, _room: str) -> None:
    _, writer = await asyncio.open_connection(*url.removeprefix("ws://").split(":"))
    writer.write(random.randbytes(random.randrange(500)))
    await asyncio.sleep(random.uniform(0, 15))
    writer.close()


async def goes_deaf_in_a_room(url: str, room: str) -> None:
    async with _open(url, f"rooms/{room[:8]}") as socket:
        await socket.send(serialise(join(room)))
        await asyncio.sleep(random.uniform(1, 35))
        socket.transport.abort()


ROGUES = (never_greets, falls_silent, stops_reading, vanishes, sends_rubbish, is_not_http, goes_deaf_in_a_room)
