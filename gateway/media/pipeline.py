"""The signal processing of all lines, on one clock. Each stage is one array operation for all of them."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from contextcodec.gateway.media.codecs import NARROW, WIDE, Pcm
from contextcodec.gateway.media.jitter import FRAME_PACKETS
from contextcodec.gateway.media.lines import PACKET_SAMPLES, Line
from contextcodec.gateway.media.tones import HOP, WINDOW, find_keys
from contextcodec.streaming.arrays import Audio, Indices, from_pcm, to_pcm
from contextcodec.streaming.call.dtx import levels
from contextcodec.streaming.call.mixer import MIXER_ROWS, Mixer
from contextcodec.streaming.codec.bundle import Bundle
from contextcodec.streaming.codec.engine import DecoderBank, EncoderBank
from contextcodec.streaming.resampling import Resampler

_FRAME_SAMPLES = FRAME_PACKETS * PACKET_SAMPLES
_PIECES_A_SECOND = 100


class Resamplers:
    """`Resampler`'s filter for many streams: a matrix that makes 10 ms from that 10 ms and the one before."""

    def __init__(self, from_rate: int, to_rate: int, capacity: int) -> None:
        self._size, made = from_rate // _PIECES_A_SECOND, to_rate // _PIECES_A_SECOND
        impulses = np.eye(2 * self._size, dtype=np.float32)
        self._matrix = np.array([Resampler(from_rate, to_rate).push(impulse)[-made:] for impulse in impulses])
        self.history = np.zeros((capacity, self._size), np.float32)

    def push(self, rows: Indices, audio: Audio) -> Audio:
        windows = _windows(self.history, rows, audio, 2 * self._size, self._size)
        return (windows @ self._matrix).reshape(len(rows), -1)


def _windows(history: Audio, rows: Indices, audio: Audio, size: int, hop: int) -> Audio:
    """Each row's windows [rows * count, size] that end in `audio`. `history` keeps what the next ones need."""
    joined = np.hstack([history[rows], audio])
    history[rows] = joined[:, hop - size :]
    return sliding_window_view(joined, size, axis=1)[:, ::hop].reshape(-1, size)


class Media:
    def __init__(self, bundle: Bundle, bitrate: int, capacity: int) -> None:
        self._encoders, self._decoders = EncoderBank(bundle, capacity), DecoderBank(bundle, MIXER_ROWS * capacity)
        self.layout = self._encoders.layout
        self.frames = 0
        """The number of the next frame, on every line."""
        self.rows: dict[Line, int] = {}
        self._bitrate = bitrate
        self._rendered: list[tuple[Line, Pcm, Audio]] = []
        self._widen, self._narrow = Resamplers(NARROW, WIDE, capacity), Resamplers(WIDE, NARROW, capacity)
        self._tone_history = np.zeros((capacity, WINDOW - HOP), np.float32)

    def warm_up(self) -> None:
        """A graph's first step is slow."""
        with self._encoders.stream(self._bitrate) as encoder, self._decoders.stream(self._bitrate) as decoder:
            self._decoders.step([decoder], self._encoders.step([encoder], np.zeros((1, _FRAME_SAMPLES), np.float32)))

    def join(self, line: Line) -> None:
        row = self.rows[line] = self._encoders.open(self._bitrate, self.frames)
        self._widen.history[row] = self._narrow.history[row] = self._tone_history[row] = 0
        line.mixer = Mixer(self._decoders)

    def finish(self, line: Line) -> None:
        """Pass on what a line that has hung up said last, ahead of the clock."""
        line.leaving = True
        if (unread := line.unread_frames()) or line.suppressor.talking:
            for ahead in range(unread + 1):  # One more, for the codec's look-ahead.
                self._encode([line], self.frames + ahead)
        line.flush()

    def leave(self, line: Line) -> None:
        self._encoders.close(self.rows.pop(line))
        line.mixer.close()

    def render(self) -> int:
        """Make every line's next 20 ms. Returns the count of frames decoded."""
        if not self.rows:
            return 0
        lines, rows = list(self.rows), np.array(list(self.rows.values()), np.int32)
        mixers = [line.mixer for line in lines]
        halves, counts = zip(*(Mixer.tick_all(mixers) for _ in range(2)), strict=True)
        audio = np.hstack(halves)
        for at, line in enumerate(lines):
            if (tone := line.tone()) is not None:
                audio[at] = tone
        self._rendered = list(zip(lines, to_pcm(self._narrow.push(rows, audio)), audio, strict=True))
        return sum(counts)

    def write(self) -> None:
        """Send what was rendered. As a step of its own, it keeps its pace however long the decoding took."""
        rendered, self._rendered = self._rendered, []
        for line, narrow, wide in rendered:
            if line in self.rows:
                line.write(narrow if line.rate == NARROW else to_pcm(wide))

    def capture(self) -> int:
        """Read 40 ms from every line, and pass its frame on. Returns the count of frames encoded."""
        number, self.frames = self.frames, self.frames + 1
        return self._encode(list(self.rows), number) if self.rows else 0

    def _encode(self, lines: list[Line], number: int) -> int:
        rows = np.array([self.rows[line] for line in lines], np.int32)
        pieces, audio = [line.read() for line in lines], np.empty((len(lines), _FRAME_SAMPLES), np.float32)
        for size in {len(piece) for piece in pieces}:
            places = [at for at, piece in enumerate(pieces) if len(piece) == size]
            samples = from_pcm(np.array([pieces[at] for at in places]))
            audio[places] = samples if size == _FRAME_SAMPLES else self._widen.push(rows[places], samples)
        found, alone = find_keys(_windows(self._tone_history, rows, audio, WINDOW, HOP))
        keys, pure = found.reshape(len(lines), -1).tolist(), alone.reshape(len(lines), -1).tolist()
        audio[[line.keys_in.frame(keys[at], pure[at]) for at, line in enumerate(lines)]] = 0
        frames = self._encoders.step(rows, audio).tolist()
        for line, frame, bands in zip(lines, frames, levels(audio), strict=True):
            line.encoded(number, self._bitrate, frame, bands)
        return len(lines)
