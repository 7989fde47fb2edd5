"""Offers and answers for one stream of audio: RFC 8866 and RFC 3264."""

import ipaddress
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from contextcodec.gateway.addresses import Address
from contextcodec.gateway.media.codecs import PACKET_MS
from contextcodec.gateway.media.rtp import EVENTS
from contextcodec.gateway.signals import NO_CODEC, RefusedError

_STATIC = {9: "G722", 0: "PCMU", 8: "PCMA"}
_DTMF_TYPE = 101
_DIRECTIONS = {
    "sendrecv": (True, True),
    "sendonly": (True, False),
    "recvonly": (False, True),
    "inactive": (False, False),
}
_MEDIA = re.compile(r"m=([!-~]+) +([0-9]{1,5})(?:/[0-9]+)? +([!-~]+) +([!-~][ -~]*)")
_RTPMAP = re.compile(r"a=rtpmap:([0-9]{1,3}) +(\S+)")


@dataclass(frozen=True)
class Description:
    """What a peer said of its audio."""

    address: Address
    payload_types: dict[int, str]
    """The payload types that we share, in the peer's order. At least one is a codec."""
    sends: bool
    receives: bool
    streams: list[str | None]
    """Its `m=` lines as we decline them, with None for the one that we take."""

    @property
    def codec(self) -> tuple[int, str]:
        return next((number, name) for number, name in self.payload_types.items() if name != EVENTS)

    @property
    def dtmf_type(self) -> int | None:
        return next((number for number, name in self.payload_types.items() if name == EVENTS), None)


def read(body: bytes, codecs: Sequence[str], ipv6: bool) -> Description:
    """The first stream that we can take. With none, the call is refused."""
    session, *sections = (part.splitlines() for part in re.split(r"\n(?=m=)", body.decode("latin-1")))
    heads = [match for section in sections if (match := _MEDIA.fullmatch(section[0].strip()))]
    if len(heads) < len(sections):
        raise RefusedError(NO_CODEC)
    for head, section in zip(heads, sections, strict=True):
        lines = [line.strip() for line in (*section, *session)]  # A stream's own lines overrule the session's.
        types, host = _kinds(head[4].split(), lines, codecs), _host(lines, ipv6)
        if (head[1], head[3]) == ("audio", "RTP/AVP") and 0 < int(head[2]) < 65536 and types and host:
            direction = next((line[2:] for line in lines if line[2:] in _DIRECTIONS), "sendrecv")
            sends, receives = _DIRECTIONS[direction]
            streams = [None if other is head else f"m={other[1]} 0 {other[3]} {other[4]}" for other in heads]
            # An address of zeros is the older way to hold: RFC 3264, section 8.4.
            receives &= not ipaddress.ip_address(host).is_unspecified
            return Description(Address(host, int(head[2])), types, sends, receives, streams)
    raise RefusedError(NO_CODEC)


def _kinds(listed: list[str], lines: list[str], codecs: Sequence[str]) -> dict[int, str]:
    known = {f"{name}/8000".lower(): name for name in (*codecs, EVENTS)}
    maps = {number: f"{name}/8000" for number, name in _STATIC.items()}
    maps |= {int(match[1]): match[2] for line in lines if (match := _RTPMAP.fullmatch(line))}
    numbers = [int(number) for number in listed if number.isdigit() and len(number) <= 3 and int(number) < 128]
    types = {number: name for number in numbers if (name := known.get(maps.get(number, "").lower().removesuffix("/1")))}
    return types if set(types.values()) - {EVENTS} else {}


def _host(lines: list[str], ipv6: bool) -> str | None:
    try:
        host = ipaddress.ip_address(next((line.split()[-1] for line in lines if line.startswith("c=")), ""))
    except ValueError:
        return None
    return str(host) if (host.version == 6) == ipv6 and not host.is_multicast and "%" not in str(host) else None


class Writer:
    """Our side of one session."""

    def __init__(self, address: Address, codecs: Sequence[str]) -> None:
        numbers = {name: number for number, name in _STATIC.items()}
        self.payload_types = {numbers[name]: name for name in codecs} | {_DTMF_TYPE: EVENTS}
        """The payload types in our latest description."""
        self._address, self._id, self._version = address, secrets.randbits(31), 0
        self._streams: list[str | None] = [None]
        self._last: list[str] = []

    def offer(self, holding: bool) -> bytes:
        return self._write(sends=True, receives=not holding)

    def answer(self, offer: Description, holding: bool) -> bytes:
        self.payload_types = dict([offer.codec]) | ({} if offer.dtmf_type is None else {offer.dtmf_type: EVENTS})
        self._streams = offer.streams
        return self._write(sends=offer.receives, receives=offer.sends and not holding)

    def _write(self, sends: bool, receives: bool) -> bytes:
        audio = [
            f"m=audio {self._address.port} RTP/AVP {' '.join(map(str, self.payload_types))}",
            *(f"a=rtpmap:{number} {name}/8000" for number, name in self.payload_types.items()),
            *(f"a=fmtp:{number} 0-15" for number, name in self.payload_types.items() if name == EVENTS),
            f"a=ptime:{PACKET_MS}",
            *(f"a={name}" for name, ways in _DIRECTIONS.items() if ways == (sends, receives)),
        ]
        media = [line for stream in self._streams for line in ([stream] if stream else audio)]
        self._version += media != self._last
        self._last = media
        host = f"IN IP{6 if self._address.is_ipv6 else 4} {self._address.host}"
        lines = ["v=0", f"o=- {self._id} {self._version} {host}", "s=-", f"c={host}", "t=0 0", *media, ""]
        return "\r\n".join(lines).encode()
