"""Opus at 6 kbit/s over RTP, on the links and the speech of `links`. As root, with libopus:

python -m benchmarks.calls.opus LINK SPEECH_FOLDER

It has what helps it: in-band FEC told the true loss, DTX, no SRTP tag, no RTCP and no signalling, and a jitter buffer
that knows the link's best transit time in advance. The two directions do not meet, so only the downlink is run.
"""

import argparse
import ctypes
import ctypes.util
import os
import select
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.calls.links import LINKS, conversation
from benchmarks.calls.network import DOWN, FAR, hosts
from benchmarks.calls.scoring import RATE
from benchmarks.calls.words import word_errors

# From opus_defines.h.
_VOIP, _SET_BITRATE, _SET_INBAND_FEC, _SET_LOSS_PERCENT, _SET_DTX = 2048, 4002, 4012, 4014, 4016
_DTX_BYTES = 2
"""A packet no longer than this need not be sent."""
_RTP, _PORT, _CLONE_NEWNET = struct.Struct(">BBHII"), 5004, 0x40000000
_JITTER_S, _LAST_S = 0.5, 10


def _library() -> ctypes.CDLL:
    opus = ctypes.CDLL(ctypes.util.find_library("opus"))
    opus.opus_encoder_create.restype = opus.opus_decoder_create.restype = ctypes.c_void_p
    return opus


def encode(audio: np.ndarray, size: int, loss: float) -> list[bytes]:
    opus, buffer, packets = _library(), ctypes.create_string_buffer(1500), []
    encoder = ctypes.c_void_p(opus.opus_encoder_create(RATE, 1, _VOIP, None))
    for setting in ((_SET_BITRATE, 6000), (_SET_INBAND_FEC, 1), (_SET_LOSS_PERCENT, round(100 * loss)), (_SET_DTX, 1)):
        if opus.opus_encoder_ctl(encoder, *setting):
            raise SystemExit(f"libopus refuses {setting}")
    for frame in audio[: len(audio) // size * size].reshape(-1, size):
        length = opus.opus_encode_float(encoder, frame.ctypes.data_as(ctypes.c_void_p), size, buffer, len(buffer))
        packets.append(buffer.raw[:length])
    return packets


def has_fec(packet: bytes) -> bool:
    """In a SILK frame's first byte, the LBRR flag follows a VAD flag for each 20 ms: RFC 6716, section 4.2.3."""
    opus, frames, sizes = _library(), (ctypes.POINTER(ctypes.c_ubyte) * 48)(), (ctypes.c_int16 * 48)()
    opus.opus_packet_parse(packet, len(packet), None, frames, sizes, None)
    flags = max(opus.opus_packet_get_samples_per_frame(packet, RATE) * 50 // RATE, 1)
    return bool(sizes[0] and frames[0][0] >> 7 - flags & 1)


def decode(packets: list[bytes | None], size: int) -> np.ndarray:
    """A missing packet is rebuilt from the next one's FEC, if it has any, and otherwise concealed."""
    opus, audio = _library(), np.zeros((len(packets), size), np.float32)
    decoder = ctypes.c_void_p(opus.opus_decoder_create(RATE, 1, None))
    for packet, following, frame in zip(packets, [*packets[1:], None], audio, strict=True):
        source = packet or following
        output = frame.ctypes.data_as(ctypes.c_void_p)
        opus.opus_decode_float(decoder, source, len(source or b""), output, size, int(not packet and bool(following)))
    return audio.ravel()


def _socket_in(namespace: str) -> socket.socket:
    def make() -> socket.socket:  # Only its own thread enters the namespace.
        with Path("/run/netns", namespace).open() as file:
            if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), _CLONE_NEWNET):
                raise SystemExit(os.strerror(ctypes.get_errno()))
        return socket.socket(type=socket.SOCK_DGRAM)

    with ThreadPoolExecutor() as thread:
        return thread.submit(make).result()


def carry(packets: dict[int, bytes], packet_s: float, link: str, together_s: float) -> tuple[dict[int, float], float]:
    """The transit time of each packet that came, and the IP kbit/s from `together_s` on."""
    transits = {}
    with hosts() as pair, _socket_in(pair.hub[-1]) as sender, _socket_in(pair.far[-1]) as receiver:
        pair.wire.shape(*LINKS[link])
        receiver.bind((FAR, _PORT))
        started, last = time.monotonic(), max(packets)
        for number in range(last + round(_LAST_S / packet_s)):
            while (wait_s := started + number * packet_s - time.monotonic()) > 0:
                if select.select([receiver], [], [], wait_s)[0]:
                    came = _RTP.unpack_from(receiver.recv(2048))[3] // round(48000 * packet_s)
                    transits[came] = time.monotonic() - started - came * packet_s
            if number in packets:
                header = _RTP.pack(0x80, 96, number % 65536, number * round(48000 * packet_s), 1)
                sender.sendto(header + packets[number], (FAR, _PORT))
        return transits, pair.wire.kbps(DOWN, started + together_s, started + last * packet_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("link", choices=LINKS)
    parser.add_argument("speech", type=Path)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument(
        "--packet-ms", type=int, choices=[20, 40, 60, 120], default=120, help="only 120 fits 9.6 kbit/s"
    )
    arguments = parser.parse_args()
    script, _, together_s = conversation(arguments.speech, arguments.seconds, seed=0)
    packet_s, size = arguments.packet_ms / 1000, RATE * arguments.packet_ms // 1000
    coded = encode(script.audio[: script.spans[-1][1] + RATE], size, LINKS[arguments.link].loss)
    sent = {number: packet for number, packet in enumerate(coded) if len(packet) > _DTX_BYTES}
    transits, kbps = carry(sent, packet_s, arguments.link, together_s)
    deadline_s = min(transits.values()) + _JITTER_S
    in_time = [sent[number] if transits.get(number, np.inf) <= deadline_s else None for number in range(len(coded))]
    unplayed = 1 - sum(map(bool, in_time)) / len(sent)
    print(
        f"{100 * unplayed:.1f} % of packets lost or late; {100 * np.mean([*map(has_fec, sent.values())]):.0f} % carry "
        f"FEC; {kbps:.2f} kbit/s while talking; {word_errors(script, decode(in_time, size), [(0, 0)])}"
    )


if __name__ == "__main__":
    main()
