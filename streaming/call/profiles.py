"""Link profiles, and the choice between them by measured round trips."""

import math
from collections import deque
from typing import NamedTuple


class Profile(NamedTuple):
    name: str
    frames: int
    """Frames a packet, in both directions."""
    talkers: int
    """The most that the room sends at once."""
    round_trip_ms: int
    """A link whose best round trip is this long gets this profile, or a thinner one.

    A narrow link has a long round trip even over no distance: at 9.6 kbit/s a ping and its answer take 160 ms to send.
    """
    least_bitrate: int
    """A narrower link gets a thinner profile. It is half as much again as one talker takes each way, over TLS."""


PROFILES = (
    Profile("fast", 1, 7, 0, 42_000),
    Profile("mobile", 2, 7, 60, 22_000),
    Profile("slow", 4, 2, 150, 13_000),
    Profile("thin", 10, 2, 400, 0),
)
BY_NAME = {profile.name: profile for profile in PROFILES}

_REMEMBERED_PINGS = 30
_QUEUE_MS = 250
"""A round trip this much longer than the best one has waited in a queue."""
_CALM_MS = 40
"""On a link with room to spare, a ping seldom waits even this long behind a packet."""
_PATIENCE, _MAX_PATIENCE = 15, 240
"""Calm pings before a faster profile is tried. Each try doubles it."""
_PADDING_BYTES, _PADDED_EVERY = 300, 15
"""Padding adds 250 ms to a ping at 9.6 kbit/s, and nothing on a wide link, however distant."""


class ProfileChooser:
    """Starts thin, since a link that is flooded at the start takes seconds to drain."""

    def __init__(self) -> None:
        self.profile = PROFILES[-1]
        self.round_trip_ms = 0.0
        """Of the last ping without padding."""
        self.padding = 0
        """The bytes to add to the next ping."""
        self.hurried = False
        """Whether the next ping should leave at once."""
        self._round_trips: deque[float] = deque(maxlen=_REMEMBERED_PINGS)
        self._padded_trips: deque[float] = deque(maxlen=2)
        self._until_padded = 0
        self._forced = 0  # The fastest profile that queues have not ruled out.
        self._queue_ms = 0.0
        self._calm, self._patience = 0, _PATIENCE

    def observe(self, round_trip_ms: float, busy: bool) -> Profile:
        """Take one ping's round trip. `busy` says that speech crossed the link since the last one."""
        self.hurried = bool(self.padding) and not self._padded_trips  # The first ping may have met a queue.
        if self.padding:
            self._padded_trips.append(round_trip_ms)
            self._until_padded = _PADDED_EVERY if len(self._padded_trips) > 1 else 1
        else:
            self._round_trips.append(round_trip_ms)
            self.round_trip_ms, self._until_padded = round_trip_ms, self._until_padded - 1
            self._follow_queue(round_trip_ms - min(self._round_trips), busy)
        best = min(self._round_trips)
        suited = max(index for index, profile in enumerate(PROFILES) if best >= profile.round_trip_ms)
        # The shortest round trips prove a wide link, and the longest get the thinnest profile anyway.
        in_doubt = 0 < suited < len(PROFILES) - 1
        self.padding = _PADDING_BYTES if in_doubt and self._until_padded <= 0 else 0
        self.hurried |= in_doubt and not self._padded_trips
        if in_doubt:
            bitrate = 8000 * _PADDING_BYTES / max(min(self._padded_trips, default=math.inf) - best, 1)
            suited = max(suited, sum(bitrate < profile.least_bitrate for profile in PROFILES))
        self.profile = PROFILES[max(suited, self._forced)]
        return self.profile

    def _follow_queue(self, queue_ms: float, busy: bool) -> None:
        before, self._queue_ms = self._queue_ms, queue_ms
        if self._queue_ms > _QUEUE_MS:
            self._calm = 0
            # A stall delays one ping, and a queue that is draining needs no help.
            if before > _QUEUE_MS and self._queue_ms > 0.8 * before:
                self._forced = min(PROFILES.index(self.profile) + 1, len(PROFILES) - 1)
        elif self._queue_ms > _CALM_MS:
            self._calm = max(self._calm - 3, 0)
        elif busy and self._forced:
            self._calm += 1
            if self._calm >= self._patience:
                self._forced -= 1
                self._calm, self._patience = 0, min(2 * self._patience, _MAX_PATIENCE)
