"""Carries a trunk over a WebSocket: opens it or accepts it, watches it, and opens it again."""

import asyncio
import hmac
import logging
import random
import ssl
import time
from contextlib import suppress
from http import HTTPStatus
from typing import Any, NoReturn

from websockets import Request, Response, Subprotocol
from websockets.asyncio.client import connect
from websockets.asyncio.connection import Connection
from websockets.asyncio.server import ServerConnection
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from contextcodec.client.channel import proxy_for
from contextcodec.client.session import together
from contextcodec.gateway.trunk.channels import Trunk
from contextcodec.gateway.trunk.protocol import SUBPROTOCOL
from contextcodec.server.monitoring.logs import log_call
from contextcodec.server.monitoring.monitor import Monitor
from contextcodec.server.transport.congestion import prefer_reno
from contextcodec.streaming.errors import CodecError, describe
from contextcodec.streaming.protocol import Close, Report, SessionError, wire_bytes

logger = logging.getLogger("contextcodec.gateway")

PATH, MODEL_HEADER = "/v1/trunk", "Contextcodec-Model"
SOCKET_OPTIONS: dict[str, Any] = {
    "compression": None,
    "ping_interval": None,
    "open_timeout": 20,
    "close_timeout": 2,
    "max_size": 1 << 18,
}
"""For `websockets`, at both ends."""
PING_S, BACKLOG_S, SILENT_S = 2.0, 2.0, 10.0
"""A ping that is `BACKLOG_S` later than the quickest one waits in a queue. One that takes `SILENT_S` is lost."""
_FIRST_RETRY_S, _LAST_RETRY_S = 0.25, 5.0


class TrunkSocket:
    def __init__(self, name: str, trunk: Trunk, monitor: Monitor) -> None:
        self._name, self._trunk, self._monitor = name, trunk, monitor
        self._socket: Connection | None = None
        self._turn = asyncio.Lock()
        self._tls: ssl.SSLContext | None = None
        if (trunk.settings.url or "").startswith("wss:"):
            try:
                self._tls = ssl.create_default_context(cafile=trunk.settings.trust)
            except ssl.SSLError as error:
                raise CodecError(f"trunk.{name}.trust: it is not a certificate in PEM form") from error

    async def dial(self) -> NoReturn:
        """Keep the trunk up. Each new kind of failure is logged once."""
        settings, pause, last_fault = self._trunk.settings, _FIRST_RETRY_S, ""
        url = f"{settings.url}".rstrip("/") + PATH
        headers = {"Authorization": f"Bearer {settings.secret}", MODEL_HEADER: self._monitor.model_id}
        while True:
            try:
                socket = await connect(
                    url,
                    ssl=self._tls,
                    subprotocols=[Subprotocol(SUBPROTOCOL)],
                    additional_headers=headers,
                    proxy=proxy_for(url),
                    **SOCKET_OPTIONS,
                )
            except (OSError, WebSocketException) as error:
                if (fault := _explain(error)) != last_fault:
                    logger.warning("trunk %s cannot connect: %s", self._name, fault)
                pause, last_fault = min(2 * pause, _LAST_RETRY_S), fault
            else:
                async with socket:
                    await self.carry(socket)
                pause, last_fault = _FIRST_RETRY_S, ""
            await asyncio.sleep(pause * random.uniform(0.5, 1.5))

    def is_for(self, request: Request) -> bool:
        given = ",".join(request.headers.get_all("Authorization")).encode(errors="replace")
        return hmac.compare_digest(given, f"Bearer {self._trunk.settings.secret}".encode())

    def refusal(self, socket: ServerConnection, request: Request) -> Response | None:
        """For a gateway that knows the secret, and still cannot be taken."""
        if self._trunk.settings.url:
            return socket.respond(HTTPStatus.CONFLICT, "both ends have a url for this trunk: remove one")
        if request.headers.get_all("Sec-WebSocket-Protocol") != [SUBPROTOCOL]:
            return socket.respond(HTTPStatus.CONFLICT, f"the other gateway speaks only {SUBPROTOCOL}")
        if request.headers.get_all(MODEL_HEADER) != [self._monitor.model_id]:
            return socket.respond(HTTPStatus.CONFLICT, f"the other gateway runs model {self._monitor.model_id}")
        return None

    async def carry(self, socket: Connection) -> None:
        """Until the socket fails. A gateway that connects again has given up its old one, so that one goes."""
        if self._socket:
            self._socket.transport.abort()
        self._socket = socket
        if tcp := socket.transport.get_extra_info("socket"):
            with suppress(OSError):  # It may have closed already.
                prefer_reno(tcp)
        async with self._turn:
            # The ping bounds this queue: if the socket takes nothing for `SILENT_S`, the trunk is dropped.
            outbox: asyncio.Queue[bytes] = asyncio.Queue()
            self._trunk.up(outbox.put_nowait)
            record, why = self._trunk.record, SessionError(Close.RESTART, "this gateway is stopping")
            self._monitor.admit(record)
            logger.info("trunk %s is up", self._name)
            try:
                await together(self._read(socket), self._write(socket, outbox), self._beat(socket))
            except ConnectionClosed as closed:
                why = SessionError(Close.VANISHED, (closed.rcvd and closed.rcvd.reason) or "the connection was lost")
            except SessionError as error:
                why = error
                socket.transport.abort()
            except Exception:
                logger.exception("trunk %s failed", self._name)
                why = SessionError(Close.INTERNAL, "internal error")
            finally:
                self._trunk.down()
                self._monitor.end(record, why.code.name.lower())
                log_call(record, why.code.name.lower(), str(why), admitted=True, trunk=self._name)

    async def _read(self, socket: Connection) -> NoReturn:
        while True:
            data = await socket.recv(decode=False)
            self._trunk.record.wire_in += wire_bytes(len(data), from_client=not self._trunk.settings.url)
            self._trunk.receive(data)

    async def _write(self, socket: Connection, outbox: asyncio.Queue[bytes]) -> NoReturn:
        while True:
            data = await outbox.get()
            self._trunk.record.wire_out += wire_bytes(len(data), from_client=bool(self._trunk.settings.url))
            await socket.send(data)

    async def _beat(self, socket: Connection) -> NoReturn:
        """A socket's buffer holds minutes of speech before it pushes back, so only a ping shows a backlog."""
        loop, best_s = asyncio.get_running_loop(), SILENT_S
        while True:
            sent = time.monotonic()
            overdue = loop.call_later(best_s + BACKLOG_S, setattr, self._trunk, "behind", True)
            try:
                async with asyncio.timeout(SILENT_S):
                    round_trip_s = await (await socket.ping())
            except TimeoutError:
                raise SessionError(Close.TIMEOUT, f"the other gateway did not answer for {SILENT_S:.0f} s") from None
            finally:
                overdue.cancel()
            self._trunk.behind, best_s = False, min(best_s, round_trip_s)
            self._monitor.report(self._trunk.record, Report(1 + int(1000 * round_trip_s)))
            await asyncio.sleep(sent + PING_S - time.monotonic())


def _explain(error: Exception) -> str:
    if isinstance(error, InvalidStatus):
        return f"HTTP {error.response.status_code}: {error.response.body[:200].decode(errors='replace').strip()}"
    return describe(error) or "no answer"
