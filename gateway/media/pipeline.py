"""The signal processing of all lines, on one clock. Each stage is one array operation for all of them."""

from collections.abc import Sequence

import numpy as np

from contextcodec.gateway.media.codecs import NARROW, WIDE, Pcm
from contextcodec.gateway.media.lines import Line
from contextcodec.gateway.media.tones import HOP, WINDOW, find_keys
from contextcodec.streaming.arrays import Audio, from_pcm, to_pcm
from contextcodec.streaming.call.mixer import MIXER_ROWS, Mixer
from contextcodec.streaming.call.sender import Sender
from contextcodec.streaming.codec.bundle import Bundle
from contextcodec.streaming.codec.engine import DecoderBank, EncoderBank
from contextcodec.streaming.resampling import BatchResampler, windows_of


class Media:
    def __init__(self, bundle: Bundle, bitrates: Sequence[int], capacity: int) -> None:
        """Each line sends at the highest of `bitrates` that its call has room for."""
        self._encoders, self._decoders = EncoderBank(bundle, capacity), DecoderBank(bundle, MIXER_ROWS * capacity)
        self.layout = self._encoders.layout
        self.frames = 0
        """The number of the next frame, on every line."""
        self.rows: dict[Line, int] = {}
        self._bitrates, self._bitrate, self._frame_samples = bitrates, max(bitrates), bundle.manifest.frame_samples
        self._rendered: list[tuple[Line, Pcm, Audio]] = []
        self._widen, self._narrow = BatchResampler(NARROW, WIDE, capacity), BatchResampler(WIDE, NARROW, capacity)
        self._tone_history = np.zeros((capacity, WINDOW - HOP), np.float32)

    def warm_up(self) -> None:
        """A graph's first step is slow."""
        with self._encoders.stream(self._bitrate) as encoder, self._decoders.stream(self._bitrate) as decoder:
            frames = self._encoders.step([encoder], np.zeros((1, self._frame_samples), np.float32))
            self._decoders.step([decoder], frames)

    def join(self, line: Line) -> None:
        line.sender, line.mixer = Sender(self._encoders, self._bitrate, self.frames), Mixer(self._decoders)
        line.bitrates = self._bitrates
        row = self.rows[line] = line.sender.row
        self._widen.history[row] = self._narrow.history[row] = self._tone_history[row] = 0

    def finish(self, line: Line) -> None:
        """Pass on what a line that has hung up said last, ahead of the clock."""
        line.leaving = True
        if (unread := line.unread_frames()) or line.sender.talking:
            for _ in range(unread + 1):  # One more, for the codec's look-ahead.
                self._encode([line])
        line.flush()

    def leave(self, line: Line) -> None:
        del self.rows[line]
        line.sender.close()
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
        self.frames += 1
        return self._encode(list(self.rows)) if self.rows else 0

    def _encode(self, lines: list[Line]) -> int:
        rows = np.array([self.rows[line] for line in lines], np.int32)
        pieces, audio = [line.read() for line in lines], np.empty((len(lines), self._frame_samples), np.float32)
        for size in {len(piece) for piece in pieces}:
            places = [at for at, piece in enumerate(pieces) if len(piece) == size]
            samples = from_pcm(np.array([pieces[at] for at in places]))
            audio[places] = samples if size == self._frame_samples else self._widen.push(rows[places], samples)
        found, alone = find_keys(windows_of(self._tone_history, rows, audio, WINDOW, HOP))
        keys, pure = found.reshape(len(lines), -1).tolist(), alone.reshape(len(lines), -1).tolist()
        audio[[line.dtmf_reader.frame(keys[at], pure[at]) for at, line in enumerate(lines)]] = 0
        for line, runs in zip(lines, Sender.encode_all([line.sender for line in lines], audio), strict=True):
            line.pass_on(runs)
        return len(lines)
