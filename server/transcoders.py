"""What each mode of session does with its messages. The socket and the engine are somebody else's."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from contextcodec.streaming.arrays import NO_AUDIO, Audio, Frames
from contextcodec.streaming.bundle import Manifest
from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.framing import Aligner, Framer
from contextcodec.streaming.packing import LOST, Layout
from contextcodec.streaming.protocol import (
    MAX_PACKET_FRAMES,
    Close,
    Done,
    End,
    Hello,
    Message,
    Mode,
    Packet,
    SessionError,
    frames_ahead,
)
from contextcodec.streaming.resampling import Resampler


class Transcoder(ABC):
    """`accept` turns a message into runs of frames for the engine, and `answer` each run's result into a message."""

    def __init__(self, hello: Hello, manifest: Manifest, layout: Layout) -> None:
        self.samples = self.frames = self.payload_bits = self.concealed = self.late = 0
        self._hello, self._manifest, self._layout = hello, manifest, layout

    @abstractmethod
    def accept(self, message: Message) -> Iterator[NDArray[Any]]: ...

    @abstractmethod
    def answer(self, result: NDArray[Any]) -> Message: ...

    def tail(self) -> Audio:
        """The samples still to send, once `End` has been accepted and answered."""
        return NO_AUDIO

    def summary(self) -> Done:
        return Done(self.samples, self.frames, self.payload_bits, self.concealed, self.late)

    def _runs(self, frames: NDArray[Any]) -> Iterator[NDArray[Any]]:
        size = self._hello.frames_per_packet
        return (frames[start : start + size] for start in range(0, len(frames), size))


class _Playback:
    """Decoded frames as samples at the client's rate, lined up with the encoder's input."""

    def __init__(self, hello: Hello, manifest: Manifest) -> None:
        self.samples = 0
        self._aligner, self._resampler = Aligner(manifest), Resampler(manifest.sample_rate, hello.sample_rate)

    def push(self, decoded: Audio, length: int | None = None) -> Audio:
        return self._count(self._resampler.push(self._aligner.push(decoded)), length)

    def flush(self, length: int | None = None) -> Audio:
        return self._count(self._resampler.flush(), length)

    def _count(self, audio: Audio, length: int | None) -> Audio:
        audio = audio[: None if length is None else length - self.samples]
        self.samples += len(audio)
        return audio


class _FromSamples(Transcoder):
    def __init__(self, hello: Hello, manifest: Manifest, layout: Layout) -> None:
        super().__init__(hello, manifest, layout)
        self._rate = layout.rate_index(hello.bitrate)
        self._resampler, self._framer = Resampler(hello.sample_rate, manifest.sample_rate), Framer(manifest)
        self._held = np.zeros((0, manifest.frame_samples), np.float32)

    def accept(self, message: Message) -> Iterator[Audio]:
        if isinstance(message, End):
            last = [self._held, self._framer.push(self._resampler.flush()), self._framer.flush()]
            return self._runs(np.concatenate(last))
        if not isinstance(message, np.ndarray):
            raise SessionError(Close.BAD_MESSAGE, "this session takes samples, and then an end message")
        self.samples += len(message)
        frames = np.concatenate([self._held, self._framer.push(self._resampler.push(message))])
        whole = len(frames) - len(frames) % self._hello.frames_per_packet
        self._held = frames[whole:]
        return self._runs(frames[:whole])

    def _count(self, frames: int) -> int:
        """Count coded frames, and return the number of the first."""
        first = self._hello.first_frame + self.frames
        self.frames += frames
        self.payload_bits += self._layout.bits(frames, first, self._rate)
        return first


class Encoding(_FromSamples):
    def answer(self, result: Frames) -> Packet:
        first = self._count(len(result))
        return Packet(first, self._hello.bitrate, self._layout.pack(result, first, self._rate))


class Loopback(_FromSamples):
    def __init__(self, hello: Hello, manifest: Manifest, layout: Layout) -> None:
        super().__init__(hello, manifest, layout)
        self._playback = _Playback(hello, manifest)

    def answer(self, result: Audio) -> Audio:
        self._count(len(result))
        return self._playback.push(result, self.samples)

    def tail(self) -> Audio:
        return self._playback.flush(self.samples)


class Decoding(Transcoder):
    def __init__(self, hello: Hello, manifest: Manifest, layout: Layout) -> None:
        super().__init__(hello, manifest, layout)
        self._playback = _Playback(hello, manifest)

    def accept(self, message: Message) -> Iterator[Frames]:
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
        self.payload_bits += self._layout.bits(len(frames) - late, message.first_frame + late, rate)
        return self._runs(np.concatenate([np.full(missing, LOST, np.int64), frames[late:]]))

    def answer(self, result: Audio) -> Audio:
        return self._playback.push(result)

    def tail(self) -> Audio:
        tail = self._playback.flush()
        self.samples = self._playback.samples
        return tail


TRANSCODERS: dict[Mode, type[Transcoder]] = {Mode.ENCODE: Encoding, Mode.DECODE: Decoding, Mode.LOOPBACK: Loopback}
