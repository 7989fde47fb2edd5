"""A host's keys in the terminal call."""

from collections.abc import Callable

from contextcodec.client.call import Call
from contextcodec.streaming.protocol import Action, Caller, Order

_HELP = "s mutes a caller or lets them unmute, x removes one, l locks or opens the room, and n replaces its link."
_VERBS = {"s": "Mute or unmute", "x": "Remove"}


def describe_caller(caller: Caller) -> str:
    """What a caller cannot choose comes before the name, which may say anything."""
    muted = " (muted by the host)" if caller.silenced else " (muted)" * caller.muted
    return f"{'host:' if caller.host else f'{caller.seat + 1}:'}{caller.name}{muted}"


class HostKeys:
    def __init__(self, call: Call, say: Callable[[str], None]) -> None:
        self._call, self._say = call, say
        self._asked = ""
        self._choices: dict[str, Caller] = {}
        """As they were listed, so that a key cannot hit whoever has taken the seat since."""

    def press(self, key: str) -> bool:
        """Whether the key was for the host."""
        asked, self._asked = self._asked, ""
        standing, order = self._call.standing, self._call.connection.order
        if asked:
            self._answer(asked, key)
        elif key not in ("h", "s", "x", "l", "n"):
            return False
        elif not standing or not standing.host:
            self._say("Only a host can do that: someone who joined with the server's token.")
        elif key == "h":
            self._say(_HELP)
        elif key == "l":
            order(Order(Action.UNLOCK if standing.locked else Action.LOCK))
        elif key == "n":
            self._asked = key
            self._say("Replace the link, so that the old one stops working? Press y.")
        else:
            guests = sorted((seat, caller) for seat, caller in self._call.mixer.callers.items() if not caller.host)
            self._choices, self._asked = {str(seat + 1): caller for seat, caller in guests}, key if guests else ""
            listed = ", ".join(map(describe_caller, self._choices.values()))
            self._say(f"{_VERBS[key]} whom? Press their number. {listed}" if guests else "There is no guest.")
        return True

    def _answer(self, asked: str, key: str) -> None:
        order, caller = self._call.connection.order, self._choices.get(key)
        if asked == "n" and key == "y":
            order(Order(Action.RELINK))
        elif asked == "s" and caller:
            order(Order(Action.UNMUTE if caller.silenced else Action.MUTE, caller.session))
        elif asked == "x" and caller:
            order(Order(Action.REMOVE, caller.session))
            self._say("To keep them out, lock the room with l or replace its link with n.")
        else:
            self._say("Nothing was changed.")
