"""A line is a leg that carries samples. It is where a call enters and leaves the codec."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from contextcodec.gateway.legs import NEVER_FULL, Leg
from contextcodec.gateway.media.codecs import Pcm
from contextcodec.gateway.media.dtmf import DtmfReader, DtmfWriter
from contextcodec.gateway.media.tones import key_tone
from contextcodec.gateway.signals import Ceiling, Key, Signal, Vacate
from contextcodec.streaming.arrays import Audio
from contextcodec.streaming.call.mixer import Mixer
from contextcodec.streaming.call.sender import Sender
from contextcodec.streaming.call.talkspurts import Speech

PACKET_SAMPLES = 320


class Line(Leg):
    """`pipeline.Media` reads from it every 40 ms, and writes to it every 20 ms."""

    sender: Sender
    mixer: Mixer
    bitrates: Sequence[int]
    """Those that it may send. All three are set when the line joins the media."""

    def __init__(self) -> None:
        self.dtmf_reader, self.dtmf_writer = DtmfReader(lambda key: self.tell(Key(key))), DtmfWriter()
        self.leaving = False
        """Its frames are kept for `flush`."""
        self.spoken = 0
        """The frames that it has passed on."""

    @property
    @abstractmethod
    def rate(self) -> int:
        """Of the samples that `write` takes."""

    @property
    def playing(self) -> bool:
        return not self.mixer.drained or self.dtmf_writer.busy

    @abstractmethod
    def unread_frames(self) -> int:
        """How many more times `read` gives audio that has already come."""

    @abstractmethod
    def read(self) -> Pcm:
        """The next 40 ms, at 8 or 16 kHz."""

    @abstractmethod
    def write(self, pcm: Pcm) -> None: ...

    def take(self, signal: Signal) -> None:
        if isinstance(signal, Key):
            self.dtmf_writer.put(signal.key)
        elif isinstance(signal, Vacate):
            self.mixer.vacate(signal.seat)
        elif isinstance(signal, Ceiling):
            fitting = (bitrate for bitrate in self.bitrates if bitrate <= signal.bitrate)
            self.sender.bitrate = max(fitting, default=min(self.bitrates))

    def hear(self, seat: int, speech: Speech) -> None:
        self.mixer.push(seat, speech)

    def tone(self) -> Audio | None:
        """What the next 20 ms hold in place of speech, at 16 kHz."""
        if not (stroke := self.dtmf_writer.tick()):
            return None
        if stroke.ended:
            return np.zeros(PACKET_SAMPLES, np.float32)
        return key_tone(stroke.key, (stroke.ticks - 1) * PACKET_SAMPLES, PACKET_SAMPLES)

    def pass_on(self, runs: list[Speech]) -> None:
        if not runs or not self.call:
            return
        listener, self.spoken = self.call.other(self), self.spoken + sum(len(run.frames) for run in runs)
        if (lead := runs[0]).lead:  # A trunk's packet may end inside it.
            runs[:1] = (Speech(at, lead.bitrate, (frame,), True) for at, frame in enumerate(lead.frames, lead.first))
        for run in runs:
            for packet in self.sender.packer.push(run, NEVER_FULL if self.leaving else listener.full_at(run.first)):
                self.say(0, packet)

    def flush(self) -> None:
        """End the talkspurt, and any press of a key."""
        for packet in self.sender.packer.flush():
            self.say(0, packet)
        self.dtmf_reader.lift()
