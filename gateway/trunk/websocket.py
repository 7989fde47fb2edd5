"""Gives a trunk its WebSocket: opens it or accepts it, and opens it again."""

import asyncio
import hmac
import logging
import random
import ssl
import time
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any, NoReturn

from websockets import Request, Response, Subprotocol
from websockets.asyncio.client import ClientConnection, connect
from websockets.asyncio.server import ServerConnection
from websockets.exceptions import InvalidStatus, WebSocketException

from contextcodec.client.channel import proxy_for
from contextcodec.gateway.trunk.channels import Trunk
from contextcodec.gateway.trunk.connection import Connection
from contextcodec.gateway.trunk.protocol import SUBPROTOCOLS, VERSION_1
from contextcodec.gateway.trunk.udp import Udp
from contextcodec.streaming.errors import CodecError, describe
from contextcodec.streaming.protocol import Close, SessionError

logger = logging.getLogger("contextcodec.gateway")

PATH, MODEL_HEADER = "/v1/trunk", "Contextcodec-Model"
SOCKET_OPTIONS: dict[str, Any] = {
    "compression": None,
    "ping_interval": None,
    "open_timeout": 40,  # At 2.4 kbit/s, a handshake shares the link with a call that fills it.
    "close_timeout": 2,
    "max_size": 1 << 18,
}
"""For `websockets`, at both ends."""
_FIRST_RETRY_S, _LAST_RETRY_S = 0.25, 5.0
_SYN_S, _SYN_ROUND_TRIPS = 4.0, 3
"""While calls wait, the look-up and TCP have these together to connect. TCP's own tries soon come 8 and 16 s apart."""
_SPEAKS_ONLY = "the other gateway speaks only"


def choose_subprotocol(offered: Sequence[str]) -> Subprotocol | None:
    return next((Subprotocol(name) for name in SUBPROTOCOLS if name in offered), None)


class TrunkSocket:
    def __init__(self, trunk: Trunk, udp: Udp) -> None:
        self._trunk, self._udp, self._model_id = trunk, udp, trunk.monitor.model_id
        self._socket: Connection | None = None
        self._turn = asyncio.Lock()
        self._tls: ssl.SSLContext | None = None
        if (trunk.settings.url or "").startswith("wss:"):
            try:
                self._tls = ssl.create_default_context(cafile=trunk.settings.trust)
            except ssl.SSLError as error:
                raise CodecError(f"trunk.{trunk.name}.trust: it is not a certificate in PEM form") from error

    async def dial(self) -> NoReturn:
        """Keep the trunk up. Each new kind of failure is logged once."""
        pause, last_fault = _FIRST_RETRY_S, ""
        while True:
            try:
                connection = await self._open()
            except (OSError, WebSocketException) as error:
                if (fault := _explain(error)) != last_fault:
                    logger.warning("trunk %s cannot connect: %s", self._trunk.name, fault)
                hurried = self._trunk.channels and isinstance(error, TimeoutError)
                pause, last_fault = _FIRST_RETRY_S if hurried else min(2 * pause, _LAST_RETRY_S), fault
            else:
                async with connection:
                    await self.carry(connection)
                pause, last_fault = _FIRST_RETRY_S, ""
            await asyncio.sleep(pause * random.uniform(0.5, 1.5))

    def is_for(self, request: Request) -> bool:
        given = ",".join(request.headers.get_all("Authorization")).encode(errors="replace")
        return hmac.compare_digest(given, f"Bearer {self._trunk.settings.secret}".encode())

    def refusal(self, socket: ServerConnection, request: Request) -> Response | None:
        """For a gateway that knows the secret, and still cannot be taken."""
        if self._trunk.settings.url:
            return socket.respond(HTTPStatus.CONFLICT, "both ends have a url for this trunk: remove one")
        offered = ",".join(request.headers.get_all("Sec-WebSocket-Protocol")).replace(" ", "").split(",")
        if not choose_subprotocol(offered):
            return socket.respond(HTTPStatus.CONFLICT, f"{_SPEAKS_ONLY} {' and '.join(SUBPROTOCOLS)}")
        if request.headers.get_all(MODEL_HEADER) != [self._model_id]:
            return socket.respond(HTTPStatus.CONFLICT, f"the other gateway runs model {self._model_id}")
        return None

    async def carry(self, connection: ClientConnection | ServerConnection) -> None:
        """Until the socket fails. A gateway that connects again has given up its old one, so that one goes."""
        if self._socket:
            self._socket.drop(SessionError(Close.VANISHED, "the other gateway has connected again"))
        socket = self._socket = Connection(connection, self._trunk, self._udp)
        async with self._turn:
            why = SessionError(Close.RESTART, "this gateway is stopping")
            self._trunk.connect(socket, connection.subprotocol or VERSION_1, time.monotonic())
            try:
                why = await socket.run()
            finally:
                self._trunk.disconnect(why)

    async def _open(self) -> ClientConnection:
        try:
            return await self._offer(SUBPROTOCOLS)
        except InvalidStatus as error:
            # A gateway of version 1 refuses any offer but its own alone.
            if not _explain(error).endswith(f"{_SPEAKS_ONLY} {VERSION_1}"):
                raise
        return await self._offer([VERSION_1])

    async def _offer(self, subprotocols: Sequence[str]) -> ClientConnection:
        settings, link = self._trunk.settings, self._trunk.link
        round_trip_s = min(link.record.round_trips_ms if link else (), default=1000) / 1000
        url = f"{settings.url}".rstrip("/") + PATH
        async with asyncio.timeout(
            _SYN_S + _SYN_ROUND_TRIPS * round_trip_s if self._trunk.channels else None
        ) as connecting:

            class Connected(ClientConnection):
                def __init__(self, *arguments: Any, **options: Any) -> None:
                    super().__init__(*arguments, **options)
                    if not connecting.expired():
                        connecting.reschedule(None)

            return await connect(
                url,
                ssl=self._tls,
                subprotocols=list(map(Subprotocol, subprotocols)),
                additional_headers={"Authorization": f"Bearer {settings.secret}", MODEL_HEADER: self._model_id},
                proxy=proxy_for(url),
                create_connection=Connected,
                **SOCKET_OPTIONS,
            )


def _explain(error: Exception) -> str:
    if isinstance(error, InvalidStatus):
        return f"HTTP {error.response.status_code}: {error.response.body[:200].decode(errors='replace').strip()}"
    return describe(error) or "no answer"
