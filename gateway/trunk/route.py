"""The way that a trunk's speech takes: in datagrams while they get through, and else on the WebSocket."""

import math
from collections.abc import Callable, Sequence

from contextcodec.gateway.trunk.carriers import Datagrams, OnSpeech, Socket
from contextcodec.gateway.trunk.protocol import Offer, Spoken
from contextcodec.server.monitoring.call_stats import CallStats
from contextcodec.streaming.call.profiles import Profile
from contextcodec.streaming.call.talkspurts import Speech
from contextcodec.streaming.codec.packing import Layout
from contextcodec.streaming.datagrams.path import REPORT_S, Path
from contextcodec.streaming.datagrams.plan import Link
from contextcodec.streaming.protocol import Via

IDLE_REPORT_S = 25.0
"""Many a NAT forgets a UDP binding after 30 s."""
_STAGGER_S = 0.3
"""The end that listens reports this much less often. In step, each report would race the one that it is to confirm."""
_IDLE_AFTER_S = 10
"""Long enough for a new path to measure its link."""


class SpeechRoute:
    def __init__(
        self,
        layout: Layout,
        record: CallStats,
        write: Callable[[list[Spoken]], None],
        on_speech: OnSpeech,
        figures: Callable[[], tuple[int, ...]],
    ) -> None:
        """`write` sends speech on the WebSocket. `figures` go with each report."""
        self._record, self._write, self._on_speech, self._figures = record, write, on_speech, figures
        self._idle_report_s = IDLE_REPORT_S
        self._frame_s = layout.manifest.frame_ms / 1000
        self._datagrams: Datagrams | None = None
        self._path = Path(layout, lambda _: False, 0)  # It carries nothing, and stands in until there are keys.
        self._billed, self._busy_at, self._seen, self._challenges = (0, 0), -math.inf, self._path.far, 0

    @property
    def capacity(self) -> int:
        """Away from this end, as datagrams last found it, or 0."""
        return self._path.far.capacity

    @property
    def heard_at(self) -> float:
        return self._path.heard_at

    @property
    def far_figures(self) -> tuple[int, ...]:
        return self._path.far.figures if self._path.carrying else ()

    def new_round_trip_ms(self) -> int:
        """0 unless a report has come since the last time."""
        seen, self._seen = self._seen, self._path.far
        return 0 if seen is self._seen else self._path.round_trip_ms

    def has_moved(self) -> bool:
        """Whether the other end has seen this one at a new address since the last time."""
        known, self._challenges = self._challenges, self._datagrams.challenges if self._datagrams else 0
        return self._challenges > known and self._path.carrying

    def flows(self, now: float) -> bool:
        return not self._path.is_stale(now)

    def is_fresh(self, now: float) -> bool:
        """Whether datagrams show that the link works at this moment."""
        return self.flows(now) and now - self._path.heard_at < REPORT_S + 1

    def outgoing(self) -> Link | None:
        return self._path.link() if self._path.carrying else None

    def incoming(self, now: float) -> list[Link]:
        """The other direction, if datagrams have measured it."""
        return [self._path.incoming(now)] if self._path.carrying else []

    def offer(self, socket: Socket) -> Offer | None:
        if not (opened := socket.offer(self._on_datagram)):
            return None
        self._use(opened[0])
        self._idle_report_s = IDLE_REPORT_S + _STAGGER_S
        return opened[1]

    def accept(self, socket: Socket, offer: Offer) -> None:
        if datagrams := socket.accept(offer, self._on_datagram):
            self._use(datagrams)

    def close(self) -> None:
        self._bill()
        if self._datagrams:
            self._datagrams.close()

    def send(self, spoken: Sequence[tuple[int, Speech]]) -> None:
        if spoken and self._datagrams and self._path.carrying:
            self._record.payload_out += sum(self._bytes(speech) for _, speech in spoken)
            self._datagrams.send(spoken)
        else:
            self._send_on_socket(spoken)

    def part(self, streams: Sequence[int], now: float) -> None:
        """The signal that ends these streams may overtake their last datagrams, so their last words go before it."""
        self._send_on_socket(self._path.parting(now, streams) if streams else ())

    def receive(self, spoken: list[Spoken], now: float) -> None:
        """Speech from the WebSocket."""
        for stream, _, speech in spoken:
            for piece in self._path.sift(stream, speech, now):
                self._on_speech(stream, piece)

    def socket_works(self, now: float) -> None:
        self._send_on_socket(self._path.fall_back(now))

    def forget(self, stream: int) -> None:
        self._path.forget(stream)

    def review(self, streams: int, profile: Profile, now: float) -> None:
        path, record = self._path, self._record
        path.streams, path.profile = max(streams, 1), profile
        if streams or not path.carrying:
            self._busy_at = now
        report_s = self._idle_report_s if now - self._busy_at > _IDLE_AFTER_S else REPORT_S
        if self._datagrams and report_s != path.report_s:
            path.report_s = report_s
            self._datagrams.tick()
        record.carrier = Via.SRTP if path.carrying else Via.WEBSOCKET
        record.link_loss = path.worst_loss
        self._bill()

    def _use(self, datagrams: Datagrams) -> None:
        self.close()
        self._datagrams, self._path, self._billed = datagrams, datagrams.path, (0, 0)
        self._path.figures = self._figures

    def _send_on_socket(self, spoken: Sequence[tuple[int, Speech]]) -> None:
        if spoken:
            self._write([(stream, 0, speech) for stream, speech in spoken])

    def _on_datagram(self, stream: int, speech: Speech) -> None:
        self._record.payload_in += self._bytes(speech)
        self._on_speech(stream, speech)

    def _bytes(self, speech: Speech) -> int:
        return round(len(speech.frames) * self._frame_s * speech.bitrate / 8)

    def _bill(self) -> None:
        if datagrams := self._datagrams:
            self._record.wire_out += datagrams.bytes_sent - self._billed[0]
            self._record.wire_in += datagrams.bytes_received - self._billed[1]
            self._billed = datagrams.bytes_sent, datagrams.bytes_received
