"""The WebSocket port, for other gateways and for Twilio. Whoever is neither is refused before the upgrade."""

import logging
import ssl
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from http import HTTPStatus

from websockets import Request, Response
from websockets.asyncio.server import Server, ServerConnection, serve

from contextcodec.gateway import config
from contextcodec.gateway.adapters import twilio
from contextcodec.gateway.router import Router
from contextcodec.gateway.trunk.websocket import PATH, SOCKET_OPTIONS, TrunkSocket, choose_subprotocol
from contextcodec.streaming.errors import CodecError

logger = logging.getLogger("contextcodec.gateway")
_quiet = logging.getLogger("contextcodec.gateway.websockets")
_quiet.setLevel(logging.ERROR)
_quiet.addFilter(lambda record: record.msg != "opening handshake failed")  # Any port scan would write a traceback.


def _tls(settings: config.WebSockets) -> ssl.SSLContext | None:
    if not settings.certificate:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.certificate, settings.key, password="")
    except ssl.SSLError as error:
        raise CodecError("websocket.certificate and websocket.key: they are not a pair in PEM form") from error
    return context


async def listen(
    settings: config.WebSockets, trunks: Sequence[TrunkSocket], accounts: Mapping[str, config.Twilio], router: Router
) -> Server:
    def trunk_for(request: Request) -> TrunkSocket | None:
        return next((trunk for trunk in trunks if request.path.endswith(PATH) and trunk.is_for(request)), None)

    def handler_for(request: Request) -> Callable[[ServerConnection], Awaitable[None]] | None:
        if trunk := trunk_for(request):
            return trunk.carry
        signed = (name for name, account in accounts.items() if twilio.is_signed(account, request))
        return next((partial(twilio.serve, name, router) for name in signed), None)

    def check(socket: ServerConnection, request: Request) -> Response | None:
        if not handler_for(request):
            logger.warning("refused %s: a wrong trunk secret or Twilio signature", socket.remote_address[0])
            return socket.respond(HTTPStatus.FORBIDDEN, "the secret or the signature is wrong")
        return trunk.refusal(socket, request) if (trunk := trunk_for(request)) else None

    async def handle(socket: ServerConnection) -> None:
        if socket.request and (handler := handler_for(socket.request)):
            await handler(socket)

    return await serve(
        handle,
        *settings.listen,
        ssl=_tls(settings),
        process_request=check,
        select_subprotocol=lambda _socket, offered: choose_subprotocol(offered),
        server_header=None,
        logger=_quiet,
        **SOCKET_OPTIONS,
    )
