"""Gives the core its sockets and its clock."""

import asyncio
import logging
import socket
import time
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from typing import Any, NoReturn

from contextcodec.gateway import listener, signals
from contextcodec.gateway.adapters import audiosocket
from contextcodec.gateway.adapters.rooms import RoomLeg
from contextcodec.gateway.addresses import Address
from contextcodec.gateway.config import Config, Sip
from contextcodec.gateway.core import TICK_S, Core
from contextcodec.gateway.media.udp import RtpPorts, UdpPort
from contextcodec.gateway.sip.agent import Agent
from contextcodec.gateway.sip.message import MAX_BYTES
from contextcodec.gateway.status import status_pages
from contextcodec.gateway.trunk.udp import Udp
from contextcodec.gateway.trunk.websocket import TrunkSocket
from contextcodec.streaming.codec.bundle import check_for_calls, find_bundle
from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.protocol import Close, SessionError

logger = logging.getLogger("contextcodec.gateway")

_MAX_LAG_S = 0.2
"""Ticks that are later than this are given up. Making them up would flood the phones."""
_TURNS = 4
"""Turns of the loop before a late tick, each of which reads one of a trunk's datagrams. A sleep would give up the core.

A tick between the two of a pair would be taken for the link's own slowness."""
_FULL_SHARE, _SHARE_TICKS = 0.75, 100
"""With this much of the core in its ticks, averaged over about this many, the gateway takes no more calls."""
_SIP_BUFFER_BYTES = 1 << 20
_GOODBYE_TICKS = 120
"""Long enough to send a lost BYE once more."""


@contextmanager
def _binding(key: str, address: Address) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CodecError(f"{key}.listen: cannot listen on {address}: {error.strerror}") from error


class Gateway:
    def __init__(self, config: Config, secret: str = "") -> None:
        """The dashboard's token derives from `secret`."""
        self._config, self._secret, self._bundle = config, secret, find_bundle(config.model)
        check_for_calls(self._bundle.manifest)
        self._tasks: set[asyncio.Task[None]] = set()
        self._sip: UdpPort
        self._rtp: RtpPorts
        self._share, self._stopping = 0.0, False
        self.core = Core(config, self._bundle, self._send_sip, self._open_rtp)
        router, monitor = self.core.router, self.core.monitor
        for name, room in config.room.items():
            router.exits[name] = partial(RoomLeg, room, self._bundle.manifest, config.bitrate, self._spawn)
        monitor.load = lambda: max(self._share / _FULL_SHARE, len(router.calls) / config.max_calls)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Carry calls for the length of the block. At its end, they are hung up with a reason."""
        config, core = self._config, self.core
        udp = Udp(core.media.layout, core.monitor.drop, self._spawn)
        trunks = {name: TrunkSocket(trunk, udp) for name, trunk in core.trunks.items()}
        core.media.warm_up()
        async with AsyncExitStack() as stack:
            if config.sip and core.agent:
                self._open_sip(config.sip, core.agent, stack)
            if config.websocket:
                with _binding("websocket", config.websocket.listen):
                    await stack.enter_async_context(
                        await listener.listen(config.websocket, list(trunks.values()), config.twilio, core.router)
                    )
                if any(not trunk.url for trunk in config.trunk.values()):
                    stack.callback(udp.close)
                    await udp.listen(config.websocket)
            for name, entry in config.audiosocket.items():
                serve = partial(audiosocket.serve, name, entry, core.router)
                with _binding(f"audiosocket.{name}", entry.listen):
                    stack.callback((await asyncio.start_server(serve, *entry.listen)).close)
            if config.dashboard:
                with _binding("dashboard", config.dashboard.listen):
                    await stack.enter_async_context(
                        status_pages(config.dashboard.listen, self._secret, core.monitor, self._state)
                    )
            else:
                self._spawn(core.monitor.run(lambda: None))
            self._spawn(self._keep_time())
            for name, trunk in config.trunk.items():
                if trunk.url:
                    self._spawn(trunks[name].dial())
            stack.push_async_callback(self._stop)
            yield

    def _send_sip(self, data: bytes, address: Address) -> None:
        self._sip.send(data, address)

    def _open_rtp(self) -> UdpPort:
        return self._rtp.open()

    def _state(self) -> str:
        if self._stopping:
            return "draining"
        if not all(trunk.is_up for trunk in self.core.trunks.values()):
            return "trunk down"
        return "full" if self.core.monitor.load() >= 1 else "ready"

    def _spawn(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(job)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _open_sip(self, sip: Sip, agent: Agent, stack: AsyncExitStack) -> None:
        def on_readable() -> None:  # The loop logs any exception from here, and goes on.
            for data, source in self._sip.receive(MAX_BYTES + 1):
                agent.receive(data, Address(*source[:2]), time.monotonic())

        with _binding("sip", sip.listen):
            self._sip, self._rtp = UdpPort(sip.listen), RtpPorts(sip)
        stack.callback(self._sip.close)
        self._sip.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _SIP_BUFFER_BYTES)
        loop = asyncio.get_running_loop()
        loop.add_reader(self._sip.socket, on_readable)
        stack.callback(loop.remove_reader, self._sip.socket)

    async def _keep_time(self) -> NoReturn:
        """The engine runs here, on the loop. RTP waits in its sockets for the tick, which is its only reader."""
        due = time.perf_counter()
        while True:
            started, spent = time.perf_counter(), time.thread_time()
            try:
                encoded, decoded = self.core.tick(time.monotonic())
            except Exception:
                logger.exception("a tick failed")
                self.core.router.end_all(signals.FAULT)
            else:
                if encoded or decoded:
                    arrivals = [min(due, started)] * max(encoded, decoded)
                    self.core.monitor.step(started, time.perf_counter(), arrivals, encoded, decoded)
            self._share += ((time.thread_time() - spent) / TICK_S - self._share) / _SHARE_TICKS
            if not self._stopping:
                self.core.router.refusal = signals.FULL if self._share > _FULL_SHARE else None
            due = (due if started - due < _MAX_LAG_S else started) + TICK_S
            wait_s = due - time.perf_counter()
            await asyncio.sleep(wait_s)
            for _ in range(_TURNS if wait_s <= 0 else 0):
                await asyncio.sleep(0)

    async def _stop(self) -> None:
        core, self._stopping = self.core, True
        core.router.refusal = signals.STOPPING
        core.router.end_all(signals.STOPPING)
        for _ in range(_GOODBYE_TICKS):
            await asyncio.sleep(TICK_S)
            links = [trunk.link for trunk in core.trunks.values() if trunk.link]
            if not (core.agent and core.agent.transactions.waiting) and not any(link.delivering for link in links):
                break
        for trunk in core.trunks.values():
            trunk.down(SessionError(Close.RESTART, "this gateway is stopping"), signals.STOPPING)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
