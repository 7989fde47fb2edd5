"""The calls between this gateway and one other, with no I/O. Each has a numbered channel."""

import itertools
import logging
import secrets
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from contextcodec.gateway import config, signals
from contextcodec.gateway.legs import NEVER_FULL, Leg
from contextcodec.gateway.signals import Answer, Ceiling, Dial, HangUp, RefusedError, Ringing, Signal, Vacate
from contextcodec.gateway.trunk.carriers import Socket
from contextcodec.gateway.trunk.heartbeat import SILENT_S
from contextcodec.gateway.trunk.link import Link, Version1
from contextcodec.gateway.trunk.planning import Planner
from contextcodec.gateway.trunk.protocol import CHANNELS, VERSION_1, Hello, Spoken, pack_hello, unpack_hello
from contextcodec.gateway.trunk.session import Session
from contextcodec.server.monitoring.logs import log_call
from contextcodec.server.monitoring.monitor import Monitor
from contextcodec.streaming.call.talkspurts import Speech, join
from contextcodec.streaming.codec.packing import Layout
from contextcodec.streaming.protocol import Close, SessionError

logger = logging.getLogger("contextcodec.gateway")

_SESSION_BYTES = 8
_Link = TypeVar("_Link", bound=Link)


class Channel(Leg):
    """Speech waits here for the trunk's next message.

    A jitter buffer tells from a packet's length how long the next will take. So however a seat's frames came, as from a
    room or another trunk, those that cross together cross as one packet.
    """

    def __init__(self, trunk: "Trunk", link: Link, number: int, audible: bool) -> None:
        self._trunk, self._link, self._number = trunk, link, number
        self._audible = audible  # A caller hears nothing before the answer, or a tone that was announced.
        self._waiting: dict[int, list[Speech]] = {}
        self._begun: set[int] = set()  # The seats whose stream is past its first packet.
        self.far_ceiling = self._ceiling = max(trunk.layout.bitrates)
        trunk.channels[number] = self

    @property
    def packet_frames(self) -> int:
        return self._trunk.planner.profile.frames

    @property
    def interrupted(self) -> bool:
        return self._link.behind

    def full_at(self, number: int) -> int:
        """Frames are numbered alike on all lines, and so all lines finish a packet just before the trunk's message."""
        return NEVER_FULL if (number + 1) % self.packet_frames else 1

    def take(self, signal: Signal) -> None:
        if isinstance(signal, Vacate):
            self._link.speak(self._pop(signal.seat))
            self._begun.discard(signal.seat)
        elif isinstance(signal, HangUp):
            self._link.speak([spoken for seat in list(self._waiting) for spoken in self._pop(seat)])
        self._audible |= isinstance(signal, Answer) or signal == Ringing(audible=True)
        self._link.signal(self._number, signal)

    def hear(self, seat: int, speech: Speech) -> None:
        if not self._audible:
            return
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

    def pass_ceiling(self) -> None:
        """The talker must suit this link, and whatever lies beyond it."""
        if (ceiling := min(self._trunk.planner.bitrate, self.far_ceiling)) != self._ceiling:
            self._ceiling = ceiling
            self.tell(Ceiling(ceiling))

    def _pop(self, seat: int) -> list[Spoken]:
        return [(self._number, seat, speech) for speech in self._waiting.pop(seat, ())]

    def release(self) -> None:
        del self._trunk.channels[self._number]
        self._link.release(self._number)


