"""A session's terms, and what each mode does with its messages. The socket and the engine are somebody else's.

Audio stays as the wire's 16-bit bytes, which the scheduler converts a whole batch at a time. For one frame, each call
of numpy would cost more than its arithmetic.
"""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from contextcodec.server.monitoring.call_stats import CallStats
from contextcodec.streaming.arrays import from_pcm, to_pcm
from contextcodec.streaming.codec.bundle import choose_bitrate
from contextcodec.streaming.codec.framing import Aligner, ByteFramer
from contextcodec.streaming.codec.packing import LOST, Layout
from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.protocol import (
    MAX_PACKET_FRAMES,
    SAMPLE_RATES,
    SAMPLES_HEADER,
    VERSION,
    Close,
    Done,
    End,
    Hello,
    Message,
    Mode,
    Packet,
    Ready,
    SessionError,
    frames_ahead,
    serialise,
)
from contextcodec.streaming.resampling import Resampler

Pcm: TypeAlias = bytes
_SAMPLE_BYTES = 2


class _PcmResampler:
    def __init__(self, from_rate: int, to_rate: int) -> None:
        self._resampler, self._needed = Resampler(from_rate, to_rate), from_rate != to_rate

    def push(self, pcm: Pcm) -> Pcm:
        return to_pcm(self._resampler.push(from_pcm(np.frombuffer(pcm, "<i2")))).tobytes() if self._needed else pcm

    def flush(self) -> Pcm:
        return to_pcm(self._resampler.flush()).tobytes()


class Transcoder:
    """`accept` turns a message into runs of frames for the engine, and `answer` each run's result into wire bytes."""

    def __init__(self, mode: Mode, hello: Hello, layout: Layout, record: CallStats) -> None:
        try:
            self.bitrate = choose_bitrate(layout.manifest.bitrates, hello.bitrate)
        except CodecError as error:
            raise SessionError(Close.BAD_HANDSHAKE, str(error)) from error
        if hello.sample_rate not in SAMPLE_RATES:
            raise SessionError(Close.BAD_HANDSHAKE, f"sample_rate must be one of {' '.join(map(str, SAMPLE_RATES))}")
        if not 1 <= hello.frames_per_packet <= MAX_PACKET_FRAMES:
            raise SessionError(Close.BAD_HANDSHAKE, f"frames_per_packet must be from 1 to {MAX_PACKET_FRAMES}")
        if hello.first_frame < 0 or (hello.first_frame and mode is not Mode.DECODE):
            raise SessionError(Close.BAD_HANDSHAKE, "first_frame is 0, or in a decode session a later frame's number")
        self._mode, self._hello, self._layout, self._record = mode, hello, layout, record
        manifest, self._rate = layout.manifest, layout.rate_index(self.bitrate)
        self._input = _PcmResampler(hello.sample_rate, manifest.sample_rate)
        self._output = _PcmResampler(manifest.sample_rate, hello.sample_rate)
        self._framer, self._aligner = ByteFramer(manifest, _SAMPLE_BYTES, hello.frames_per_packet), Aligner(manifest)
        self._samples_in = self._samples_out = self._frames = self._bits = self._concealed = self._late = 0

    def ready(self, session: str) -> Ready:
        hello, manifest = self._hello, self._layout.manifest
        return Ready(
            version=VERSION,
            session=session,
            model=manifest.id,
            bitrate=self.bitrate,
            sample_rate=hello.sample_rate,
            frames_per_packet=hello.frames_per_packet,
            bitrates=manifest.bitrates,
            frame_ms=manifest.frame_ms,
            lag_ms=manifest.lag_ms,
        )

    def accept(self, message: Pcm | Message) -> Iterator[list[Any]]:
        frames: list[Any] = self._unpack(message) if self._mode is Mode.DECODE else self._cut(message)
        size = self._hello.frames_per_packet
        if len(frames) == size:
            return iter([frames])
        return (frames[start : start + size] for start in range(0, len(frames), size))

    def answer(self, result: list[Any]) -> bytes:
        first, self._frames = self._frames, self._frames + len(result)
        if self._mode is Mode.ENCODE:
            payload = self._layout.pack(np.array(result, np.int64), first, self._rate)
            return serialise(Packet(first, self.bitrate, payload), self._layout.bitrates)
        pcm = b"".join(result)
        start = _SAMPLE_BYTES * self._aligner.skip(len(pcm) // _SAMPLE_BYTES)
        return SAMPLES_HEADER + self._trim(self._output.push(pcm[start:]))

    def finish(self) -> Iterator[bytes]:
        """The last messages, once `End` has been accepted and answered."""
        if self._mode is not Mode.ENCODE and (tail := self._trim(self._output.flush())):
            yield SAMPLES_HEADER + tail
        if self._mode is Mode.DECODE:
            yield serialise(Done(self._samples_out, self._frames, self._bits, self._concealed, self._late))
        else:
            yield serialise(Done(self._samples_in, self._frames, self._layout.bits(self._frames, 0, self._rate), 0, 0))

    def _cut(self, message: Pcm | Message) -> list[Pcm]:
        if isinstance(message, bytes):
            self._samples_in += len(message) // _SAMPLE_BYTES
            pcm = self._framer.push(self._input.push(message))
        elif isinstance(message, End):
            pcm = self._framer.push(self._input.flush()) + self._framer.flush()
        else:
            raise SessionError(Close.BAD_MESSAGE, "this session takes samples, and then an end message")
        size = self._framer.frame_bytes
        return [pcm[start : start + size] for start in range(0, len(pcm), size)]

    def _unpack(self, message: Pcm | Message) -> list[int]:
        if isinstance(message, End):
            return []
        if not isinstance(message, Packet):
            raise SessionError(Close.BAD_MESSAGE, "this session takes packets of frames, and then an end message")
        rate = self._layout.rate_index(message.bitrate)
        try:
            frames = self._layout.unpack(message.payload, message.first_frame, rate)
        except CodecError as error:
            raise SessionError(Close.BAD_MESSAGE, str(error)) from error
        if len(frames) > MAX_PACKET_FRAMES:
            raise SessionError(Close.BAD_MESSAGE, f"a packet holds at most {MAX_PACKET_FRAMES} frames")
        ahead = frames_ahead(message.first_frame, self._hello.first_frame + self._frames)
        missing, late = max(ahead, 0), min(max(-ahead, 0), len(frames))
        self._concealed += missing
        self._late += late
        self._bits += self._layout.bits(len(frames) - late, message.first_frame + late, rate)
        self._record.played += len(frames) - late
        self._record.concealed += missing
        self._record.late += late
        return [LOST] * missing + list(frames[late:].tolist())

    def _trim(self, pcm: Pcm) -> Pcm:
        """A loopback session gets back as many samples as it sent."""
        if self._mode is Mode.LOOPBACK:
            pcm = pcm[: _SAMPLE_BYTES * (self._samples_in - self._samples_out)]
        self._samples_out += len(pcm) // _SAMPLE_BYTES
        return pcm
