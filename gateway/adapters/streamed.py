"""A line whose samples come over TCP, from a PBX that has already answered the call and has no SIP to offer."""

from collections.abc import Callable

from contextcodec.gateway.media.codecs import Format, Pcm
from contextcodec.gateway.media.jitter import PacketBuffer
from contextcodec.gateway.media.lines import PACKET_SAMPLES, Line
from contextcodec.gateway.media.tones import ringing_tone
from contextcodec.gateway.signals import KEYS, Answer, Ringing, Signal
from contextcodec.streaming.arrays import Audio


class StreamedLine(Line):
    """`send` gets a packet every 20 ms, silence included. Ringing and keys can only be sent as tones."""

    def __init__(self, codec: Format, send: Callable[[bytes], None], close: Callable[[], None]) -> None:
        super().__init__()
        self.buffer, self._send, self._close = PacketBuffer(codec), send, close
        self._rung: int | None = None  # Samples of ringing so far.

    @property
    def rate(self) -> int:
        return self.buffer.codec.rate

    def press(self, key: str) -> None:
        if len(key) == 1 and key in KEYS:
            self.dtmf_reader.press(key)
            self.dtmf_reader.lift()

    def unread_frames(self) -> int:
        return self.buffer.unread_frames

    def read(self) -> Pcm:
        return self.buffer.read(quiet=not self.sender.talking)

    def write(self, pcm: Pcm) -> None:
        self._send(self.buffer.codec.encode(pcm))

    def take(self, signal: Signal) -> None:
        if isinstance(signal, Ringing):
            self._rung = None if signal.audible else self._rung or 0
        elif isinstance(signal, Answer):
            self._rung = None
        else:
            super().take(signal)

    def tone(self) -> Audio | None:
        if self._rung is None:
            return super().tone()
        self._rung += PACKET_SAMPLES
        return ringing_tone(self._rung - PACKET_SAMPLES, PACKET_SAMPLES)

    def release(self) -> None:
        self._close()
