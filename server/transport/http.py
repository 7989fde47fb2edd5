"""A time limit on HTTP requests. uvicorn by itself waits for ever for one that is never begun, or never finished."""

import asyncio
import weakref
from typing import Any

from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol


class Http(H11Protocol):
    """For uvicorn's `http=`. `time_requests` finds it in the ASGI state of each request."""

    def __init__(self, patience_s: float, app_state: dict[str, Any], **options: Any) -> None:
        # With a cycle, a crowd's handshakes would be left for one long collection.
        super().__init__(app_state=app_state | {__name__: weakref.ref(self)}, **options)
        self.requests_begun, self._patience_s = 0, patience_s

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._socket = transport
        self.expect_after(0)

    def expect_after(self, request: int) -> None:
        asyncio.get_running_loop().call_later(self._patience_s, self._expire, request)

    def _expire(self, request: int) -> None:
        idle = self.requests_begun == request and not self._socket.is_closing()
        if idle and self._socket.get_protocol() is self:  # Or else it is a WebSocket.
            self._socket.close()


def time_requests(app: ASGIApp) -> ASGIApp:
    async def timed(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await app(scope, receive, send)
        http: Http = scope["state"][__name__]()
        request = http.requests_begun = http.requests_begun + 1
        try:
            return await app(scope, receive, send)
        finally:
            http.expect_after(request)

    return timed
