"""Playout whose decoding waits until it can be done for all calls in one batch."""

from collections import Counter, deque
from collections.abc import Sequence

import numpy as np

from contextcodec.streaming.arrays import Audio
from contextcodec.streaming.engine import DecoderBank
from contextcodec.streaming.packing import LOST
from contextcodec.streaming.playout import TICK_SAMPLES, Playout, mix
from contextcodec.streaming.talkspurts import Speech

_COUNTS = ("played", "concealed", "late", "shed")


class Speaker(Playout):
    def __init__(self, bank: DecoderBank) -> None:
        super().__init__(bank)
        self._wanted: deque[tuple[int, int | None]] = deque()
        self._was_pause = False

    def _decode(self, number: int, frame: int | None) -> bool:
        """Not yet decoded, a frame is taken for a pause if it directly follows one."""
        self._wanted.append((number, frame))
        return self._was_pause and len(self._wanted) == 1

    @staticmethod
    def decode_all(speakers: Sequence["Speaker"], bank: DecoderBank) -> int:
        """Decode what their buffers asked for. Returns the count of frames."""
        total = 0
        while speakers := [speaker for speaker in speakers if speaker._wanted]:
            wanted = [speaker._wanted.popleft() for speaker in speakers]
            rows = [speaker._prepare(*entry) for speaker, entry in zip(speakers, wanted, strict=True)]
            audio = bank.step(rows, np.array([LOST if frame is None else frame for _, frame in wanted], np.int64))
            for speaker, (_, frame), samples in zip(speakers, wanted, audio, strict=True):
                speaker._was_pause = speaker._accept(frame, samples)
            total += len(rows)
        return total


class Speakers:
    """Those whom one line hears: one, unless the call is to a room."""

    def __init__(self, bank: DecoderBank) -> None:
        self.seats: dict[int, Speaker] = {}
        self._bank = bank
        self._past: Counter[str] = Counter()

    @property
    def counts(self) -> Counter[str]:
        """The jitter buffers' counts of frames, over the whole call."""
        return sum(map(_counts, self.seats.values()), self._past)

    @property
    def delay_ms(self) -> int:
        return max((speaker.buffer.delay_ms for speaker in self.seats.values()), default=0)

    def push(self, seat: int, speech: Speech) -> None:
        if seat not in self.seats:
            self.seats[seat] = Speaker(self._bank)
        self.seats[seat].buffer.push(speech)

    def vacate(self, seat: int) -> None:
        if speaker := self.seats.pop(seat, None):
            self._past += _counts(speaker)
            speaker.close()

    def close(self) -> None:
        for seat in list(self.seats):
            self.vacate(seat)


def play(lines: Sequence[Speakers], bank: DecoderBank) -> tuple[Audio, int]:
    """The next 10 ms [lines, samples], and the count of frames that were decoded for it."""
    speakers = [speaker for line in lines for speaker in line.seats.values()]
    outputs = [speaker.buffer.tick() for speaker in speakers]
    decoded = Speaker.decode_all(speakers, bank)
    voices = map(Speaker.render, speakers, outputs)
    audio = np.zeros((len(lines), TICK_SAMPLES), np.float32)
    for at, line in enumerate(lines):
        if line.seats:
            audio[at] = next(voices) if len(line.seats) == 1 else mix([next(voices) for _ in line.seats])
    return audio, decoded


def _counts(speaker: Speaker) -> Counter[str]:
    return Counter({name: getattr(speaker.buffer, name) for name in _COUNTS})
