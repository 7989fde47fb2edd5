"""A trunk's packet length and bit rate, and whether its link has room for another call."""

import math
from collections.abc import Sequence

from contextcodec.streaming.call.profiles import BY_NAME, Profile
from contextcodec.streaming.datagrams.plan import Link, Plan, choose

SHORTEST = BY_NAME["mobile"]
"""Shorter packets would save 40 ms, and double the work of carrying each call."""
_STEADY_S = 10
"""A richer plan must fit for this long, since each change of packet length disturbs the far jitter buffers."""
_FOR_CALLS = 0.85
"""Calls are admitted to this share of a link. The rest is for signals, and for the error in its measure."""


class Planner:
    def __init__(self, frames: int | None, bitrates: Sequence[int]) -> None:
        """`frames` is the packet length that the user has set, if any. The bit rates are those that may be sent."""
        self._fixed = Profile("set", frames, 0, 0, 0) if frames else None
        self._bitrates = tuple(bitrates)
        self.profile, self.bitrate = self._fixed or SHORTEST, max(bitrates)
        self._richer_since, self._measured = math.inf, False

    def update(self, link: Link, streams: int, now: float) -> None:
        """With no streams, it is ready for the first."""
        plan = self._choose(link, max(streams, 1))
        profile = self._fixed or max(plan.profile, SHORTEST, key=lambda profile: profile.frames)
        richer = (plan.bitrate, -profile.frames) > (self.bitrate, -self.profile.frames)
        self._richer_since = min(self._richer_since, now) if richer else math.inf
        if not (richer and streams and self._measured) or now - self._richer_since >= _STEADY_S:
            self.profile, self.bitrate, self._measured = profile, plan.bitrate, bool(link.capacity)

    def fits(self, link: Link, streams: int) -> bool:
        """With all of them talking at once. A first call has no other to harm, and may take the whole link."""
        share = _FOR_CALLS if streams > 1 else 1
        return self._choose(link._replace(capacity=math.ceil(share * link.capacity)), streams).fits

    def _choose(self, link: Link, streams: int) -> Plan:
        # Calls share their headers, so only a trunk's capacity calls for long packets. Distance stands in for it.
        distance_ms = SHORTEST.round_trip_ms if link.capacity else link.round_trip_ms
        return choose(link._replace(round_trip_ms=distance_ms), streams, self._bitrates, self._fixed, None)
