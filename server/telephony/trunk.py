"""The calls between this gateway and one other, with no I/O. Each has a numbered channel."""

import itertools
from collections.abc import Callable

from contextcodec.server.records import Kind, Record
from contextcodec.server.telephony import config, signals
from contextcodec.server.telephony.legs import Leg
from contextcodec.server.telephony.signals import Dial, RefusedError, Signal
from contextcodec.server.telephony.trunk_wire import (
    CHANNELS,
    SPEECH,
    Spoken,
    pack_signal,
    pack_speech,
    unpack_signal,
    unpack_speech,
)
from contextcodec.streaming.packing import Layout
from contextcodec.streaming.talkspurts import Speech

FRAME_MS = 40


class Channel(Leg):
    def __init__(self, trunk: "Trunk", number: int) -> None:
        self._trunk, self._number = trunk, number
        trunk.channels[number] = self

    @property
    def packet_frames(self) -> int:
        return self._trunk.packet_frames

    def take(self, signal: Signal) -> None:
        self._trunk.send(pack_signal(self._number, signal))

    def hear(self, seat: int, speech: Speech) -> None:
        self._trunk.spoken.append((self._number, seat, speech))

    def release(self) -> None:
        del self._trunk.channels[self._number]


class Trunk:
    def __init__(self, settings: config.Trunk, layout: Layout, place: Callable[[Leg, Dial], None]) -> None:
        self.settings, self.packet_frames = settings, settings.packet_ms // FRAME_MS
        self.channels: dict[int, Channel] = {}
        self.spoken: list[Spoken] = []
        """What waits for the next `flush`."""
        self.behind = False
        """The link has a backlog. Speech could only arrive stale, and another call would make it worse."""
        self.record = Record(Kind.TRUNK)
        self._layout, self._place = layout, place
        self._send: Callable[[bytes], None] | None = None
        # The two ends number their calls apart, so that two made at the same moment cannot collide.
        self._parity = int(not settings.url)
        self._numbers = itertools.cycle(range(self._parity, CHANNELS, 2))

    @property
    def is_up(self) -> bool:
        return self._send is not None

    def up(self, send: Callable[[bytes], None]) -> None:
        self._send, self.behind, self.record = send, False, Record(Kind.TRUNK)

    def down(self) -> None:
        self._send, self.spoken = None, []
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
        if frames % self.packet_frames or not self.spoken:
            return
        spoken, self.spoken = self.spoken, []
        if self.behind:
            self.record.lost += sum(len(speech.frames) for _, _, speech in spoken)
        else:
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
