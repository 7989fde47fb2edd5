"""One client's connection, as protocol messages. Admission, rooms and sessions know no more of what carries it."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Protocol

from contextcodec.server.monitoring.call_stats import CallStats
from contextcodec.streaming.protocol import (
    TLS_RECORD_BYTES,
    Close,
    Message,
    parse,
    payload_bytes,
    serialise,
    wire_bytes,
)


class Carrier(Protocol):
    """Whole messages to and from one client. No method waits."""

    address: str
    headers: Mapping[str, str]
    """Of the request that opened it, by names in lower case."""
    secure: bool
    """Whether TLS ends in this process."""
    writable: bool
    """False while the client is not reading."""
    messages_a_second: int
    """Input is taken no faster."""

    def accept(self, connection: "Connection") -> None:
        """Call its `wake` when there may be something to take or room to write, and its `stop` at the end."""

    def take(self) -> bytes | None:
        """The next message, if a whole one has come."""

    def write(self, message: bytes) -> None:
        """Heed `writable`, or the unsent data has no bound."""

    def charge(self, messages: int) -> None:
        """Count more messages against the rate, or fewer."""

    def time_round_trips(self, every_s: float, report: Callable[[float], None]) -> None: ...

    def keep_quiet(self) -> None:
        """Send nothing unasked. The client's own heartbeat keeps the connection open."""

    def close(self, code: Close, reason: str) -> None: ...


class Connection:
    """Every way for the carrier to fail or misbehave comes out as a `SessionError`.

    A handshake can await `receive`. Audio goes through `run`, which costs no task or future for a message.
    """

    def __init__(self, carrier: Carrier, bitrates: Sequence[int], record: CallStats) -> None:
        self.carrier, self.bitrates, self.record = carrier, bitrates, record
        self.id = record.id
        """A caller's `record.id` becomes one that outlasts the connection."""
        self.held = ExitStack()
        """What is given back when it ends."""
        self.asked_to_move = False
        self.ack_bytes = 0
        """What each message costs in the other direction. A session's acknowledgements ride on its answers."""
        secure = carrier.secure or carrier.headers.get("x-forwarded-proto") in ("https", "wss")
        self._record_bytes = TLS_RECORD_BYTES * secure
        self.active_at = time.monotonic()
        """The pump sets this to show that the client is alive."""
        self._pump: Callable[[], None] | None = None
        self._ended: asyncio.Future[bool] | None = None
        """Whether `run` ends well."""
        self._error: Exception | None = None
        self._pumping = False
        carrier.accept(self)

    def take(self) -> Message | None:
        return None if (data := self.take_bytes()) is None else parse(data, self.bitrates)

    def take_bytes(self) -> bytes | None:
        if (data := self.carrier.take()) is not None:
            self.record.wire_in += wire_bytes(len(data), from_client=True) + self._record_bytes
            self.record.wire_out += self.ack_bytes
            self.record.payload_in += payload_bytes(data)
        return data

    def post(self, message: Message) -> None:
        self.post_bytes(serialise(message, self.bitrates))

    def post_bytes(self, data: bytes) -> None:
        self.carrier.write(data)
        self.record.wire_out += wire_bytes(len(data), from_client=False) + self._record_bytes
        self.record.wire_in += self.ack_bytes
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

    def close(self, code: Close, reason: str) -> None:
        self._error = None  # Its traceback leads back here, and would keep the whole session for the collector.
        self.carrier.close(code, reason)
