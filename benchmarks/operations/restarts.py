"""The audio that a call loses to each kind of restart: `python -m benchmarks.operations.restarts`.

Two replicas run behind Caddy with TLS. Two callers talk without a pause, so each frame not played is 40 ms lost.
"""

import argparse
import asyncio
import os
import signal
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from contextcodec.streaming.call.invite import parse_invite
from tests.deploy.callers import FRAME_S, caller, meeting
from tests.deploy.programs import Caddy, Program, Replica, replicas
from tests.support import TOKEN, metric

_SETTLE_S = 3


async def run(caddy: Caddy, both: list[Replica]) -> None:
    link = parse_invite(f"{caddy.url}/#token={TOKEN}")

    def restart(replica: Program, number: int) -> None:
        replica.stop(number)
        replica.start()

    def home() -> Replica:
        return max(both, key=lambda replica: metric(replica.url, "sessions", mode="room"))

    async def newcomer() -> None:
        async with caller(link, "Three", muted=True) as three:
            await meeting(one, two, three)

    events: dict[str, Callable[[], Awaitable[None]]] = {
        "nothing": lambda: asyncio.sleep(0),
        "SIGTERM to the room's replica, and its return": lambda: asyncio.to_thread(restart, home(), signal.SIGTERM),
        "SIGTERM to the other, which has it now": lambda: asyncio.to_thread(restart, home(), signal.SIGTERM),
        "SIGKILL to the room's replica, and its return": lambda: asyncio.to_thread(restart, home(), signal.SIGKILL),
        "a newcomer, whom Caddy sends to the one that returned": newcomer,
        "a reload of Caddy": lambda: asyncio.to_thread(caddy.reload),
        "a restart of Caddy": lambda: asyncio.to_thread(restart, caddy, signal.SIGTERM),
    }
    async with caller(link, "One") as one, caller(link, "Two") as two:
        await meeting(one, two)
        await asyncio.sleep(_SETTLE_S)
        for name, event in events.items():
            started, before = time.monotonic(), [call.mixer.counts["played"] for call in (one, two)]
            await event()
            await meeting(one, two)
            await asyncio.sleep(_SETTLE_S)
            played_s = [
                FRAME_S * (call.mixer.counts["played"] - old) for call, old in zip((one, two), before, strict=True)
            ]
            lost = " and ".join(f"{time.monotonic() - started - seconds:.2f}" for seconds in played_s)
            print(f"{name}: {lost} s lost; the room is on replica {both.index(home()) + 1}", flush=True)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        first, second = both = replicas(Path(folder))
        with first, second, Caddy(Path(folder), first, second) as caddy:
            os.environ["SSL_CERT_FILE"] = str(caddy.certificate)
            asyncio.run(run(caddy, both))


if __name__ == "__main__":
    main()
