"""One stream's encoder and decoder, for programs that bring their own transport."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from contextcodec.streaming.arrays import NO_FRAMES, Audio, Frames
from contextcodec.streaming.codec.bundle import DEFAULT_MODEL, choose_bitrate, find_bundle
from contextcodec.streaming.codec.engine import DecoderBank, EncoderBank
from contextcodec.streaming.codec.framing import Framer, ScaleCheck, as_audio
from contextcodec.streaming.codec.packing import LOST
from contextcodec.streaming.errors import CodecError


class _Stream:
    """What both ends know of a stream. A frame holds nothing but its bits, so each end counts to know the phase."""

    def __init__(self, bank: EncoderBank | DecoderBank, bitrate: int | None, first_frame: int) -> None:
        manifest = bank.manifest
        self.model_id = manifest.id
        self.bitrate = bitrate = choose_bitrate(manifest.bitrates, bitrate)
        self.sample_rate = manifest.sample_rate
        self.frame_samples = manifest.frame_samples
        self.lag_samples = manifest.lag_samples
        self.next_frame = first_frame
        self._row = bank.open(bitrate, first_frame)
        self._layout = bank.layout
        self._rate = bank.layout.rate_index(bitrate)

    def pack(self, frames: Sequence[bytes], first_frame: int = 0) -> bytes:
        """Join consecutive frames without the padding of each, which gives the exact bit rate."""
        parsed = [self._parse(frame, number) for number, frame in enumerate(frames, first_frame)]
        return self._layout.pack(np.concatenate([NO_FRAMES, *parsed]), first_frame, self._rate)

    def unpack(self, data: bytes, first_frame: int = 0) -> list[bytes]:
        """The frames that `pack` joined."""
        return self._separate(self._layout.unpack(data, first_frame, self._rate), first_frame)

    def _separate(self, frames: Frames, first: int) -> list[bytes]:
        return [self._layout.pack(frames[at : at + 1], first + at, self._rate) for at in range(len(frames))]

    def _parse(self, frame: bytes, number: int) -> Frames:
        size = self._layout.size(1, number, self._rate)
        if len(frame) != size:
            raise CodecError(
                f"frame {number} has {size} bytes at {self.bitrate} bit/s, not {len(frame)}: "
                "check the bit rate, and pass None for each lost frame"
            )
        return self._layout.unpack(frame, number, self._rate)


class Encoder(_Stream):
    """Turns 16 kHz mono speech into a few bytes for each 40 ms. Use one for each stream."""

    def __init__(self, bitrate: int | None = None, model: str | Path = DEFAULT_MODEL) -> None:
        self._bank = EncoderBank(find_bundle(model), capacity=1)
        super().__init__(self._bank, bitrate, first_frame=0)
        self._framer = Framer(self._bank.manifest)
        self._scale = ScaleCheck()

    def encode(self, samples: ArrayLike) -> list[bytes]:
        """Take any number of samples, as floats from -1 to 1 or int16, and return the frames that they complete."""
        return self._encode(self._framer.push(as_audio(samples, self._scale)))

    def flush(self) -> list[bytes]:
        """Return the frames that carry the last samples. The stream may go on, as after a short silence."""
        tail = self._framer.flush()
        self._framer = Framer(self._bank.manifest)
        return self._encode(tail)

    def _encode(self, audio: Audio) -> list[bytes]:
        frames = np.concatenate([NO_FRAMES, *(self._bank.step([self._row], frame[None]) for frame in audio)])
        first, self.next_frame = self.next_frame, self.next_frame + len(frames)
        return self._separate(frames, first)


class Decoder(_Stream):
    """Turns an `Encoder`'s frames back into speech. To join a stream late, give the number of your `first_frame`."""

    def __init__(self, bitrate: int | None = None, model: str | Path = DEFAULT_MODEL, first_frame: int = 0) -> None:
        self._bank = DecoderBank(find_bundle(model), capacity=1)
        super().__init__(self._bank, bitrate, first_frame)

    def decode(self, frame: bytes | None) -> Audio:
        """Return the next `frame_samples` samples, which trail the input by `lag_samples`. None conceals a loss."""
        parsed = np.array([LOST], np.int64) if frame is None else self._parse(frame, self.next_frame)
        self.next_frame += 1
        return self._bank.step([self._row], parsed).reshape(-1)
