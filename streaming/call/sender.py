"""From a talker's samples to the packets of a call. Many talkers can share an encoder's batches."""

from collections.abc import Sequence

from contextcodec.streaming.arrays import NO_AUDIO, Audio, is_clipped, level_dbfs, sanitise
from contextcodec.streaming.call.dtx import Detector, Suppressor, levels
from contextcodec.streaming.call.talkspurts import BLOCK_FRAMES, Packer, Speech
from contextcodec.streaming.codec.bundle import Bundle
from contextcodec.streaming.codec.engine import EncoderBank
from contextcodec.streaming.codec.framing import Framer


class Sender:
    """Encodes every frame, sent or not, so that the encoder is never cold at the start of a word."""

    def __init__(self, encoder: Bundle | EncoderBank, bitrate: int, first_frame: int = 0) -> None:
        """With a bundle, it has an encoder to itself. Senders that share a bank are for `encode_all`."""
        self.bitrate = self._block_bitrate = bitrate
        """A change takes effect at the next block."""
        self.muted = False
        self.level_dbfs, self.clipped = level_dbfs(NO_AUDIO), False
        self._bank = encoder if isinstance(encoder, EncoderBank) else EncoderBank(encoder, capacity=1)
        self.row, self._number = self._bank.open(bitrate, first_frame), first_frame
        self._framer, self._detector = Framer(self._bank.manifest), Detector()
        self._suppressor, self.packer = Suppressor(), Packer()

    @property
    def talking(self) -> bool:
        return self._suppressor.talking

    def push(self, audio: Audio, frames_per_packet: int) -> list[Speech]:
        """The packets that these samples complete. Muted samples never reach the encoder."""
        packets = []
        for frame in self._framer.push(sanitise(audio) * (not self.muted)):
            self.level_dbfs, self.clipped = level_dbfs(frame), is_clipped(frame)
            for run in self.encode_all([self], frame[None])[0]:
                packets += self.packer.push(run, frames_per_packet)
        return packets

    def close(self) -> None:
        self._bank.close(self.row)

    @staticmethod
    def encode_all(senders: Sequence["Sender"], audio: Audio) -> list[list[Speech]]:
        """One frame for each sender of one bank. Returns what each has for its `packer`: in silence, nothing."""
        bank = senders[0]._bank
        for sender in senders:
            if sender.bitrate != sender._block_bitrate and sender._number % BLOCK_FRAMES == 0:
                sender._block_bitrate = sender.bitrate
                bank.set_bitrate(sender.row, sender.bitrate)
        frames = bank.step([sender.row for sender in senders], audio).tolist()
        return list(map(Sender._suppress, senders, frames, levels(audio)))

    def _suppress(self, frame: int, bands: list[float]) -> list[Speech]:
        self._number += 1
        return self._suppressor.push(self._number - 1, self._block_bitrate, frame, self._detector.is_speech(bands))
