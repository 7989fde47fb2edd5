"""A host's orders, and what they mean for each caller in the room."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from contextcodec.server.admission.passes import Pass, Passes
from contextcodec.server.rooms.room import Room
from contextcodec.server.rooms.rules import Ledger, Rules, mark
from contextcodec.server.rooms.stay import Stay
from contextcodec.streaming.call.invite import ECHO
from contextcodec.streaming.limits import SEATS
from contextcodec.streaming.protocol import Action, Close, Join, Order, SessionError, Standing


class Hosting:
    def __init__(
        self,
        ledger: Ledger,
        passes: Passes,
        stays_in: Callable[[Room], Iterable[Stay]],
        expel: Callable[[Stay, SessionError], None],
    ) -> None:
        self._ledger, self._passes, self._stays_in, self._expel = ledger, passes, stays_in, expel

    def admit(self, join: Join, held: Pass, room: Room | None) -> Rules:
        """Raises unless the rules let this caller in. Any newer ones that they bring hold at once for those inside."""
        if join.room == ECHO:
            if join.invite and held.key and held.generation < self._ledger.find(join.invite).generation:
                raise SessionError(Close.EXPIRED, "the host has replaced this link; ask for the new one")
            return Rules()
        rules = self._ledger.find(join.room, join.rules)
        if held.generation > rules.generation:  # The invite itself shows that it has replaced others.
            self._ledger.keep(join.room, rules := replace(rules, generation=held.generation))
        if room and rules != room.rules:
            self._enforce(room, rules)
        if refusal := rules.refusal(join.caller, held):
            raise _known_to(join.datagrams is not None, refusal)
        if room and held.host and len(room.participants) == SEATS and not room.holder(join.caller):
            for stay in [stay for stay in self._stays_in(room) if not stay.held.host][-1:]:
                self._expel(stay, SessionError(Close.ROOM_FULL, "the room is full, and its host has come"))
        return rules

    def obey(self, host: Stay, order: Order) -> None:
        """An order for a caller who has just left does nothing."""
        if not host.held.host:
            raise SessionError(Close.BAD_MESSAGE, "only a host gives orders")
        if host.name.startswith(ECHO):
            return
        rules, stays = host.room.rules, list(self._stays_in(host.room))
        present = tuple(mark(stay.participant.key) for stay in stays)
        named = [stay for stay in stays if stay.participant.caller.session == order.session]
        marks = tuple(mark(stay.participant.key) for stay in named if not stay.held.host)
        others = tuple(each for each in rules.silenced if each not in marks)
        changes: dict[Action, dict[str, object]] = {
            Action.LOCK: {"locked": True, "members": present},
            Action.UNLOCK: {"locked": False},
            Action.RELINK: {"generation": rules.generation + 1, "members": present},
            Action.MUTE: {"silenced": others + marks},
            Action.UNMUTE: {"silenced": others},
            Action.REMOVE: {"removed": rules.removed + marks, "members": tuple({*rules.members} - {*marks})},
        }
        self._ledger.keep(host.name, rules := rules.changed(**changes[order.action]))
        self._enforce(host.room, rules)

    def inform(self, stay: Stay, *, always: bool = False) -> None:
        """Renew a caller's key and ticket if they are due, and tell the caller of any change."""
        participant, rules, before = stay.participant, stay.room.rules, stay.held
        room = stay.name.partition(" ")[0]
        held = stay.held = self._passes.renew(before, room, participant.key, rules.generation)
        if always:  # On joining, and with new rules. A ping changes neither.
            stay.room.silence(participant, not held.host and mark(participant.key) in rules.silenced)
        if stay.modern and (always or held != before):
            state = held.host, rules.locked, bool(participant.caller.silenced), participant.caller.name
            sealed = self._ledger.seal(room, rules) if rules.serial else None
            key_s = max(held.key_ends - int(time.time()), 0)
            participant.outbox.notify("standing", Standing(*state, held.ticket, held.key, key_s, sealed))

    def _enforce(self, room: Room, rules: Rules) -> None:
        room.rules = rules
        for stay in list(self._stays_in(room)):
            if refusal := rules.refusal(stay.participant.key, stay.held):
                self._expel(stay, _known_to(stay.modern, refusal))
            else:
                self.inform(stay, always=True)


def _known_to(modern: bool, refusal: SessionError) -> SessionError:
    """The client of 0.1.0 would try again for ever after a code that it does not know."""
    return refusal if modern or refusal.code is Close.EXPIRED else SessionError(Close.UNAUTHORISED, str(refusal))
