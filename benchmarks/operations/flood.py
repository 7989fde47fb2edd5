"""A room on UDP, while its own server's port on loopback is flooded: python -m benchmarks.operations.flood

A quarter of the packets each are noise, cut short, forged under a caller's SSRC, and sent to WebTransport's port.
"""

import argparse
import multiprocessing
import random
import socket
import time
from urllib.parse import urlsplit

from contextcodec.bench.clients import Rooms
from contextcodec.bench.crowd import Crowd
from contextcodec.bench.process import ServerProcess, server_process
from contextcodec.bench.search import run, try_load
from contextcodec.client.channel import open_channel
from contextcodec.streaming.codec.bundle import DEFAULT_MODEL, find_bundle
from contextcodec.streaming.protocol import VERSION, Join, Joined, Via
from tests.support import metric

_BURST = 100


def _flood(port: int, ssrc: int, rate: int, seconds: float) -> None:
    forged = b"\x80\x60" + random.randbytes(6) + ssrc.to_bytes(4) + random.randbytes(60)
    packets = [(random.randbytes(80), port), (forged[:14], port), (forged, port), (random.randbytes(80), port + 1)]
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        started = time.monotonic()
        for burst in range(round(rate * seconds / _BURST)):
            time.sleep(max(started + burst * _BURST / rate - time.monotonic(), 0))
            for packet, number in packets * (_BURST // len(packets)):
                udp.sendto(packet, ("127.0.0.1", number))


async def _measure(server: ServerProcess, rates: list[int], seconds: float) -> None:
    def dropped() -> float:
        return sum(
            metric(server.url, "dropped_datagrams_total", reason=why) for why in ("stray", "forged", "malformed")
        )

    async with Crowd(Rooms(server.url, 4, carrier=Via.SRTP)) as crowd:
        await crowd.resize(8)
        for rate in rates:
            async with open_channel(f"{server.url}/v1/rooms/echo", 30) as channel:
                await channel.send(
                    Join(VERSION, find_bundle().manifest.id, "echo", "c" * 16, datagrams=[Via.SRTP.value])
                )
                joined, before = await channel.receive(), dropped()
                assert isinstance(joined, Joined)
                assert joined.datagrams
                terms = urlsplit(server.url).port, joined.datagrams.ssrc, rate, seconds + 1
                flood = multiprocessing.Process(target=_flood, args=terms)
                flood.start()
                trial = await try_load(server, crowd, 8, seconds)
                flood.join()
            assert trial
            print(
                f"{rate} packets a second: delay {trial.p50_ms} ms, p99 {trial.p99_ms}, {trial.missing} of "
                f"{trial.answers + trial.missing} missing; server CPU {trial.server_cpu_share:.0%}; "
                f"{dropped() - before:.0f} of {rate * (seconds + 1):.0f} counted",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rates", type=int, nargs="+", default=[0, 10_000, 50_000, 100_000, 200_000])
    parser.add_argument("--seconds", type=float, default=8)
    arguments = parser.parse_args()
    with server_process(DEFAULT_MODEL) as server:
        run(_measure(server, arguments.rates, arguments.seconds))


if __name__ == "__main__":
    main()
