"""The calls between this gateway and one other, with no I/O. Each has a numbered channel."""

import itertools
from collections.abc import Callable

from contextcodec.gateway import config, signals
from contextcodec.gateway.legs import NEVER_FULL, Leg
from contextcodec.gateway.signals import Dial, HangUp, RefusedError, Signal, Vacate
from contextcodec.gateway.trunk.protocol import (
    CHANNELS,
    SPEECH,
    Spoken,
    pack_signal,
    pack_speech,
    unpack_signal,
    unpack_speech,
)
from contextcodec.server.monitoring.call_stats import CallStats, Kind
from contextcodec.streaming.call.talkspurts import Speech, join
from contextcodec.streaming.codec.packing import Layout


class Channel(Leg):
    """Speech waits here for the trunk's next message.

    A jitter buffer tells from a packet's length how long the next will take. So however a seat's frames came, as from a
    room or another trunk, those that cross together cross as one packet.
    """

    def __init__(self, trunk: "Trunk", number: int) -> None:
        self._trunk, self._number = trunk, number
        self._waiting: dict[int, list[Speech]] = {}
        self._begun: set[int] = set()  # The seats whose stream is past its first packet.
        trunk.channels[number] = self

    @property
    def packet_frames(self) -> int:
        return self._trunk.packet_frames

    def full_at(self, number: int) -> int:
        """Frames are numbered alike on all lines, and so all lines finish a packet just before the trunk's message."""
        return NEVER_FULL if (number + 1) % self.packet_frames else 1

    def take(self, signal: Signal) -> None:
        if isinstance(signal, Vacate):
            self._trunk.send_speech(self._pop(signal.seat))
            self._begun.discard(signal.seat)
        elif isinstance(signal, HangUp):
            self._trunk.send_speech([spoken for seat in list(self._waiting) for spoken in self._pop(seat)])
        self._trunk.send(pack_signal(self._number, signal))

    def hear(self, seat: int, speech: Speech) -> None:
        packets = self._waiting.setdefault(seat, [])
        if packets and packets[-1].lead == speech.lead and (both := join(packets[-1], speech)):
            packets[-1] = both
        else:
            packets.append(speech)

    def due(self) -> list[Spoken]:
        """What goes in the next message. A stream's first packet waits one turn if it is short."""
        spoken = []
        for seat, packets in list(self._waiting.items()):
            if seat not in self._begun and not (newest := packets[-1]).lead:
                self._begun.add(seat)
                if len(newest.frames) < self.packet_frames and not newest.last:
                    continue
            spoken += self._pop(seat)
        return spoken

    def _pop(self, seat: int) -> list[Spoken]:
        return [(self._number, seat, speech) for speech in self._waiting.pop(seat, ())]

    def release(self) -> None:
        del self._trunk.channels[self._number]


class Trunk:
    def __init__(self, settings: config.Trunk, layout: Layout, place: Callable[[Leg, Dial], None]) -> None:
        self.settings, self.packet_frames = settings, settings.packet_ms // layout.manifest.frame_ms
        self.channels: dict[int, Channel] = {}
        self.behind = False
        """The link has a backlog. Speech could only arrive stale, and another call would make it worse."""
        self.record = CallStats(Kind.TRUNK)
        self._layout, self._place = layout, place
        self._send: Callable[[bytes], None] | None = None
        # The two ends number their calls apart, so that two made at the same moment cannot collide.
        self._parity = int(not settings.url)
        self._numbers = itertools.cycle(range(self._parity, CHANNELS, 2))

    @property
    def is_up(self) -> bool:
        return self._send is not None

    def up(self, send: Callable[[bytes], None]) -> None:
        self._send, self.behind, self.record = send, False, CallStats(Kind.TRUNK)

    def down(self) -> None:
        self._send = None
        while self.channels:
            next(iter(self.channels.values())).tell(signals.TRUNK_DOWN)

    def send(self, data: bytes) -> None:
        if self._send:
            self._send(data)

    def originate(self) -> Leg:
        if not self.is_up:
            raise RefusedError(signals.TRUNK_DOWN)
        if self.behind or len(self.channels) >= self.settings.max_calls:
            raise RefusedError(signals.FULL)
        return Channel(self, next(number for number in self._numbers if number not in self.channels))

    def flush(self, frames: int) -> None:
        """Call it when `frames` have been encoded. If they end a packet, all calls' speech leaves as one message."""
        if frames % self.packet_frames == 0:
            self.send_speech([spoken for channel in self.channels.values() for spoken in channel.due()])

    def send_speech(self, spoken: list[Spoken]) -> None:
        if self.behind:
            self.record.lost += sum(len(speech.frames) for _, _, speech in spoken)
        elif spoken:
            data, payload_bytes = pack_speech(spoken, self._layout)
            self.record.payload_out += payload_bytes
            self.send(data)

    def receive(self, data: bytes) -> None:
        """Raises `SessionError` if the message is malformed. What is for a call that has just ended is dropped."""
        if data.startswith(SPEECH):
            spoken, payload_bytes = unpack_speech(data, self._layout)
            self.record.payload_in += payload_bytes
            for number, seat, speech in spoken:
                if channel := self.channels.get(number):
                    channel.say(seat, speech)
            return
        number, signal = unpack_signal(data)
        if not isinstance(signal, Dial):
            if channel := self.channels.get(number):
                channel.tell(signal)
        elif number not in self.channels and number % 2 != self._parity:
            self._on_dial(number, signal)

    def _on_dial(self, number: int, dial: Dial) -> None:
        if len(self.channels) >= self.settings.max_calls:
            self.send(pack_signal(number, signals.FULL))
        else:
            self._place(Channel(self, number), dial)
