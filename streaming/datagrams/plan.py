"""The packet length, bit rate and redundancy that suit a link."""

import functools
from typing import NamedTuple

from contextcodec.streaming.call.profiles import PROFILES, Profile
from contextcodec.streaming.datagrams.format import HEADER, RUN_HEADER_BYTES

_FRAME_S = 0.04
_SHARES = {1: 0.4, 2: 0.4, 4: 0.75, 10: 0.95}
"""The most of a link that packets of each length may take. Short ones are for low delay, which a queue would undo."""


class Link(NamedTuple):
    """One direction of a leg."""

    round_trip_ms: int
    capacity: int
    """In bytes a second, or 0 if unknown."""
    depth: int
    """The redundancy that its loss calls for."""
    overhead: int
    """The carrier's bytes a packet."""
    bundled: bool
    """Whether streams share their packets, as on a trunk."""


class Plan(NamedTuple):
    profile: Profile
    bitrate: int
    depth: int
    fits: bool
    """Whether the link carries it. On a lossy link, a plan with no redundancy does not count."""


def cost(link: Link, streams: int, frames: int, bitrate: int, depth: int) -> float:
    """IP bytes a second, while all the streams talk."""
    headers = (link.overhead + HEADER.size) * (1 if link.bundled else streams) + RUN_HEADER_BYTES * streams
    return headers / (frames * _FRAME_S) + streams * (1 + depth) * bitrate / 8


@functools.lru_cache(maxsize=4096)
def choose(link: Link, streams: int, bitrates: tuple[int, ...], profile: Profile | None, depth: int | None) -> Plan:
    """As the link fills, packets grow longer, then the bit rate falls, and last the redundancy.

    A `profile` or `depth` that the user has set stays, as does a bit rate that is given alone.
    """
    # Distance alone never calls for the longest packets. But a far link keeps them until its capacity is known.
    suited = sum(link.round_trip_ms >= other.round_trip_ms for other in PROFILES[1:-1])
    profiles = [profile] if profile else PROFILES[suited if link.capacity or not suited else -1 :]
    depths = range(link.depth, -1, -1) if depth is None else [depth]
    for repeats in depths:
        for bitrate in sorted(bitrates, reverse=True):
            for candidate in profiles:
                share = _SHARES[PROFILES[-1].frames if candidate is profiles[-1] else candidate.frames]
                if (
                    not link.capacity
                    or cost(link, streams, candidate.frames, bitrate, repeats) <= share * link.capacity
                ):
                    return Plan(candidate, bitrate, repeats, fits=repeats > 0 or depths[0] == 0)
    return Plan(profiles[-1], min(bitrates), depths[-1], fits=False)
