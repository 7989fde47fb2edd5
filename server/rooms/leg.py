"""A participant's datagrams. They can outlast the WebSocket that opened them."""

import time

from contextcodec.client.datagrams import Datagrams
from contextcodec.server.monitoring.latency import framing_ms
from contextcodec.server.monitoring.monitor import Monitor
from contextcodec.server.rooms.room import Participant, Room
from contextcodec.streaming.call.profiles import Profile
from contextcodec.streaming.call.talkspurts import Speech
from contextcodec.streaming.codec.packing import Layout
from contextcodec.streaming.datagrams.format import FIGURE_WRAP
from contextcodec.streaming.datagrams.redundancy import Spoken
from contextcodec.streaming.limits import SEATS
from contextcodec.streaming.protocol import MAX_FIGURE, Report, Via

_CROWD_S = 6
"""Packets stay long enough for several talkers for this long after they last overlapped."""
_COUNTS = 4
"""The figures after a caller's buffer: frames played, concealed, late and dropped."""


class Leg:
    def __init__(self, room: Room, participant: Participant, layout: Layout, monitor: Monitor) -> None:
        self.datagrams = Datagrams(layout, self._on_speech, self._on_report)
        self.path, self.carrier = self.datagrams.path, str(Via.WEBSOCKET)
        self._room, self._participant, self._layout, self._monitor = room, participant, layout, monitor
        self._fallback, self._frame_ms = participant.profile, layout.manifest.frame_ms
        self._payload_in = self._payload_out = 0  # Frames times their bit rate.
        self._crowded_at, self._counts = 0.0, [0] * _COUNTS

    def configure(self, profile: Profile, auto: bool, redundancy: int | None) -> None:
        self._fallback, self.path.profile, self.path.redundancy = profile, None if auto else profile, redundancy
        self._suit()

    def on_voice(self, speech: Speech) -> None:
        """From the WebSocket. After a change of carrier, it may have come in a datagram too."""
        now = time.monotonic()
        for piece in self.path.sift(0, speech, now):
            self._room.speak(self._participant, piece, now)

    def on_ping(self) -> None:
        """The WebSocket works, so speech goes there if datagrams have stopped."""
        self._resend(self.path.fall_back(time.monotonic()))
        self._suit()

    def send(self, stream: int, speech: Speech) -> bool:
        if not self.path.carrying:
            return False
        self.datagrams.send(((stream, speech),))
        self._payload_out += len(speech.frames) * speech.bitrate
        return True

    def part(self, stream: int) -> None:
        self._resend(self.path.parting(time.monotonic(), [stream]))

    def make_room(self, talkers: int) -> bool:
        if talkers == 1 or not self.path.carrying:
            return True
        if not self.path.plan(streams=talkers).fits:
            return False
        self.path.streams, self._crowded_at = max(talkers, self.path.streams), time.monotonic()
        self._suit()
        return True

    def settle(self) -> None:
        """Move the bytes so far to the call's record."""
        record, datagrams = self._participant.outbox.record, self.datagrams
        record.wire_in += datagrams.bytes_received
        record.wire_out += datagrams.bytes_sent
        record.payload_in += self._payload_in * self._frame_ms // 8000
        record.payload_out += self._payload_out * self._frame_ms // 8000
        datagrams.bytes_received = datagrams.bytes_sent = self._payload_in = self._payload_out = 0

    def _suit(self) -> None:
        record, path = self._participant.outbox.record, self.path
        if path.carrying:
            plan = path.plan()
            self._room.suit(self._participant, plan.profile, plan.bitrate)
            record.carrier = self.carrier
        else:
            self._room.suit(self._participant, self._fallback, None)
            record.carrier = Via.WEBSOCKET
        record.link_loss = path.worst_loss
        record.framing_ms = framing_ms(self._participant.profile.frames, self._layout.manifest)
        self.settle()

    def _resend(self, spoken: list[Spoken]) -> None:
        outbox = self._participant.outbox
        for stream, speech in spoken:
            if outbox.knows(stream):
                outbox.send(stream % SEATS, speech)

    def _on_speech(self, _stream: int, speech: Speech) -> None:
        self._payload_in += len(speech.frames) * speech.bitrate
        self._room.speak(self._participant, speech, time.monotonic())

    def _on_report(self) -> None:
        participant, path, now = self._participant, self.path, time.monotonic()
        if path.is_stale(now):
            return
        self._room.end_stalled(participant, now)
        if len(participant.feeds) >= path.streams:
            self._crowded_at = now
        elif now - self._crowded_at > _CROWD_S:
            path.streams = max(len(participant.feeds), 1)
        self._suit()
        buffer_ms, *counts = (*path.far.figures, *[0] * (1 + _COUNTS))[: 1 + _COUNTS]
        new = [(count - before) % FIGURE_WRAP for count, before in zip(counts, self._counts, strict=True)]
        self._counts = counts
        self._monitor.report(participant.outbox.record, Report(path.round_trip_ms, min(buffer_ms, MAX_FIGURE), *new))
