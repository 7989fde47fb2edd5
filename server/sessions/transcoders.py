"""What each mode of session does with its messages. The socket and the engine are somebody else's.

Audio stays as the wire's 16-bit bytes, which the scheduler converts a whole batch at a time. For one frame, each call
of numpy would cost more than its arithmetic.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from contextcodec.streaming.arrays import from_pcm, to_pcm
from contextcodec.streaming.codec.bundle import Manifest, choose_bitrate
from contextcodec.streaming.codec.framing import frames_for
from contextcodec.streaming.codec.packing import LOST, Layout
from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.protocol import (
    MAX_PACKET_FRAMES,
    SAMPLES_HEADER,
    Close,
    Done,
    End,
    Hello,
    Message,
    Mode,
    Packet,
    SessionError,
    frames_ahead,
    serialise,
)
from contextcodec.streaming.resampling import Resampler

Pcm: TypeAlias = bytes
_SAMPLE_BYTES = 2


class Transcoder(ABC):
    """`accept` turns a message into runs of frames for the engine, and `answer` each run's result into wire bytes."""

    def __init__(self, hello: Hello, manifest: Manifest, layout: Layout) -> None:
        self.samples = self.frames = self.concealed = self.late = 0
        self._hello, self._manifest, self._layout = hello, manifest, layout

    @abstractmethod
    def accept(self, message: Pcm | Message) -> Iterator[list[Any]]: ...

    @abstractmethod
    def answer(self, result: list[Any]) -> bytes: ...

    @abstractmethod
    def payload_bits(self) -> int: ...

    def tail(self) -> Pcm:
        """The samples still to send, once `End` has been accepted and answered."""
        return b""

    def summary(self) -> Done:
        return Done(self.samples, self.frames, self.payload_bits(), self.concealed, self.late)

    def _runs(self, frames: list[Any]) -> Iterator[list[Any]]:
        size = self._hello.frames_per_packet
        if len(frames) == size:
            return iter([frames])
        return (frames[start : start + size] for start in range(0, len(frames), size))


class _PcmResampler:
    def __init__(self, from_rate: int, to_rate: int) -> None:
        self._resampler, self._needed = Resampler(from_rate, to_rate), from_rate != to_rate

    def push(self, pcm: Pcm) -> Pcm:
        return to_pcm(self._resampler.push(from_pcm(np.frombuffer(pcm, "<i2")))).tobytes() if self._needed else pcm

    def flush(self) -> Pcm:
        return to_pcm(self._resampler.flush()).tobytes()


class _Playback:
    """Decoded frames as samples at the client's rate, lined up with the encoder's input."""

    def __init__(self, hello: Hello, manifest: Manifest) -> None:
        self.samples = 0
        self._lag_bytes = _SAMPLE_BYTES * manifest.lag_samples
        self._resampler = _PcmResampler(manifest.sample_rate, hello.sample_rate)

    def push(self, decoded: list[Pcm], length: int | None = None) -> Pcm:
        """The next piece of the signal, which stops at `length` samples if that is known."""
        pcm = b"".join(decoded)
        if self._lag_bytes:
            pcm, self._lag_bytes = pcm[self._lag_bytes :], max(self._lag_bytes - len(pcm), 0)
        return self._count(self._resampler.push(pcm), length)

    def flush(self, length: int | None = None) -> Pcm:
        return self._count(self._resampler.flush(), length)

    def _count(self, pcm: Pcm, length: int | None) -> Pcm:
        pcm = pcm[: None if length is None else _SAMPLE_BYTES * (length - self.samples)]
        self.samples += len(pcm) // _SAMPLE_BYTES
        return pcm


class _FromSamples(Transcoder):
    def __init__(self, hello: Hello, manifest: Manifest, layout: Layout) -> None:
        super().__init__(hello, manifest, layout)
        self._bitrate = choose_bitrate(manifest.bitrates, hello.bitrate)
        self._rate = layout.rate_index(self._bitrate)
        self._resampler = _PcmResampler(hello.sample_rate, manifest.sample_rate)
        self._frame_bytes = _SAMPLE_BYTES * manifest.frame_samples
        self._held = b""
        """Less than a packet's frames."""

    def accept(self, message: Pcm | Message) -> Iterator[list[Pcm]]:
        size = self._frame_bytes
        if isinstance(message, bytes):
            self.samples += len(message) // _SAMPLE_BYTES
            pcm = self._held + self._resampler.push(message)
            whole = len(pcm) - len(pcm) % (size * self._hello.frames_per_packet)
        elif isinstance(message, End):
            pcm = self._held + self._resampler.flush()
            samples = (self.frames * size + len(pcm)) // _SAMPLE_BYTES
            whole = (frames_for(samples, self._manifest) - self.frames) * size
            pcm = pcm.ljust(whole, b"\0")
        else:
            raise SessionError(Close.BAD_MESSAGE, "this session takes samples, and then an end message")
        self._held = pcm[whole:]
        return self._runs([pcm[start : start + size] for start in range(0, whole, size)])

    def payload_bits(self) -> int:
        return self._layout.bits(self.frames, 0, self._rate)


class Encoding(_FromSamples):
    def answer(self, result: list[int]) -> bytes:
        first, self.frames = self.frames, self.frames + len(result)
        payload = self._layout.pack(np.array(result, np.int64), first, self._rate)
        return serialise(Packet(first, self._bitrate, payload), self._layout.bitrates)


class Loopback(_FromSamples):
    def __init__(self, hello: Hello, manifest: Manifest, layout: Layout) -> None:
        super().__init__(hello, manifest, layout)
        self._playback = _Playback(hello, manifest)

    def answer(self, result: list[Pcm]) -> bytes:
        self.frames += len(result)
        return SAMPLES_HEADER + self._playback.push(result, self.samples)

    def tail(self) -> Pcm:
        return self._playback.flush(self.samples)


class Decoding(Transcoder):
    def __init__(self, hello: Hello, manifest: Manifest, layout: Layout) -> None:
        super().__init__(hello, manifest, layout)
        self._playback, self._bits = _Playback(hello, manifest), 0

    def accept(self, message: Pcm | Message) -> Iterator[list[int]]:
        if isinstance(message, End):
            return iter(())
        if not isinstance(message, Packet):
            raise SessionError(Close.BAD_MESSAGE, "this session takes packets of frames, and then an end message")
        rate = self._layout.rate_index(message.bitrate)
        try:
            frames = self._layout.unpack(message.payload, message.first_frame, rate)
        except CodecError as error:
            raise SessionError(Close.BAD_MESSAGE, str(error)) from error
        if len(frames) > MAX_PACKET_FRAMES:
            raise SessionError(Close.BAD_MESSAGE, f"a packet holds at most {MAX_PACKET_FRAMES} frames")
        ahead = frames_ahead(message.first_frame, self._hello.first_frame + self.frames)
        missing, late = max(ahead, 0), min(max(-ahead, 0), len(frames))
        self.concealed += missing
        self.late += late
        self.frames += missing + len(frames) - late
        self._bits += self._layout.bits(len(frames) - late, message.first_frame + late, rate)
        return self._runs([LOST] * missing + frames[late:].tolist())

    def answer(self, result: list[Pcm]) -> bytes:
        return SAMPLES_HEADER + self._playback.push(result)

    def payload_bits(self) -> int:
        return self._bits

    def tail(self) -> Pcm:
        tail = self._playback.flush()
        self.samples = self._playback.samples
        return tail


TRANSCODERS: dict[Mode, type[Transcoder]] = {Mode.ENCODE: Encoding, Mode.DECODE: Decoding, Mode.LOOPBACK: Loopback}
