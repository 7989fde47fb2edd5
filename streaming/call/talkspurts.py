"""Runs of a talker's frames, and their gathering into packets. A caller and a room gather them alike."""

from typing import NamedTuple

from contextcodec.streaming.codec.packing import Layout
from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.protocol import MAX_PACKET_FRAMES, Close, Packet, SessionError, Voice, frames_ahead

BLOCK_FRAMES = 4


class Speech(NamedTuple):
    """Consecutive frames of one bit rate."""

    first: int
    bitrate: int
    frames: tuple[int, ...]
    lead: bool = False
    """They precede a talkspurt's first word in its block. The decoder needs them, but they are late by design."""
    last: bool = False
    """They end a talkspurt, so what follows is silence and not loss."""
    repaired: bool = False
    """Their packet was lost on some leg of the way, and they came as repeats in a later one."""


def to_voice(speech: Speech, seat: int, layout: Layout) -> Voice:
    payload = layout.pack_few(speech.frames, speech.first, layout.rate_index(speech.bitrate))
    return Voice(seat, Packet(speech.first, speech.bitrate, payload), speech.lead, speech.last)


def from_voice(voice: Voice, layout: Layout) -> Speech:
    packet = voice.packet
    try:
        rate = layout.rate_index(packet.bitrate)
        count = layout.count(len(packet.payload), packet.first_frame, rate)
    except CodecError as error:
        raise SessionError(Close.BAD_MESSAGE, str(error)) from error
    if not 1 <= count <= MAX_PACKET_FRAMES:
        raise SessionError(Close.BAD_MESSAGE, f"a packet in a room holds 1 to {MAX_PACKET_FRAMES} frames")
    frames = layout.unpack_few(packet.payload, count, packet.first_frame, rate)
    return Speech(packet.first_frame, packet.bitrate, frames, voice.lead, voice.last)


class Packer:
    """Holds frames until they fill a packet. It never splits one, which would add headers and save no time."""

    def __init__(self) -> None:
        self._held: Speech | None = None

    def push(self, speech: Speech, size: int) -> list[Speech]:
        """The packets that are now complete: those of `size` frames or more, and any that cannot grow."""
        packets, held = [], self._held
        if held and (both := join(held, speech)):
            speech = both
        elif held:
            packets.append(held)
        self._held = None
        if speech.last or len(speech.frames) >= size:
            packets.append(speech)
        else:
            self._held = speech
        return packets

    def flush(self) -> list[Speech]:
        """Whatever is held, as the end of its talkspurt."""
        held, self._held = self._held, None
        return [held._replace(last=True)] if held else []


def join(earlier: Speech, later: Speech) -> Speech | None:
    """The two as one packet, if they can be."""
    frames = earlier.frames + later.frames
    if (
        frames_ahead(later.first, earlier.first) != len(earlier.frames)
        or earlier.last
        or earlier.bitrate != later.bitrate
        or len(frames) > MAX_PACKET_FRAMES
    ):
        return None
    return Speech(earlier.first, later.bitrate, frames, later.lead, later.last, later.repaired)
