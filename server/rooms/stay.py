"""A participant's time in a room. With a leg, it can span several connections."""

import asyncio
from dataclasses import dataclass, field

from contextcodec.server.admission.passes import Pass
from contextcodec.server.rooms.leg import Leg
from contextcodec.server.rooms.room import Participant, Room


@dataclass
class Stay:
    name: str = field(repr=False)
    """The room's id. For an echo room, the caller's follows it."""
    room: Room
    participant: Participant
    held: Pass
    modern: bool
    """Whether its client passes over messages that it does not know. That of 0.1.0 ends the call."""
    leg: Leg | None = None
    timer: asyncio.TimerHandle | None = None
