"""A call is two legs. Whatever their kinds, they exchange signals and coded speech, and nothing else."""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable

from contextcodec.gateway.signals import MAX_HOPS, NUMBER, Answer, Ceiling, Dial, HangUp, Key, Signal
from contextcodec.streaming.call.talkspurts import Speech
from contextcodec.streaming.protocol import MAX_NAME_LENGTH

NEVER_FULL = 1000
"""A packet size that no packet reaches."""
OUTAGE_S = 90
"""How long a call waits in silence for a trunk or a room that is out of contact."""


def new_dial(number: str, caller: str = "", name: str = "", hops: int = MAX_HOPS) -> Dial:
    """A caller id is only for show, so what is unfit in it is left out and the call goes on."""
    caller = caller if re.fullmatch(NUMBER, caller) else ""
    name = "".join(filter(str.isprintable, name))[:MAX_NAME_LENGTH]
    return Dial(secrets.token_hex(4), number, caller, name, min(hops, MAX_HOPS))


class Leg(ABC):
    call: "Call | None" = None

    @property
    def packet_frames(self) -> int:
        """How many frames this leg wants in a packet."""
        return 1

    @property
    def playing(self) -> bool:
        """Whether it holds speech or keys that would be lost if it were released."""
        return False

    @property
    def interrupted(self) -> bool:
        """Whether it is out of contact with its far end, so that its silence says nothing of the talker."""
        return False

    def full_at(self, number: int) -> int:
        """How many frames complete a packet for this leg, if the last has this number."""
        return self.packet_frames

    @abstractmethod
    def take(self, signal: Signal) -> None:
        """A signal from the other leg. The first that a called leg gets is `Dial`."""

    @abstractmethod
    def hear(self, seat: int, speech: Speech) -> None:
        """Speech from the other leg. Only a room uses seats other than 0."""

    @abstractmethod
    def release(self) -> None:
        """The call is over, whoever ended it. A leg that was refused is released too."""

    def tell(self, signal: Signal) -> None:
        if self.call:
            self.call.carry(self, signal)

    def say(self, seat: int, speech: Speech) -> None:
        if self.call and not self.call.ending:
            self.call.other(self).hear(seat, speech)


class Call:
    def __init__(
        self, caller: Leg, callee: Leg, on_leave: Callable[[Leg], None], on_end: Callable[["Call", HangUp], None]
    ) -> None:
        """`on_leave` is called for each leg as it goes. The first to hang up can still speak in it."""
        self.legs, self.answered, self._on_leave, self._on_end = (caller, callee), False, on_leave, on_end
        self.ending: HangUp | None = None
        """One leg has hung up and is gone. The other is still playing its last words."""
        caller.call = callee.call = self

    @property
    def playing(self) -> bool:
        return any(leg.playing for leg in self._present())

    def other(self, leg: Leg) -> Leg:
        return self.legs[leg is self.legs[0]]

    def carry(self, sender: Leg, signal: Signal) -> None:
        if isinstance(signal, HangUp):
            self._on_leave(sender)
            self.ending, sender.call = self.ending or signal, None
            sender.release()
            if not self.playing:
                self.end(signal)
        elif not self.ending:
            self.answered |= isinstance(signal, Answer) and sender is self.legs[1]
            self.other(sender).take(signal)

    def end(self, why: HangUp) -> None:
        """At once. If a leg has already hung up, its reason stands."""
        why = self.ending = self.ending or why
        legs = self._present()
        for leg in legs:
            self._on_leave(leg)
            leg.call = None
        self._on_end(self, why)
        for leg in legs:
            leg.take(why)
            leg.release()

    def _present(self) -> list[Leg]:
        return [leg for leg in self.legs if leg.call]


class Echo(Leg):
    """Answers, and gives back speech and keys."""

    def take(self, signal: Signal) -> None:
        if isinstance(signal, Dial):
            self.tell(Answer())
        elif isinstance(signal, Key | Ceiling):
            self.tell(signal)

    def hear(self, seat: int, speech: Speech) -> None:
        self.say(seat, speech)

    def release(self) -> None:
        """It holds nothing."""
