"""One client's WebSocket, as protocol messages."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from fastapi import WebSocket, WebSocketDisconnect

from contextcodec.server.monitoring.call_stats import CallStats
from contextcodec.server.transport.websocket import EXTENSION, Wire
from contextcodec.streaming.protocol import Close, Message, SessionError, parse, payload_bytes, serialise, wire_bytes

_CLOSE_TIMEOUT_S = 2
# uvicorn raises RuntimeError between closing a socket itself, as for an oversized message, and seeing it gone.
_SEND_FAILURES = (WebSocketDisconnect, RuntimeError)


class Link:
    """Every way for the socket to fail or misbehave comes out as a `SessionError`.

    A handshake can await `receive` and `send`. Audio goes through `run`, which costs no task or future for a message.
    """

    def __init__(self, socket: WebSocket, bitrates: Sequence[int], record: CallStats) -> None:
        self.socket = socket
        self.wire: Wire = socket.scope["extensions"].pop(EXTENSION)["wire"]
        self.transport = self.wire.transport
        self.active_at = time.monotonic()
        """The pump sets this to show that the client is alive."""
        self._bitrates, self.record = bitrates, record
        self._pump: Callable[[], None] | None = None
        self._ended: asyncio.Future[bool] | None = None
        """Whether `run` ends well."""
        self._error: Exception | None = None
        self._pumping = False
        self.wire.wake, self.wire.on_throttle = self.wake, self._count_throttle
        self._disconnection = asyncio.create_task(self._watch())

    @property
    def writable(self) -> bool:
        """False while the client is not reading. The pump is called when that changes."""
        return self.wire.writable.is_set()

    def take(self) -> Message | None:
        """The next message, if one has come."""
        return None if (data := self.take_bytes()) is None else self.parse(data)

    def take_bytes(self) -> bytes | None:
        if (data := self.wire.take()) is not None:
            self.record.wire_in += wire_bytes(len(data), from_client=True)
            self.record.payload_in += payload_bytes(data)
        return data

    def parse(self, data: bytes) -> Message:
        return parse(data, self._bitrates)

    def post(self, message: Message) -> None:
        """Send without waiting. Heed `writable`, or the unsent data has no bound."""
        self.post_bytes(serialise(message, self._bitrates))

    def post_bytes(self, data: bytes) -> None:
        self.wire.write(data)
        self.record.wire_out += wire_bytes(len(data), from_client=False)
        self.record.payload_out += payload_bytes(data)

    async def run(self, pump: Callable[[], None], patience_s: float | None = None) -> None:
        """Call `pump` now and on each `wake`, until `stop`. What the pump raises is raised here.

        Raises `TimeoutError` once `active_at` is `patience_s` old.
        """
        self._pump, self._ended, self.active_at = pump, asyncio.get_running_loop().create_future(), time.monotonic()
        ended = self._ended
        try:
            self.wake()
            while not (ended.done() and ended.result()):
                if self._error:
                    raise self._error
                left_s = None if patience_s is None else self.active_at + patience_s - time.monotonic()
                if left_s is not None and left_s <= 0:
                    raise TimeoutError
                await asyncio.wait([ended], timeout=left_s)
        finally:
            self._pump = self._ended = None

    def wake(self) -> None:
        if self._pump is None or self._pumping:
            return
        self._pumping = True
        try:
            self._pump()
        except Exception as error:  # noqa: BLE001  # `run` raises it.
            self.stop(error)
        finally:
            self._pumping = False

    def stop(self, error: Exception | None = None) -> None:
        """End `run`. An error also ends any later one, and so the connection."""
        self._pump, self._error = None, self._error or error
        if self._ended and not self._ended.done():
            self._ended.set_result(error is None)

    async def receive(self) -> Message:
        messages: list[Message] = []

        def take_one() -> None:
            if (message := self.take()) is not None:
                messages.append(message)
                self.stop()

        await self.run(take_one)
        return messages[0]

    async def send(self, message: Message) -> None:
        """Waits while the client is not reading."""
        await self.wire.writable.wait()
        if self._error:
            raise self._error
        self.post(message)

    async def close(self, code: Close, reason: str) -> None:
        self._error = None  # Its traceback leads back here, and would keep the whole session for the collector.
        if not self._disconnection.done():
            with suppress(*_SEND_FAILURES, TimeoutError):
                async with asyncio.timeout(_CLOSE_TIMEOUT_S):
                    await self.socket.close(code, reason)
                self.wire.discard()

    def _count_throttle(self) -> None:
        self.record.throttles += 1

    async def _watch(self) -> None:
        """The wire keeps its messages, so the only event is the end."""
        code = (await self.socket.receive())["code"]
        # uvicorn itself closes for these two reasons. Any other code is the client's, and it left early.
        self.stop(SessionError(Close(code) if code in (Close.TOO_BIG, Close.RESTART) else Close.VANISHED, ""))