class Trunk:
    def __init__(
        self,
        name: str,
        settings: config.Trunk,
        layout: Layout,
        bitrates: Sequence[int],
        monitor: Monitor,
        place: Callable[[Leg, Dial], None],
    ) -> None:
        """`bitrates` are those that this gateway may send."""
        self.name, self.settings, self.layout, self.monitor = name, settings, layout, monitor
        self._new_planner = partial(
            Planner, settings.packet_ms and settings.packet_ms // layout.manifest.frame_ms, bitrates
        )
        self.planner = self._new_planner()
        self.channels: dict[int, Channel] = {}
        self.link: Link | None = None
        self._place = place
        self._session = secrets.token_bytes(_SESSION_BYTES)
        self._epoch: float | None = None
        self._greeted: tuple[Socket, float] | None = None  # A socket that has had our hello, and when.
        # The two ends number their calls apart, so that two made at the same moment cannot collide.
        self._parity = int(not settings.url)
        self._numbers = itertools.cycle(range(self._parity, CHANNELS, 2))

    @property
    def is_up(self) -> bool:
        """Whether a signal could be sent now."""
        return bool(self.link and self.link.socket)

    def connect(self, socket: Socket, subprotocol: str, now: float) -> None:
        """Any socket before it has been disconnected."""
        if subprotocol == VERSION_1:
            self._forget()
            self._begin(Version1(self, now)).attach(socket)
            logger.info("trunk %s is up, with a gateway that has no datagrams", self.name)
            return
        self._greeted = socket, now
        self._epoch = now if self._epoch is None else self._epoch
        peer, received = (self.link.peer, self.link.received) if isinstance(self.link, Session) else (b"", 0)
        socket.send(pack_hello(Hello(self._session, peer, received, round(1000 * (now - self._epoch)))))

    def disconnect(self, why: SessionError) -> None:
        """The socket has ended. After a fault, the same signals would only be sent again."""
        self._greeted = None
        if not isinstance(self.link, Session) or why.code not in (Close.VANISHED, Close.TIMEOUT):
            self.down(why, signals.TRUNK_DOWN)
        elif self.link.socket:
            self.link.attach(None)
            logger.warning("trunk %s has lost its connection: %s", self.name, why)

    def down(self, error: SessionError, why: HangUp) -> None:
        self._end(error, why)
        self._session = secrets.token_bytes(_SESSION_BYTES)
        if self._greeted:  # It has been told of the old session.
            self._greeted[0].drop(error)
            self._greeted = None

    def receive(self, data: bytes, now: float) -> None:
        """A message from the WebSocket. Raises `SessionError` if it is malformed."""
        if self._greeted:
            self._on_hello(self._greeted[0], unpack_hello(data), now)
        elif self.link:
            self.link.receive(data, now)

    def pong(self, now: float) -> None:
        if self.link:
            self.link.pong(now)

    def originate(self) -> Leg:
        if not (self.link and self.is_up):
            raise RefusedError(signals.TRUNK_DOWN)
        if self.link.behind or len(self.channels) >= self.settings.max_calls:
            raise RefusedError(signals.FULL)
        if not self.link.has_room():
            raise RefusedError(signals.LINK_FULL)
        return Channel(self, self.link, next(free for free in self._numbers if free not in self.channels), True)

    def flush(self, frames: int) -> None:
        """Call it when `frames` have been encoded. If they end a packet, all calls' speech leaves as one message."""
        if self.link and frames % self.planner.profile.frames == 0:
            self.link.speak([spoken for channel in self.channels.values() for spoken in channel.due()])
            for channel in list(self.channels.values()):
                channel.pass_ceiling()

    def tick(self, now: float) -> None:
        if self._greeted and now - self._greeted[1] > SILENT_S:
            self._greeted[0].drop(SessionError(Close.TIMEOUT, "the other gateway sent no hello"))
        if self.link:
            self.link.tick(now)

    def on_signal(self, number: int, signal: Signal) -> None:
        """What is for a call that has just ended is dropped."""
        if not isinstance(signal, Dial):
            if (channel := self.channels.get(number)) and isinstance(signal, Ceiling):
                channel.far_ceiling = signal.bitrate
            elif channel:
                channel.tell(signal)
        elif self.link and number not in self.channels and number % 2 != self._parity:
            if len(self.channels) >= self.settings.max_calls:
                self.link.signal(number, signals.FULL)
            elif not self.link.has_room():
                self.link.signal(number, signals.LINK_FULL)
            else:
                self._place(Channel(self, self.link, number, audible=False), signal)

    def on_speech(self, number: int, seat: int, speech: Speech) -> None:
        if channel := self.channels.get(number):
            channel.say(seat, speech)

    def fail(self, number: int, why: HangUp) -> None:
        if (channel := self.channels.get(number)) and channel.call:
            channel.call.end(why)

    def _on_hello(self, socket: Socket, hello: Hello, now: float) -> None:
        assert self._epoch is not None
        self._greeted = None
        if not (isinstance(link := self.link, Session) and link.peer == hello.session):
            self._forget()
            link = self._begin(Session(self, now, hello.session, not self.settings.url, self._epoch))
        link.resume(socket, hello if hello.peer == self._session else hello._replace(received=0), now)
        logger.info("trunk %s is up", self.name)

    def _begin(self, link: _Link) -> _Link:
        self.link, self.planner = link, self._new_planner()
        self.monitor.admit(link.record)
        return link

    def _forget(self) -> None:
        self._end(SessionError(Close.REPLACED, signals.FORGOTTEN.text), signals.FORGOTTEN)

    def _end(self, error: SessionError, why: HangUp) -> None:
        link, self.link = self.link, None
        if link:
            if link.socket:
                link.socket.drop(error)
            link.close()
            while self.channels:
                next(iter(self.channels.values())).tell(why)
            self.monitor.end(link.record, error.code.name.lower())
            log_call(link.record, error.code.name.lower(), str(error), admitted=True, trunk=self.name)
