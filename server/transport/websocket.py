"""The WebSocket carrier: a class for uvicorn's `ws=`, on the sans-I/O protocol of websockets.

ASGI only routes it. A message that went that way would cost a queue, a switch of task and two changes to the socket's
place in the event loop. A message in one binary frame, as nearly all are, is framed here, which saves a tenth of the
server's time. Every other frame goes to the library whole.
"""

import asyncio
import functools
import logging
import random
import time
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import unquote

import numpy as np
from starlette.requests import HTTPConnection
from uvicorn import Config
from websockets.frames import Frame, Opcode
from websockets.http11 import Request
from websockets.protocol import State
from websockets.server import ServerProtocol

from contextcodec.server.admission.handshake_limiter import HandshakeLimiter
from contextcodec.server.transport.connection import Connection
from contextcodec.streaming.protocol import MAX_MESSAGE_BYTES, Close, SessionError

MESSAGES_A_SECOND, BURST_MESSAGES = 1000, 100
_KEEPALIVE_S = 20
"""Pings keep proxies open. A pong can wait behind minutes of a file's audio, so none is demanded: the session's own
idle limit finds a dead client."""
_CLOSE_TIMEOUT_S = 10
# RFC 6455, section 5.2.
_WHOLE_BINARY, _MASKED, _TWO_BYTE_LENGTH, _EIGHT_BYTE_LENGTH, _MASK_BYTES = 0x82, 0x80, 126, 127, 4
_UNPARSED_BYTES = MAX_MESSAGE_BYTES + 14
"""The largest frame. With this much waiting, the socket is not read."""


@functools.lru_cache(maxsize=256)
def _header(size: int) -> bytes:
    frame = Frame(Opcode.BINARY, bytes(size)).serialize(mask=False)
    return frame[: len(frame) - size]


