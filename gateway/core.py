"""The whole gateway but for its sockets and its clock."""

from collections.abc import Callable
from functools import partial

from contextcodec.gateway.config import Config
from contextcodec.gateway.media.pipeline import Media
from contextcodec.gateway.router import Router
from contextcodec.gateway.sip.agent import Agent
from contextcodec.gateway.sip.stream import Port
from contextcodec.gateway.sip.transactions import Send
from contextcodec.gateway.trunk.channels import Trunk
from contextcodec.server.monitoring.monitor import Monitor
from contextcodec.streaming.codec.bundle import Bundle, choose_bitrate
from contextcodec.streaming.errors import CodecError

TICK_S = 0.01
_REVIEW_TICKS = 200


class Core:
    def __init__(self, config: Config, bundle: Bundle, send_sip: Send, open_port: Callable[[], Port]) -> None:
        self.monitor = Monitor(bundle.manifest.id, config.max_calls)
        try:
            known = bundle.manifest.bitrates
            bitrates = known if config.bitrate is None else [choose_bitrate(known, config.bitrate)]
        except CodecError as error:
            raise CodecError(f"bitrate: {error}") from error
        self.media = Media(bundle, bitrates, capacity=2 * config.max_calls)  # Both legs may be lines.
        self.router = Router(config, self.media, self.monitor)
        self.trunks = {
            name: Trunk(name, trunk, self.media.layout, bitrates, self.monitor, partial(self.router.place, name))
            for name, trunk in config.trunk.items()
        }
        self.router.exits |= {name: trunk.originate for name, trunk in self.trunks.items()}
        self.agent: Agent | None = None
        if config.sip:
            self.agent = Agent(config.sip.listen, config.peer, send_sip, open_port, self.router.place)
            self.router.exits |= {name: partial(self.agent.originate, name) for name in config.peer}
        self._ticks = 0

    def tick(self, now: float) -> tuple[int, int]:
        """Call it every `TICK_S`. Returns the counts of frames encoded and decoded.

        Ticks take turns to render audio and to send it. Every second one that sends also encodes a frame.
        """
        self.router.now, self._ticks = now, self._ticks + 1
        encoded = decoded = 0
        if self._ticks % 2:
            if self.agent:
                self.agent.tick(now)
            decoded = self.media.render()
        else:
            self.media.write()
        if self._ticks % 4 == 0:
            encoded = self.media.capture()
            for trunk in self.trunks.values():
                trunk.flush(self.media.frames)
            self.router.end_played()
        for trunk in self.trunks.values():
            trunk.tick(now)
        for call in list(self.router.calls)[self._ticks % _REVIEW_TICKS :: _REVIEW_TICKS]:
            self.router.review(call)
        return encoded, decoded
