"""Datagrams as SRTP packets (RFC 3711), with AES-128 in counter mode and an 80-bit tag."""

import secrets
import struct

import pylibsrtp

from contextcodec.streaming.datagrams.format import FORGED, HEADER, MALFORMED, REPLAYED, STRAY, WRAP, DatagramError

KEY_BYTES = 30
"""A master key and its salt."""
NONCE_BYTES = 8
IPV4_BYTES, _IPV6_BYTES = 28, 48
_RTP, _APP = struct.Struct(">BBHII"), struct.Struct(">BBHI4s")
_VERSION, _PAYLOAD_TYPE, _RTCP_APP, _APP_NAME = 0x80, 96, 204, b"path"
_HEADER_BYTES = HEADER.size
_TAG_BYTES, _MAX_PACKET_BYTES, _REPLAY_WINDOW = 10, 1300, 1024


def ip_overhead(host: str) -> int:
    """The bytes of the IP and UDP headers to this address."""
    return _IPV6_BYTES if ":" in host and "." not in host else IPV4_BYTES


def overhead(host: str) -> int:
    """The IP bytes that SRTP adds to a datagram, whose own header moves into RTP's."""
    return ip_overhead(host) + _RTP.size - HEADER.size + _TAG_BYTES


def new_keys() -> tuple[int, bytes]:
    """An even SSRC, and the keys of the end that calls and of the end that listens."""
    return 2 * secrets.randbits(31), secrets.token_bytes(2 * KEY_BYTES)


def ssrc_of(packet: bytes) -> int:
    return int.from_bytes(packet[4:8] if is_rtcp(packet) else packet[8:12])


def is_rtcp(packet: bytes) -> bool:
    """RFC 5761, section 4."""
    return len(packet) > 1 and packet[1] == _RTCP_APP


class Srtp:
    """The calling end sends with `ssrc`, and the listening end with the next number."""

    def __init__(self, ssrc: int, keys: bytes, *, listening: bool) -> None:
        self._ssrc, self._far_ssrc, self._timestamp = ssrc + listening, (ssrc + (not listening)).to_bytes(4), 0
        sessions = [_session(ssrc + end, keys[end * KEY_BYTES :][:KEY_BYTES]) for end in range(2)]
        self._out, self._in = sessions[listening], sessions[not listening]

    def protect(self, datagram: bytes) -> bytes:
        sequence, clock = HEADER.unpack_from(datagram)
        self._timestamp = (self._timestamp + (clock - self._timestamp) % WRAP) % WRAP**2
        header = _RTP.pack(_VERSION, _PAYLOAD_TYPE, sequence, self._timestamp, self._ssrc)
        return self._out.protect(header + datagram[_HEADER_BYTES:])

    def protect_nonce(self, nonce: bytes) -> bytes:
        """A challenge to a new address, or its answer, as an RTCP APP packet."""
        words = (_APP.size + len(nonce)) // 4 - 1
        return self._out.protect_rtcp(_APP.pack(_VERSION, _RTCP_APP, words, self._ssrc, _APP_NAME) + nonce)

    def unprotect(self, packet: bytes) -> bytes:
        """The datagram, or if the packet `is_rtcp`, the nonce. Raises `DatagramError`."""
        rtcp = is_rtcp(packet)
        if not packet.startswith(self._far_ssrc, 4 if rtcp else 8):
            raise DatagramError(STRAY)
        if not _RTP.size + _TAG_BYTES < len(packet) <= _MAX_PACKET_BYTES or packet[0] != _VERSION:
            raise DatagramError(MALFORMED)
        try:
            plain = self._in.unprotect_rtcp(packet) if rtcp else self._in.unprotect(packet)
        except pylibsrtp.Error as error:
            raise DatagramError(REPLAYED if "replay" in str(error) else FORGED) from None
        if not rtcp:
            return plain[2:4] + plain[6:8] + plain[_RTP.size :]
        if len(plain) != _APP.size + NONCE_BYTES:
            raise DatagramError(MALFORMED)
        return plain[_APP.size :]


def _session(ssrc: int, key: bytes) -> pylibsrtp.Session:
    policy = pylibsrtp.Policy(
        key, pylibsrtp.Policy.SSRC_SPECIFIC, ssrc, pylibsrtp.Policy.SRTP_PROFILE_AES128_CM_SHA1_80
    )
    policy.window_size = _REPLAY_WINDOW
    return pylibsrtp.Session(policy)
