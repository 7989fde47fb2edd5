"""From packets to sound: a decoder, a jitter buffer and comfort noise for each talker."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from contextcodec.streaming.arrays import NO_AUDIO, Audio, level_dbfs
from contextcodec.streaming.call.accelerate import accelerate
from contextcodec.streaming.call.jitter import JitterBuffer, Output
from contextcodec.streaming.call.transit import FRAME_TICKS, TICK_MS
from contextcodec.streaming.codec.bundle import SAMPLE_RATE
from contextcodec.streaming.codec.engine import DecoderBank
from contextcodec.streaming.codec.packing import LOST

TICK_SAMPLES = SAMPLE_RATE * TICK_MS // 1000
_PAUSE_BELOW_DB, _PEAK_FALL_DB = 25, 0.1
"""A pause is this far below the talker's recent peak, which falls by this much a frame."""
_NOISE_FRAMES, _MAX_NOISE_DBFS, _NOISE_TAPS = 8, -45, 32
_NOISE_SAMPLES = 16 * TICK_SAMPLES
"""Noise is made this much at a time, since a call to NumPy costs more than a tick's samples do."""
_FADE = np.linspace(0, 1, 82, dtype=np.float32)[1:-1]
_KNEE = 0.8


class ComfortNoise:
    """Noise with the level and tilt of the quietest recent frame: after a hangover, the talker's own background."""

    def __init__(self) -> None:
        self._recent: deque[tuple[float, float]] = deque(maxlen=_NOISE_FRAMES)
        self._random = np.random.default_rng(0)
        self._white, self._ready = np.zeros(_NOISE_TAPS - 1), NO_AUDIO

    def learn(self, frame: Audio) -> None:
        tilt = float(frame[1:] @ frame[:-1] / (frame @ frame + 1e-12))
        self._recent.append((level_dbfs(frame), min(max(tilt, 0.0), 0.9)))
        self._ready = NO_AUDIO

    def tick(self) -> Audio:
        if not self._recent:
            return np.zeros(TICK_SAMPLES, np.float32)
        if not len(self._ready):
            self._ready = self._make()
        output, self._ready = self._ready[:TICK_SAMPLES], self._ready[TICK_SAMPLES:]
        return output

    def _make(self) -> Audio:
        level, tilt = min(self._recent)
        taps = tilt ** np.arange(_NOISE_TAPS)
        taps *= 10 ** (min(level, _MAX_NOISE_DBFS) / 20) / np.linalg.norm(taps)
        self._white = np.concatenate([self._white[1 - _NOISE_TAPS :], self._random.standard_normal(_NOISE_SAMPLES)])
        return np.convolve(self._white, taps, "valid").astype(np.float32)


class Playout:
    """One talker. It takes two rows of `bank`: the decoder's state, and the copy on which it guesses.

    Its frames wait to be decoded with those of the bank's other talkers, at the end of the tick.
    """

    def __init__(self, bank: DecoderBank) -> None:
        self.buffer = JitterBuffer(self._decode)
        self._bank, self._noise = bank, ComfortNoise()
        self._wanted: deque[tuple[int, int | None]] = deque()
        self._row, self._spare = (bank.open(bank.layout.bitrates[-1]) for _ in range(2))
        self._frame = self._ahead = NO_AUDIO  # The sound that was decoded last, and the sound that is yet to be played.
        self._output: Audio = np.zeros(TICK_SAMPLES, np.float32)
        self._peak_dbfs = -100.0
        self._decoded = 0  # In this tick.
        self._ticks_left = 0  # Of the frame that is playing.
        self._number = -1
        self._guessing = self._in_noise = self._seam = False

    @property
    def drained(self) -> bool:
        """Whether its last frame has been played to the end."""
        return self._in_noise and self.buffer.drained

    def close(self) -> None:
        self.buffer.close()
        self._bank.close(self._row)
        self._bank.close(self._spare)

    @staticmethod
    def tick_all(playouts: Sequence["Playout"]) -> tuple[list[Audio], int]:
        """The next 10 ms of each talker of one bank, and the count of frames decoded."""
        kinds = [playout.buffer.tick() for playout in playouts]
        decoded = Playout._decode_wanted(playouts)
        return list(map(Playout._render, playouts, kinds)), decoded

    def _render(self, kind: Output) -> Audio:
        """The sound of the buffer's last tick, once the frames that it asked for have been accepted."""
        noise = kind is Output.NOISE
        seam = noise != self._in_noise
        if noise:
            output = self._noise.tick()
        else:
            if kind is not Output.MORE:
                seam = seam or self._seam or self._decoded > 1 or self._ticks_left > 0
                self._begin(kind is Output.QUICK, seam)
            output, self._ahead = self._ahead[:TICK_SAMPLES], self._ahead[TICK_SAMPLES:]
            self._ticks_left -= 1
        if seam:
            # The last samples, backwards, carry on from the last value. Fading from them leaves no click.
            output[: len(_FADE)] = _FADE * output[: len(_FADE)] + (1 - _FADE) * self._output[::-1][: len(_FADE)]
        self._output, self._in_noise, self._decoded, self._seam = output, noise, 0, False
        return output

    def _begin(self, quick: bool, seam: bool) -> None:
        """Start on the last frame, after any samples that a quick frame left over, if it follows on from them."""
        self._ahead = self._frame if seam or not len(self._ahead) else np.concatenate([self._ahead, self._frame])
        self._ticks_left = FRAME_TICKS - quick
        if quick:
            self._ahead = accelerate(self._ahead, self._ticks_left * TICK_SAMPLES)

    def _decode(self, number: int, frame: int | None) -> None:
        self._wanted.append((number, frame))

    @staticmethod
    def _decode_wanted(playouts: Sequence["Playout"]) -> int:
        total = 0
        while playouts := [playout for playout in playouts if playout._wanted]:
            wanted = [playout._wanted.popleft() for playout in playouts]
            rows = [playout._prepare(*entry) for playout, entry in zip(playouts, wanted, strict=True)]
            frames = np.array([LOST if frame is None else frame for _, frame in wanted], np.int64)
            for playout, (_, frame), audio in zip(playouts, wanted, playouts[0]._bank.step(rows, frames), strict=True):
                playout._accept(frame, audio)
            total += len(rows)
        return total

    def _prepare(self, number: int, frame: int | None) -> int:
        """The row that is to decode this frame."""
        if frame is None and not self._guessing:
            self._bank.copy(self._row, self._spare)
        self._seam |= number != self._number + 1
        self._guessing, self._number, self._decoded = frame is None, number, self._decoded + 1
        row = self._spare if frame is None else self._row
        self._bank.seek(row, number)
        return row

    def _accept(self, frame: int | None, audio: Audio) -> None:
        self._frame, level = audio, level_dbfs(audio)
        if frame not in (None, LOST):
            self._noise.learn(self._frame)
            self._peak_dbfs = max(level, self._peak_dbfs - _PEAK_FALL_DB)
        if frame is not None:
            self.buffer.in_pause = level < self._peak_dbfs - _PAUSE_BELOW_DB


def soft_clip(audio: Audio) -> Audio:
    """In place. What would clip is rounded off; the rest is untouched."""
    loud = np.abs(audio) > _KNEE
    if loud.any():
        over = np.abs(audio[loud]) - _KNEE
        audio[loud] = np.sign(audio[loud]) * (_KNEE + (1 - _KNEE) * np.tanh(over / (1 - _KNEE)))
    return audio
