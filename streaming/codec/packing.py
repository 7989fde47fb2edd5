"""Symbols to frames, and frames to bytes with no bit wasted.

In memory a frame is one int64. Its symbols fill the low bits, the first symbol highest, and the index of its
bit rate sits above them at `RATE_SHIFT`. So a run of frames is a flat array, and `LOST` can stand in it.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from contextcodec.streaming.arrays import Frames, Indices
from contextcodec.streaming.codec.bundle import Manifest, choose_bitrate
from contextcodec.streaming.errors import CodecError

LOST = -1
RATE_SHIFT = 60
MAX_RATES = 4


class Layout:
    """Where each symbol of a model's frames lies. `first` is always the number of a run's first frame."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest, self.bitrates = manifest, manifest.bitrates
        self.phases = len(manifest.symbol_bits[0])
        widths = np.array(
            [[bits + [0] * (manifest.symbols - len(bits)) for bits in rate] for rate in manifest.symbol_bits], np.int64
        )
        self._frame_bits = widths.sum(axis=2)
        if self._frame_bits.max() > RATE_SHIFT or self._frame_bits.min() < 8 or len(self.bitrates) > MAX_RATES:
            raise CodecError(f"a model may have up to {MAX_RATES} bit rates, with frames of 8 to {RATE_SHIFT} bits")
        self._shifts = self._frame_bits[..., None] - widths.cumsum(axis=2)
        self._masks = (1 << widths) - 1
        self._used = np.arange(64, 0, -1) <= self._frame_bits[..., None]
        self._widths: list[list[int]] = self._frame_bits.tolist()
        # Two blocks long, so that any run of less than a block is a difference of two entries.
        self._offsets: list[list[int]] = [[0, *np.tile(bits, 2).cumsum().tolist()] for bits in self._frame_bits]

    def rate_index(self, bitrate: int) -> int:
        return self.bitrates.index(bitrate if bitrate in self.bitrates else choose_bitrate(self.bitrates, bitrate))

    def join(self, symbols: Indices, phase: Indices, rate: Indices) -> Frames:
        """One frame from each row of `symbols`."""
        fields = (symbols & self._masks[rate, phase]) << self._shifts[rate, phase]
        frames: Frames = fields.sum(axis=1) | (rate.astype(np.int64) << RATE_SHIFT)
        return frames

    def split(self, frames: Frames, phase: Indices, rate: Indices) -> Indices:
        symbols: Indices = ((frames[:, None] >> self._shifts[rate, phase]) & self._masks[rate, phase]).astype(np.int32)
        return symbols

    def bits(self, count: int, first: int, rate: int) -> int:
        """The size of `count` frames, before padding."""
        blocks, rest = divmod(count, self.phases)
        offsets, phase = self._offsets[rate], first % self.phases
        return blocks * offsets[self.phases] + offsets[phase + rest] - offsets[phase]

    def size(self, count: int, first: int, rate: int) -> int:
        """The size of `count` frames in bytes."""
        return (self.bits(count, first, rate) + 7) // 8

    def count(self, size: int, first: int, rate: int) -> int:
        """How many frames `size` bytes hold. Padding is shorter than any frame, so there is one answer."""
        count = size * 8 // self._offsets[rate][self.phases] * self.phases
        while self.size(count + 1, first, rate) <= size:
            count += 1
        if self.size(count, first, rate) != size:
            raise CodecError(
                f"{size} bytes are not whole frames at {self.bitrates[rate]} bit/s from phase {first % self.phases}"
            )
        return count

    def pack(self, frames: Frames, first: int, rate: int) -> bytes:
        """The frames' bits end to end, highest first, padded with zeros to a whole byte."""
        bits = np.unpackbits(frames.astype(">i8").view(np.uint8)).reshape(-1, 64)
        return np.packbits(bits[self._used_bits(len(frames), first, rate)]).tobytes()

    def unpack(self, data: bytes, first: int, rate: int) -> Frames:
        count = self.count(len(data), first, rate)
        bits = np.zeros((count, 64), np.uint8)
        payload = np.unpackbits(np.frombuffer(data, np.uint8), count=self.bits(count, first, rate))
        bits[self._used_bits(count, first, rate)] = payload
        return np.packbits(bits).view(">i8").astype(np.int64) | (rate << RATE_SHIFT)

    def pack_few(self, frames: Sequence[int], first: int, rate: int) -> bytes:
        """As `pack`, for one packet of a call. There, NumPy's cost for each call is five times the work."""
        widths, value, bits = self._widths[rate], 0, 0
        for number, frame in enumerate(frames, first):
            width = widths[number % self.phases]
            value, bits = value << width | frame & (1 << width) - 1, bits + width
        return (value << -bits % 8).to_bytes((bits + 7) // 8)

    def unpack_few(self, data: bytes, count: int, first: int, rate: int) -> tuple[int, ...]:
        """As `unpack`, for one packet of a call, which is known to hold `count` frames."""
        widths, value, left, frames = self._widths[rate], int.from_bytes(data), 8 * len(data), []
        for number in range(first, first + count):
            width = widths[number % self.phases]
            left -= width
            frames.append(value >> left & (1 << width) - 1 | rate << RATE_SHIFT)
        return tuple(frames)

    def _used_bits(self, count: int, first: int, rate: int) -> NDArray[np.bool_]:
        used: NDArray[np.bool_] = self._used[rate, np.arange(first, first + count) % self.phases]
        return used
