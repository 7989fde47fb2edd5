"""Everyone else in a room, as one signal."""

from collections import Counter

from contextcodec.streaming.arrays import Audio
from contextcodec.streaming.bundle import Bundle
from contextcodec.streaming.engine import DecoderBank
from contextcodec.streaming.jitter import SECOND, TICK_MS
from contextcodec.streaming.links import SEATS
from contextcodec.streaming.playout import Playout, mix
from contextcodec.streaming.protocol import Caller
from contextcodec.streaming.talkspurts import Speech

_COUNTS = ("played", "concealed", "late", "shed")


class Mixer:
    def __init__(self, bundle: Bundle) -> None:
        self.callers: dict[int, Caller] = {}
        self._bank = DecoderBank(bundle, capacity=4 * SEATS)  # Two rows each, for those here and those leaving.
        self._playouts: dict[int, Playout] = {}
        self._leaving: dict[Playout, int] = {}  # Each with the tick by which its last words have been played.
        self._past: Counter[str] = Counter()
        self._now = 0

    @property
    def counts(self) -> Counter[str]:
        """The jitter buffers' counts of frames, over the whole call."""
        return sum(map(_counts, [*self._playouts.values(), *self._leaving]), self._past)

    @property
    def delay_ms(self) -> int:
        return max((playout.buffer.delay_ms for playout in self._playouts.values()), default=0)

    def is_speaking(self, seat: int) -> bool:
        return self._playouts[seat].buffer.talking

    def seat(self, caller: Caller) -> None:
        if caller.seat not in self.callers or self.callers[caller.seat].session != caller.session:
            self.unseat(caller.seat)
            self._playouts[caller.seat] = Playout(self._bank)
        self.callers[caller.seat] = caller

    def unseat(self, seat: int) -> None:
        if self.callers.pop(seat, None):
            if len(self._leaving) == SEATS:
                self._close(next(iter(self._leaving)))
            playout = self._playouts.pop(seat)
            self._leaving[playout] = self._now + playout.buffer.delay_ms // TICK_MS + SECOND // 2

    def push(self, seat: int, speech: Speech) -> None:
        if seat in self._playouts:
            self._playouts[seat].buffer.push(speech)

    def tick(self) -> Audio:
        """The next 10 ms."""
        self._now += 1
        for playout in [playout for playout, end in self._leaving.items() if end < self._now]:
            self._close(playout)
        return mix([playout.tick() for playout in (*self._playouts.values(), *self._leaving)])

    def _close(self, playout: Playout) -> None:
        del self._leaving[playout]
        self._past += _counts(playout)
        playout.close()


def _counts(playout: Playout) -> Counter[str]:
    return Counter({name: getattr(playout.buffer, name) for name in _COUNTS})
