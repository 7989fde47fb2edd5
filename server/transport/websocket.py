"""uvicorn's WebSocket, with messages taken and sent directly.

The handshake and the close still go through ASGI. A message that did would cost a queue, a switch of task and two
changes to the socket's place in the event loop. A message in one binary frame, as nearly all are, is unmasked here,
which saves a tenth of the server's time. Every other frame goes to the library whole.
"""

import functools
import time
from collections.abc import Callable
from typing import Any

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame, Opcode
from websockets.http11 import Request
from websockets.speedups import apply_mask

from contextcodec.server.admission.handshake_limiter import HandshakeLimiter
from contextcodec.streaming.protocol import MAX_MESSAGE_BYTES, Close, SessionError

EXTENSION = "contextcodec.wire"
"""The key of the `Wire` among the extensions of its ASGI scope."""
MESSAGES_A_SECOND, BURST_MESSAGES = 1000, 100
# RFC 6455, section 5.2.
_WHOLE_BINARY, _MASKED, _TWO_BYTE_LENGTH, _EIGHT_BYTE_LENGTH, _MASK_BYTES = 0x82, 0x80, 126, 127, 4
_UNPARSED_BYTES = MAX_MESSAGE_BYTES + 14
"""The largest frame. With this much waiting, the socket is not read."""


def _nothing(*_: object) -> None:
    pass


@functools.lru_cache(maxsize=256)
def _header(size: int) -> bytes:
    frame = Frame(Opcode.BINARY, bytes(size)).serialize(mask=False)
    return frame[: len(frame) - size]


class Wire(WebSocketsSansIOProtocol):
    """Input is parsed only when it is asked for, and no faster than `messages_a_second`. Pings count as messages.

    One read of the socket can hold 40,000 empty messages. Parsed at once, they would hold up every other client.
    """

    def __init__(self, handshake_limiter: HandshakeLimiter, **options: Any) -> None:
        super().__init__(**options)
        self._turnstile, self._request = handshake_limiter, b""
        self.wake: Callable[[], None] = _nothing
        """Called when there may be something to take, or room to write again."""
        self.on_throttle: Callable[[], None] = _nothing
        self._on_round_trip: Callable[[float], None] = _nothing
        self.messages_a_second = MESSAGES_A_SECOND
        self._unparsed = bytearray()
        self._message: bytes | str | None = None
        self._debt, self._debt_at = 0.0, 0.0
        self._throttled = False

    def take(self) -> bytes | None:
        """The next message, if a whole one has come."""
        data = self._unparsed
        while len(data) > 1 and not self._throttled and not self.transport.is_closing():
            if self._debt > BURST_MESSAGES and self._throttle():
                break
            size, mask = data[1] & ~_MASKED, 2
            if size >= _TWO_BYTE_LENGTH:
                mask = 10 if size == _EIGHT_BYTE_LENGTH else 4
                size = int.from_bytes(data[2:mask])
            start, acceptable = mask + _MASK_BYTES, data[1] & _MASKED and size <= MAX_MESSAGE_BYTES
            # Its header is enough for the library to refuse a frame.
            end = start + size if acceptable else mask
            if len(data) < end:
                break
            frame = data[:end]
            del data[:end]
            if frame[0] == _WHOLE_BINARY and acceptable and not self.frames:
                self._message = apply_mask(frame[start:], frame[mask:start])
            else:
                super().data_received(bytes(frame))
            self._debt += 1
            if self.read_paused and len(data) < _UNPARSED_BYTES and not self.transport.is_closing():
                self.read_paused = False
                self.transport.resume_reading()
            if self._message is not None:
                message, self._message = self._message, None
                if isinstance(message, str):
                    raise SessionError(Close.TEXT, "messages are binary, not text")
                return message
        return None

    def write(self, message: bytes) -> None:
        if not self.close_sent and not self.transport.is_closing():
            self.transport.write(_header(len(message)) + message)

    def charge(self, messages: int) -> None:
        """Count more messages against the rate, or fewer."""
        self._debt = max(self._debt + messages, 0)

    def time_round_trips(self, every_s: float, report: Callable[[float], None]) -> None:
        """With WebSocket pings, which any client answers and a proxy passes on."""
        self.stop_keepalive()
        self.ping_interval, self._on_round_trip = every_s, report
        self.start_keepalive()

    def discard(self) -> None:
        """Drop all input from now on. It is still parsed, since the client's close frame comes after it."""
        self.wake = self.discard
        while self.take() is not None:
            pass

    def _shake_hands(self) -> None:
        if not self.transport.is_closing():
            super().data_received(self._request)

    def _throttle(self) -> bool:
        now = time.monotonic()
        self._debt, self._debt_at = max(self._debt - (now - self._debt_at) * self.messages_a_second, 0), now
        if self._debt > BURST_MESSAGES:
            self._throttled = True
            self.loop.call_later((self._debt - BURST_MESSAGES / 2) / self.messages_a_second, self._end_throttle)
            self.on_throttle()
        return self._throttled

    def _end_throttle(self) -> None:
        self._throttled = False
        self.wake()

    # What follows overrides uvicorn.

    def handle_connect(self, event: Request) -> None:
        super().handle_connect(event)
        if not self.close_sent:
            self.scope["extensions"][EXTENSION] = {"wire": self}

    def data_received(self, data: bytes) -> None:
        if not self._request:  # uvicorn passes on the whole request at once.
            self._request = data
            if not self._turnstile.enter(self._shake_hands):
                self.transport.write(self.conn.reject(503, "too many clients are connecting\n").serialize())
                self.transport.close()
            return
        self._unparsed += data
        self.wake()
        if len(self._unparsed) >= _UNPARSED_BYTES and not self.read_paused and not self.transport.is_closing():
            self.read_paused = True
            self.transport.pause_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._turnstile.leave(self._shake_hands)
        # Without these cycles, all is freed now, and not in one long collection for hundreds of connections.
        self.wake = self.on_throttle = self._on_round_trip = _nothing
        self.conn.parser.close()

    def handle_pong(self, event: Frame) -> None:
        awaited = bytes(event.data) == self.pending_ping_payload
        super().handle_pong(event)
        if awaited and not self._unparsed:  # Behind a file's backlog, it would have timed this server.
            self._on_round_trip(self.last_ping_rtt)

    def send_receive_event_to_app(self) -> None:
        parts, self.frames = self.frames, []
        if not self.close_sent:
            self._message = b"".join(parts) if self.curr_msg_data_type == "bytes" else ""

    def resume_writing(self) -> None:
        super().resume_writing()
        self.loop.call_soon(self.wake)
