"""Everyone whom a listener hears, as one signal. Many listeners can share a decoder's batches."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from contextcodec.streaming.arrays import Audio
from contextcodec.streaming.call.playout import TICK_SAMPLES, Playout, soft_clip
from contextcodec.streaming.call.seats import Seats
from contextcodec.streaming.call.talkspurts import Speech
from contextcodec.streaming.call.transit import SECOND
from contextcodec.streaming.codec.bundle import Bundle
from contextcodec.streaming.codec.engine import DecoderBank
from contextcodec.streaming.limits import SEATS
from contextcodec.streaming.protocol import Caller

_COUNTS = ("played", "trimmed", "concealed", "late", "shed")
_FAREWELL_TICKS, _MAX_LEAVING = 3 * SECOND, 8
"""A talker who has left is played for this long, and then until nothing is buffered. Of too many, the first goes."""
MIXER_ROWS = 2 * (SEATS + _MAX_LEAVING)
"""The most rows of a bank that one mixer takes."""


class Mixer:
    def __init__(self, decoder: Bundle | DecoderBank) -> None:
        """With a bundle, it has a decoder to itself. Mixers that share a bank are for `tick_all`."""
        self.seats = Seats(self)
        """Give it a room's messages. A listener who gets only speech calls `push` and `vacate` instead."""
        self._bank = decoder if isinstance(decoder, DecoderBank) else DecoderBank(decoder, MIXER_ROWS)
        self._seated: dict[int, Playout] = {}
        self._leaving: dict[Playout, int] = {}  # Each with the ticks since it left.
        self._playouts: list[Playout] = []  # Of both kinds.
        self._past: Counter[str] = Counter()

    @property
    def callers(self) -> dict[int, Caller]:
        return self.seats.callers

    @property
    def counts(self) -> Counter[str]:
        """The jitter buffers' counts of frames, over the whole call."""
        return sum(map(_counts, self._playouts), self._past)

    @property
    def delay_ms(self) -> int:
        return max((playout.buffer.delay_ms for playout in self._seated.values()), default=0)

    @property
    def drained(self) -> bool:
        """Whether all the speech that was pushed has been played."""
        return all(playout.drained for playout in self._playouts)

    def is_speaking(self, seat: int) -> bool:
        return seat in self._seated and self._seated[seat].buffer.talking

    def push(self, seat: int, speech: Speech) -> None:
        if seat not in self._seated:
            self._seated[seat] = Playout(self._bank)
            self._playouts.append(self._seated[seat])
        self._seated[seat].buffer.push(speech)

    def vacate(self, seat: int) -> None:
        """The seat's talker has left. What they said is still played, beside any new talker in that seat."""
        if playout := self._seated.pop(seat, None):
            if len(self._leaving) == _MAX_LEAVING:
                self._close(next(iter(self._leaving)))
            self._leaving[playout] = 0

    def close(self) -> None:
        """Give the bank its rows back. The counts stay."""
        self._seated.clear()
        for playout in list(self._playouts):
            self._close(playout)

    def tick(self) -> Audio:
        """The next 10 ms."""
        audio: Audio = self.tick_all([self])[0][0]
        return audio

    @staticmethod
    def tick_all(mixers: Sequence["Mixer"]) -> tuple[Audio, int]:
        """The next 10 ms [mixers, samples] of mixers on one bank, and the count of frames decoded."""
        sounds, decoded = Playout.tick_all([playout for mixer in mixers for playout in mixer._playouts])
        voices, audio = iter(sounds), np.zeros((len(mixers), TICK_SAMPLES), np.float32)
        for at, mixer in enumerate(mixers):
            if mixer._playouts:
                audio[at] = next(voices) if len(mixer._playouts) == 1 else sum(next(voices) for _ in mixer._playouts)
            if mixer._leaving:
                mixer._let_go()
        return soft_clip(audio), decoded

    def _let_go(self) -> None:
        for playout in list(self._leaving):
            self._leaving[playout] += 1
            if self._leaving[playout] > _FAREWELL_TICKS and playout.drained:
                self._close(playout)

    def _close(self, playout: Playout) -> None:
        self._playouts.remove(playout)
        self._leaving.pop(playout, None)
        playout.close()
        self._past += _counts(playout)


def _counts(playout: Playout) -> Counter[str]:
    return Counter({name: getattr(playout.buffer, name) for name in _COUNTS})