def _unmask(masked: bytearray) -> bytes:
    """The mask comes first."""
    words = np.frombuffer(masked + b"\0\0\0", np.uint32, (len(masked) + 3) // 4)
    return (words ^ words[:1]).tobytes()[_MASK_BYTES : len(masked)]


class WebSocket(asyncio.Protocol):
    """Input is parsed only when it is asked for, and no faster than `messages_a_second`. Pings count as messages.

    One read of the socket can hold 40,000 empty messages. Parsed at once, they would hold up every other client.
    """

    address: str
    headers: Mapping[str, str]

    def __init__(self, limiter: HandshakeLimiter, config: Config, server_state: Any, **_: object) -> None:
        self.writable, self.messages_a_second = True, MESSAGES_A_SECOND
        self._limiter, self._app, self._server = limiter, config.loaded_app, server_state
        self._loop = asyncio.get_running_loop()
        self._protocol = ServerProtocol(max_size=MAX_MESSAGE_BYTES, logger=logging.getLogger("uvicorn.error"))
        self._task: asyncio.Task[None] | None = None
        self._connection: Connection | None = None
        self._unparsed = bytearray()
        self._fragments: list[Frame] = []
        self._debt, self._debt_at = 0.0, 0.0
        self._throttled = self._paused = False
        self._timer: asyncio.TimerHandle | None = None
        """For the next ping, or for the end of the closing handshake."""
        self._ping: tuple[bytes, float, Callable[[float], None]] | None = None

    @staticmethod
    def of(request: HTTPConnection) -> "WebSocket":
        """The one behind a route's request, whose address by now is the one that a trusted proxy gave."""
        socket: WebSocket = request.scope["extensions"][__name__]
        socket.address, socket.headers = request.client.host if request.client else "", request.headers
        return socket

    def refuse(self, status: int, text: str, headers: Mapping[str, str] | None = None) -> None:
        response = self._protocol.reject(status, text)
        response.headers.update(headers or {})
        self._write(response.serialize())
        self._transport.close()

    def accept(self, connection: Connection) -> None:
        self._connection = connection
        self._protocol.send_response(self._response)
        self._flush()
        self.time_round_trips(_KEEPALIVE_S, lambda _: None)

    def take(self) -> bytes | None:
        data, message = self._unparsed, None
        while message is None and len(data) > 1 and not self._throttled and not self._transport.is_closing():
            if self._debt > BURST_MESSAGES and self._throttle():
                break
            size, mask = data[1] & ~_MASKED, 2
            if size >= _TWO_BYTE_LENGTH:
                mask = 10 if size == _EIGHT_BYTE_LENGTH else 4
                size = int.from_bytes(data[2:mask])
            acceptable = data[1] & _MASKED and size <= MAX_MESSAGE_BYTES
            # Its header is enough for the library to refuse a frame.
            end = mask + _MASK_BYTES + size if acceptable else mask
            if len(data) < end:
                break
            frame = data[:end]
            del data[:end]
            self._debt += 1
            if self._paused and len(data) < _UNPARSED_BYTES:
                self._paused = False
                self._transport.resume_reading()
            whole = frame[0] == _WHOLE_BINARY and acceptable and not self._fragments
            message = _unmask(frame[mask:]) if whole else self._parse(bytes(frame))
        return message

    def write(self, message: bytes) -> None:
        if self._connection and not self._transport.is_closing():
            self._transport.write(_header(len(message)) + message)

    def charge(self, messages: int) -> None:
        self._debt = max(self._debt + messages, 0)

    def time_round_trips(self, every_s: float, report: Callable[[float], None]) -> None:
        """With WebSocket pings, which any client answers and a proxy passes on."""
        self._set_timer(every_s, functools.partial(self._send_ping, every_s, report))

    def keep_quiet(self) -> None:
        if self._timer and self._connection:
            self._timer.cancel()

    def close(self, code: Close, reason: str) -> None:
        if self._connection:
            self._connection = None
            self._protocol.send_close(code, reason)
            self._flush()
            self._set_timer(_CLOSE_TIMEOUT_S, self._transport.close)
            self._wake()

    async def _route(self, data: bytes) -> None:
        if not await self._limiter.wait():
            return self.refuse(503, "too many clients are connecting\n")
        self._protocol.receive_data(data)
        request = next(iter(self._protocol.events_received()), None)
        if not isinstance(request, Request):  # The library has an answer only for one that is too long.
            invalid = self._protocol.reject(400, "Failed to open a WebSocket connection: invalid request.\n")
            return self._write(b"".join(self._protocol.data_to_send()) or invalid.serialize())
        self._response = self._protocol.accept(request)
        if self._response.status_code != 101:
            return self._write(self._response.serialize())
        fields = request.headers.raw_items()
        scope = {
            "type": "websocket",
            "path": unquote(request.path.partition("?")[0]),
            "query_string": b"",
            "headers": [(name.lower().encode(), value.encode("latin-1", "surrogateescape")) for name, value in fields],
            "client": (self._transport.get_extra_info("peername") or ("", 0))[:2],
            "extensions": {__name__: self},
        }

        async def no_such_route(*_: object) -> None:
            """Routes use `of`, so only the router speaks ASGI."""
            self.refuse(403, "")

        return await self._app(scope, no_such_route, no_such_route)  # type: ignore[no-any-return]

    def _routed(self, task: asyncio.Task[None]) -> None:
        self._server.tasks.discard(task)
        if self._protocol.state is not State.CLOSING:
            self._transport.close()

    def _parse(self, data: bytes) -> bytes | None:
        """The message that this one frame ends, if any."""
        self._protocol.receive_data(data)
        self._flush()
        frame = next(iter(self._protocol.events_received()), None)
        if not isinstance(frame, Frame) or not self._connection:
            return None
        if frame.opcode is Opcode.PONG and self._ping and frame.data == self._ping[0]:
            (_, sent, report), self._ping = self._ping, None
            if not self._unparsed:  # Behind a file's backlog, it would have timed this server.
                report(time.monotonic() - sent)
        elif frame.opcode in (Opcode.TEXT, Opcode.BINARY, Opcode.CONT):
            self._fragments.append(frame)
            if frame.fin:
                fragments, self._fragments = self._fragments, []
                if fragments[0].opcode is Opcode.TEXT:
                    raise SessionError(Close.TEXT, "messages are binary, not text")
                return b"".join(fragment.data for fragment in fragments)
        return None

    def _write(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)

    def _flush(self) -> None:
        for data in self._protocol.data_to_send():
            if data:
                self._write(data)
            else:
                self._end()

    def _end(self) -> None:
        self._transport.close()
        connection, self._connection, sent = self._connection, None, self._protocol.close_sent
        if connection:
            # The server itself closes for these two reasons. Any other code is the client's, and it left early.
            code = Close(sent.code) if sent and sent.code in (Close.TOO_BIG, Close.RESTART) else Close.VANISHED
            connection.stop(SessionError(code, ""))

    def _wake(self) -> None:
        if self._connection:
            self._connection.wake()
        elif self._protocol.state is State.CLOSING:
            while self.take() is not None:  # Input is dropped, but parsed, since the client's close frame follows it.
                pass

    def _throttle(self) -> bool:
        now = time.monotonic()
        self._debt, self._debt_at = max(self._debt - (now - self._debt_at) * self.messages_a_second, 0), now
        if self._debt > BURST_MESSAGES:
            self._throttled = True
            self._loop.call_later((self._debt - BURST_MESSAGES / 2) / self.messages_a_second, self._end_throttle)
            if self._connection:
                self._connection.record.throttles += 1
        return self._throttled

    def _end_throttle(self) -> None:
        self._throttled = False
        self._wake()

    def _send_ping(self, every_s: float, report: Callable[[float], None]) -> None:
        self._ping = random.randbytes(4), time.monotonic(), report
        if self._connection:
            self._protocol.send_ping(self._ping[0])
            self._flush()
            self.time_round_trips(every_s, report)

    def _set_timer(self, delay_s: float, callback: Callable[[], None]) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(delay_s, callback)

    # What follows is called by the event loop and by uvicorn.

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._transport, self.secure = transport, transport.get_extra_info("ssl_object") is not None
        self._server.connections.add(self)

    def data_received(self, data: bytes) -> None:
        if not self._task:  # uvicorn passes on the whole request at once.
            self._task = self._loop.create_task(self._route(data))
            self._server.tasks.add(self._task)
            self._task.add_done_callback(self._routed)
            return
        self._unparsed += data
        self._wake()
        if len(self._unparsed) >= _UNPARSED_BYTES and not self._paused and not self._transport.is_closing():
            self._paused = True
            self._transport.pause_reading()

    def pause_writing(self) -> None:
        self.writable = False

    def resume_writing(self) -> None:
        self.writable = True
        self._loop.call_soon(self._wake)

    def shutdown(self) -> None:
        if self._protocol.state is State.CONNECTING:
            self.refuse(500, "Internal Server Error")
        elif self._connection:
            self._protocol.send_close(Close.RESTART)
            self._flush()
        self._end()

    def connection_lost(self, exc: Exception | None) -> None:
        self._server.connections.discard(self)
        self._end()
        if self._timer:
            self._timer.cancel()
        if self._task and self._protocol.state is State.CONNECTING:
            self._task.cancel()  # It gives up its place among the handshakes.
