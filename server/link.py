"""One client's WebSocket, as protocol messages."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from fastapi import WebSocket, WebSocketDisconnect

from contextcodec.server.metrics import Metrics
from contextcodec.streaming.protocol import Close, Message, SessionError, parse, serialise, wire_bytes

_CLOSE_TIMEOUT_S = 2
# uvicorn raises RuntimeError between closing a socket itself, as for an oversized message, and seeing it gone.
_SEND_FAILURES = (WebSocketDisconnect, RuntimeError)


class Link:
    """Every way for the socket to fail or misbehave comes out as a `SessionError`."""

    def __init__(self, socket: WebSocket, bitrates: Sequence[int], metrics: Metrics) -> None:
        self.socket = socket
        self._bitrates, self._metrics = bitrates, metrics
        self._gone = False

    async def receive(self) -> Message:
        event = await self.socket.receive()
        if event["type"] == "websocket.disconnect":
            self._gone = True
            # uvicorn itself closes for these two reasons. Any other code is the client's, and it left early.
            code = Close(event["code"]) if event["code"] in (Close.TOO_BIG, Close.RESTART) else Close.VANISHED
            raise SessionError(code, "")
        data = event.get("bytes")
        if data is None:
            raise SessionError(Close.TEXT, "messages are binary, not text")
        self._metrics.received.inc(wire_bytes(len(data), from_client=True))
        return parse(data, self._bitrates)

    async def send(self, message: Message) -> None:
        """Waits while the client is not reading."""
        data = serialise(message, self._bitrates)
        try:
            await self.socket.send_bytes(data)
        except _SEND_FAILURES as error:
            self._gone = True
            raise SessionError(Close.VANISHED, "") from error
        self._metrics.sent.inc(wire_bytes(len(data), from_client=False))

    async def close(self, code: Close, reason: str) -> None:
        if not self._gone:
            with suppress(*_SEND_FAILURES, TimeoutError):
                async with asyncio.timeout(_CLOSE_TIMEOUT_S):
                    await self.socket.close(code, reason)
