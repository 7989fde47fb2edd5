"""What a trunk's logic needs of its sockets. No method waits."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

from contextcodec.gateway.trunk.protocol import Offer
from contextcodec.streaming.call.talkspurts import Speech
from contextcodec.streaming.datagrams.path import Path
from contextcodec.streaming.protocol import SessionError

OnSpeech: TypeAlias = Callable[[int, Speech], None]


class Datagrams(Protocol):
    """A path, with its keys and its timer. It outlives the WebSocket that opened it."""

    path: Path
    bytes_sent: int
    bytes_received: int
    challenges: int

    def send(self, spoken: Sequence[tuple[int, Speech]]) -> None: ...

    def tick(self) -> None: ...

    def close(self) -> None: ...


class Socket(Protocol):
    """One WebSocket."""

    far_host: str

    def send(self, data: bytes) -> None: ...

    def ping(self) -> None:
        """Send the WebSocket's own ping, whose answer goes to `Trunk.pong`."""

    def drop(self, why: SessionError) -> None:
        """Close it at once, with whatever it has yet to deliver. `Trunk.disconnect` follows."""

    def billed(self) -> tuple[int, int]:
        """The IP bytes that it has sent and received."""

    def offer(self, on_speech: OnSpeech) -> tuple[Datagrams, Offer] | None:
        """At the end that listens, if it has a UDP port."""

    def accept(self, offer: Offer, on_speech: OnSpeech) -> Datagrams | None:
        """At the end that calls, unless it must go through a proxy."""
