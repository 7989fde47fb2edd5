"""Times pings to a room from outside: `python -m benchmarks.operations.probe URL SECONDS`.

On loopback a round trip is the wait for the server's CPU, and little else. It prints that wait's percentiles in ms.
"""

import argparse
import asyncio
import random
import time

import numpy as np

from benchmarks.operations.healthy import join
from contextcodec.client.channel import open_channel
from contextcodec.server.monitoring.latency import PERCENTILES
from contextcodec.streaming.protocol import End, Ping, Pong

_CALLERS, _PERIOD_S, _LAST_S = 16, 0.3, 10


async def ping(url: str, until: float, trips: list[float]) -> None:
    async with open_channel(f"{url}/v1/rooms/echo", 30) as channel:
        await channel.send(join("echo"))
        due = time.monotonic()
        while (due := due + _PERIOD_S * random.uniform(0.6, 1.4)) < until:
            await asyncio.sleep(due - time.monotonic())
            sent = time.monotonic()
            await channel.send(Ping(0))
            while not isinstance(await channel.receive(), Pong):
                pass
            if sent > until - _LAST_S:
                trips.append(time.monotonic() - sent)
        await channel.send(End())


async def main(url: str, seconds: float) -> None:
    until, trips = time.monotonic() + seconds, list[float]()
    await asyncio.gather(*(ping(url, until, trips) for _ in range(_CALLERS)))
    print(np.percentile(1000 * np.array(trips), PERCENTILES).round(1).tolist(), end="")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="of a server that asks for no token")
    parser.add_argument("seconds", type=float)
    asyncio.run(main(**vars(parser.parse_args())))
