"""Who has which seat of a room, as a caller knows it from the room's messages."""

from typing import Protocol

from contextcodec.streaming.call.talkspurts import Speech
from contextcodec.streaming.limits import SEATS
from contextcodec.streaming.protocol import Caller, Joined, Left


class Sink(Protocol):
    """Takes each seat's speech."""

    def push(self, seat: int, speech: Speech) -> None: ...

    def vacate(self, seat: int) -> None:
        """The seat's stream has ended. Any more speech from it is a new one."""


class Seats:
    """Datagrams do not keep their order with the room's messages, so speech names its stream, and needs no notice."""

    def __init__(self, sink: Sink) -> None:
        self.callers: dict[int, Caller] = {}
        self._sink = sink
        self._streams: dict[int, int] = {}  # What the sink is playing in each seat.
        self._ended: dict[int, int] = {}  # The last stream to end in each seat.

    def receive(self, message: Joined | Caller | Left | tuple[int, Speech]) -> None:
        """Speech comes with its stream's number."""
        if isinstance(message, tuple):
            stream, seat = message[0], message[0] % SEATS
            if self._ended.get(seat) != stream:
                self._adopt(seat, stream)
                self._sink.push(seat, message[1])
        elif isinstance(message, Joined):  # The room now says who is there.
            self.callers.clear()
            if not message.resumed:
                for seat in list(self._streams):
                    self._vacate(seat)
                self._ended.clear()
        elif isinstance(message, Left):
            if message.seat in self.callers:
                self._vacate(message.seat)
        else:
            if message.seat in self.callers and self.is_new(message):
                self._vacate(message.seat)
            self._adopt(message.seat, stream_of(message))
            self.callers[message.seat] = message

    def is_new(self, caller: Caller) -> bool:
        return caller.seat not in self.callers or self.callers[caller.seat].session != caller.session

    def _adopt(self, seat: int, stream: int) -> None:
        if self._streams.get(seat) != stream:
            self._vacate(seat)
            self._streams[seat] = stream
            if self._ended.get(seat) == stream:
                del self._ended[seat]

    def _vacate(self, seat: int) -> None:
        self.callers.pop(seat, None)
        if seat in self._streams:
            self._ended[seat] = self._streams.pop(seat)
            self._sink.vacate(seat)


def stream_of(caller: Caller) -> int:
    """A room without datagrams numbers its streams by seat."""
    return caller.seat if caller.stream is None else caller.stream
