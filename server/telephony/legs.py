"""A call is two legs. Whatever their kinds, they exchange signals and coded speech, and nothing else."""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable

from contextcodec.server.telephony.signals import MAX_HOPS, NUMBER, Answer, Dial, HangUp, Key, Signal
from contextcodec.streaming.protocol import MAX_NAME_LENGTH
from contextcodec.streaming.talkspurts import Speech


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
        if self.call:
            self.call.other(self).hear(seat, speech)


class Call:
    def __init__(self, caller: Leg, callee: Leg, on_end: Callable[["Call", HangUp], None]) -> None:
        self.legs, self.answered, self._on_end = (caller, callee), False, on_end
        caller.call = callee.call = self

    def other(self, leg: Leg) -> Leg:
        return self.legs[leg is self.legs[0]]

    def carry(self, sender: Leg, signal: Signal) -> None:
        if isinstance(signal, HangUp):
            self.end(signal, sender)
        else:
            self.answered |= isinstance(signal, Answer) and sender is self.legs[1]
            self.other(sender).take(signal)

    def end(self, why: HangUp, sender: Leg | None = None) -> None:
        self._on_end(self, why)
        for leg in self.legs:
            leg.call = None
        for leg in self.legs:
            if leg is not sender:
                leg.take(why)
            leg.release()


class Echo(Leg):
    """Answers, and gives back speech and keys."""

    def take(self, signal: Signal) -> None:
        if isinstance(signal, Dial):
            self.tell(Answer())
        elif isinstance(signal, Key):
            self.tell(signal)

    def hear(self, seat: int, speech: Speech) -> None:
        self.say(seat, speech)

    def release(self) -> None:
        """It holds nothing."""
