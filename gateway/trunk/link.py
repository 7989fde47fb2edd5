"""What carries a trunk's signals and speech, with no I/O: the part that both versions share, and version 1."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Protocol

from contextcodec.gateway.signals import Ceiling, HangUp, Signal
from contextcodec.gateway.trunk.carriers import Socket
from contextcodec.gateway.trunk.heartbeat import PING_S, SILENT_S, Heartbeat
from contextcodec.gateway.trunk.planning import Planner
from contextcodec.gateway.trunk.protocol import SPEECH, Spoken, pack_signal, pack_speech, unpack_signal, unpack_speech
from contextcodec.server.monitoring.call_stats import CallStats, Kind
from contextcodec.server.monitoring.monitor import Monitor
from contextcodec.streaming.call.talkspurts import Speech
from contextcodec.streaming.codec.packing import Layout
from contextcodec.streaming.protocol import Close, Report, SessionError


class Calls(Protocol):
    """The trunk, as its link sees it."""

    layout: Layout
    monitor: Monitor
    planner: Planner

    @property
    def channels(self) -> Collection[int]: ...

    def on_signal(self, number: int, signal: Signal) -> None: ...

    def on_speech(self, number: int, seat: int, speech: Speech) -> None: ...

    def fail(self, number: int, why: HangUp) -> None:
        """End this channel's call, at both ends."""

    def down(self, error: SessionError, why: HangUp) -> None:
        """End the link and its calls."""


class Link(ABC):
    def __init__(self, calls: Calls, now: float) -> None:
        self.record = CallStats(Kind.TRUNK)
        self.socket: Socket | None = None
        self._calls, self._heartbeat, self._now = calls, Heartbeat(), now
        self._billed = 0, 0

    @property
    def behind(self) -> bool:
        """Speech could only arrive stale or not at all, and another call would make it worse."""
        return not self.socket or self._heartbeat.behind(self._now)

    @property
    def delivering(self) -> bool:
        """Whether signals are on their way that a moment's wait would see delivered."""
        return False

    def attach(self, socket: Socket | None) -> None:
        self._bill()
        self.socket, self._heartbeat, self._billed = socket, Heartbeat(), (0, 0)

    def close(self) -> None:
        self.attach(None)

    def has_room(self) -> bool:
        """Whether it would carry another call, as far as it knows."""
        return True

    @abstractmethod
    def signal(self, channel: int, signal: Signal) -> None: ...

    @abstractmethod
    def speak(self, spoken: list[Spoken]) -> None: ...

    @abstractmethod
    def release(self, channel: int) -> None:
        """Its call is over."""

    @abstractmethod
    def receive(self, data: bytes, now: float) -> None:
        """A message from the WebSocket. Raises `SessionError` if it is malformed."""

    @abstractmethod
    def tick(self, now: float) -> None: ...

    def pong(self, now: float) -> float | None:
        if (round_trip_s := self._heartbeat.pong(now)) is not None:
            self._calls.monitor.report(self.record, Report(1 + int(1000 * round_trip_s)))
        return round_trip_s

    def _bill(self) -> None:
        if self.socket:
            (sent, received), before = self.socket.billed(), self._billed
            self._billed = max(sent, before[0]), max(received, before[1])
            self.record.wire_out += self._billed[0] - before[0]
            self.record.wire_in += self._billed[1] - before[1]

    def _drop_if_silent(self, patience_s: float) -> None:
        if self.socket and self._heartbeat.waited_s(self._now) > patience_s:
            self.socket.drop(SessionError(Close.TIMEOUT, f"the other gateway did not answer for {patience_s:.0f} s"))

    def _write_speech(self, spoken: list[Spoken]) -> None:
        if not self.socket or self._heartbeat.behind(self._now):
            self.record.lost += sum(len(speech.frames) for _, _, speech in spoken)
        elif spoken:
            data, payload_bytes = pack_speech(spoken, self._calls.layout)
            self.record.payload_out += payload_bytes
            self.socket.send(data)

    def _read_speech(self, data: bytes) -> list[Spoken]:
        spoken, payload_bytes = unpack_speech(data, self._calls.layout)
        self.record.payload_in += payload_bytes
        return spoken


class Version1(Link):
    """All on one WebSocket, with which it ends."""

    def signal(self, channel: int, signal: Signal) -> None:
        if self.socket and not isinstance(signal, Ceiling):
            self.socket.send(pack_signal(channel, signal))

    def speak(self, spoken: list[Spoken]) -> None:
        self._write_speech(spoken)

    def release(self, channel: int) -> None:
        """It holds nothing of a call."""

    def receive(self, data: bytes, now: float) -> None:
        if data.startswith(SPEECH):
            for entry in self._read_speech(data):
                self._calls.on_speech(*entry)
        else:
            self._calls.on_signal(*unpack_signal(data))

    def tick(self, now: float) -> None:
        self._now = now
        if self.socket and self._heartbeat.ping(now, PING_S):
            self.socket.ping()
            self._bill()
        self._drop_if_silent(SILENT_S)
