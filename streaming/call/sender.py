"""From a microphone's samples to the packets of a call."""

from contextcodec.streaming.arrays import NO_AUDIO, Audio, is_clipped, level_dbfs, sanitise
from contextcodec.streaming.call.dtx import Detector, Suppressor, levels
from contextcodec.streaming.call.talkspurts import BLOCK_FRAMES, Packer, Speech
from contextcodec.streaming.codec.bundle import Bundle
from contextcodec.streaming.codec.engine import EncoderBank
from contextcodec.streaming.codec.framing import Framer


class Sender:
    """Encodes every frame, sent or not, so that the encoder is never cold at the start of a word."""

    def __init__(self, bundle: Bundle, bitrate: int) -> None:
        self.bitrate = self._block_bitrate = bitrate
        """A change takes effect at the next block."""
        self.muted = False
        self.level_dbfs, self.clipped = level_dbfs(NO_AUDIO), False
        self._bank = EncoderBank(bundle, capacity=1)
        self._row, self._number = self._bank.open(bitrate), 0
        self._framer, self._detector = Framer(bundle.manifest), Detector()
        self._suppressor, self._packer = Suppressor(), Packer()

    @property
    def talking(self) -> bool:
        return self._suppressor.talking

    def push(self, audio: Audio, frames_per_packet: int) -> list[Speech]:
        """The packets that these samples complete. Muted samples never reach the encoder."""
        packets = []
        for frame in self._framer.push(sanitise(audio) * (not self.muted)):
            self.level_dbfs, self.clipped = level_dbfs(frame), is_clipped(frame)
            if self._number % BLOCK_FRAMES == 0:
                self._block_bitrate = self.bitrate
                self._bank.set_bitrate(self._row, self.bitrate)
            coded = int(self._bank.step([self._row], frame[None])[0])
            speech = self._detector.is_speech(levels(frame[None])[0])
            for run in self._suppressor.push(self._number, self._block_bitrate, coded, speech):
                packets += self._packer.push(run, frames_per_packet)
            self._number += 1
        return packets

    def flush(self) -> list[Speech]:
        return self._packer.flush()
