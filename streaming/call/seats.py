"""Who has which seat of a room, as a caller knows it from the room's messages."""

from typing import Protocol

from contextcodec.streaming.call.talkspurts import Speech
from contextcodec.streaming.protocol import Caller, Joined, Left


class Sink(Protocol):
    """Takes each seat's speech."""

    def push(self, seat: int, speech: Speech) -> None: ...

    def vacate(self, seat: int) -> None:
        """The seat's stream has ended. Any more speech from it is a new one."""


class Seats:
    def __init__(self, sink: Sink) -> None:
        self.callers: dict[int, Caller] = {}
        self._sink = sink

    def receive(self, message: Joined | Caller | Left | tuple[int, Speech]) -> None:
        if isinstance(message, tuple):
            if message[0] in self.callers:
                self._sink.push(*message)
        elif isinstance(message, Joined):  # The room now says who is there.
            for seat in list(self.callers):
                self._vacate(seat)
        elif isinstance(message, Left):
            self._vacate(message.seat)
        else:
            if self.is_new(message):
                self._vacate(message.seat)
            self.callers[message.seat] = message

    def is_new(self, caller: Caller) -> bool:
        return caller.seat not in self.callers or self.callers[caller.seat].session != caller.session

    def _vacate(self, seat: int) -> None:
        if self.callers.pop(seat, None):
            self._sink.vacate(seat)
