"""Link profiles, and the choice between them by measured round trips."""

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


PROFILES = (
    Profile("fast", 1, 7, 0),
    Profile("mobile", 2, 7, 60),
    Profile("slow", 4, 2, 150),
    Profile("thin", 10, 2, 400),
)
BY_NAME = {profile.name: profile for profile in PROFILES}

_REMEMBERED_PINGS = 30
_QUEUE_MS = 250
"""A round trip this much longer than the best one has waited in a queue."""
_CALM_MS = 40
"""On a link with room to spare, a ping seldom waits even this long behind a packet."""
_PATIENCE, _MAX_PATIENCE = 15, 240
"""Calm pings before a faster profile is tried. Each try doubles it."""


class ProfileChooser:
    """Starts thin, since a link that is flooded at the start takes seconds to drain."""

    def __init__(self) -> None:
        self.profile = PROFILES[-1]
        self._round_trips: deque[float] = deque(maxlen=_REMEMBERED_PINGS)
        self._forced = 0  # The fastest profile that queues have not ruled out.
        self._queue_ms = 0.0
        self._calm, self._patience = 0, _PATIENCE

    def observe(self, round_trip_ms: float, busy: bool) -> Profile:
        """Take one ping's round trip. `busy` says that speech crossed the link since the last one."""
        self._round_trips.append(round_trip_ms)
        best = min(self._round_trips)
        before, self._queue_ms = self._queue_ms, round_trip_ms - best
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
        suited = max(index for index, profile in enumerate(PROFILES) if best >= profile.round_trip_ms)
        self.profile = PROFILES[max(suited, self._forced)]
        return self.profile
