"""Makes SIP reliable over UDP: RFC 3261, section 17. What is unanswered is sent again, and a repeat is absorbed."""

import math
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

from contextcodec.gateway.addresses import Address
from contextcodec.gateway.sip.message import Message, response_to

T1, T2 = 0.5, 4.0
TIMEOUT_S = 64 * T1
_MAX_REMEMBERED, _MAX_REPEATS = 20_000, 2000
"""Past the first, the oldest transaction is forgotten. Past the second, a refusal is sent only when it is asked for."""

Send: TypeAlias = Callable[[bytes, Address], None]
_Key: TypeAlias = tuple[str, int, str, str]


def key_of(message: Message, method: str = "") -> _Key:
    return message.get("call-id"), message.cseq, message.branch, method or message.method


def _ack_key(message: Message) -> _Key:
    """The ACK of a 2xx has a branch of its own."""
    return message.get("call-id"), message.cseq, message.party("from").tag, "ACK"


def sibling(invite: Message, method: str, to: str) -> Message:
    """The CANCEL of an INVITE, or the ACK of its refusal."""
    kept = [
        (name, value) for name, value in invite.headers if name in ("Via", "Max-Forwards", "Route", "From", "Call-ID")
    ]
    return replace(invite, method=method, headers=[*kept, ("To", to)], body=b"")


@dataclass
class _Repeat:
    data: bytes
    address: Address
    due: float
    deadline: float
    longest_wait: float
    on_timeout: Callable[[], None]
    wait: float = T1


@dataclass
class _Asked:
    request: Message
    address: Address
    on_response: Callable[[Message], None]
    settled: bool = False


class Transactions:
    def __init__(self, send: Send) -> None:
        self.send, self.now = send, 0.0
        self._repeats: dict[_Key, _Repeat] = {}
        self._asked: dict[_Key, _Asked] = {}
        self._answers: dict[_Key, tuple[bytes, Address]] = {}
        self._expiries: OrderedDict[_Key, float] = OrderedDict()

    @property
    def waiting(self) -> bool:
        """Whether any message is yet to be answered or acknowledged."""
        return bool(self._repeats)

    def tick(self, now: float) -> None:
        self.now = now
        for key, repeat in list(self._repeats.items()):
            if now >= repeat.deadline:
                del self._repeats[key]
                repeat.on_timeout()
            elif now >= repeat.due:
                self.send(repeat.data, repeat.address)
                repeat.wait = min(2 * repeat.wait, repeat.longest_wait)
                repeat.due = now + repeat.wait
        while self._expiries and next(iter(self._expiries.values())) <= now:
            self._forget_oldest()

    def request(
        self, request: Message, address: Address, on_response: Callable[[Message], None] = lambda _response: None
    ) -> None:
        """`on_response` gets a 408 if the peer is silent. It gets every 2xx to an INVITE, since each needs an ACK."""
        key = key_of(request)

        def give_up() -> None:
            self._asked.pop(key, None)
            on_response(response_to(request, 408, "none", []))

        self._asked[key] = _Asked(request, address, on_response)
        self._repeat(key, bytes(request), address, math.inf if request.method == "INVITE" else T2, give_up)

    def abandon(self, invite: Message) -> None:
        """Stop waiting for this INVITE's final response, after a while."""
        self._remember(key_of(invite))

    def on_response(self, response: Message) -> None:
        key = key_of(response)
        if not (asked := self._asked.get(key)):
            return
        invite, final = response.method == "INVITE", response.status >= 200
        # A first INVITE may ring for minutes. One within a dialog is still given up on in time.
        if final or (invite and not asked.request.party("to").tag):
            self._repeats.pop(key, None)
        elif key in self._repeats and invite:
            self._repeats[key].due = math.inf
        if invite and response.status >= 300:
            self.send(bytes(sibling(asked.request, "ACK", response.get("to"))), asked.address)
        if not asked.settled or (invite and response.status // 100 == 2):
            if final and not asked.settled:
                asked.settled = True
                self._remember(key)
            asked.on_response(response)

    def absorb(self, request: Message) -> bool:
        """Whether this request was seen before. If so, it gets its last answer again."""
        if request.method == "ACK":
            self._repeats.pop(_ack_key(request), None)
        elif answer := self._answers.get(key_of(request)):
            self.send(*answer)
            return True
        return False

    def has_answered(self, cancel: Message) -> bool:
        return key_of(cancel, "INVITE") in self._answers

    def respond(self, response: Message, address: Address) -> None:
        key, data = key_of(response), bytes(response)
        self._answers[key] = data, address
        self._remember(key)
        repeated = response.status == 200 or (response.status > 200 and len(self._repeats) < _MAX_REPEATS)
        if response.method == "INVITE" and repeated:
            self._repeat(_ack_key(response), data, address, T2, on_timeout=lambda: None)
        else:
            self.send(data, address)

    def _repeat(
        self, key: _Key, data: bytes, address: Address, longest_wait: float, on_timeout: Callable[[], None]
    ) -> None:
        self._repeats[key] = _Repeat(data, address, self.now + T1, self.now + TIMEOUT_S, longest_wait, on_timeout)
        self.send(data, address)

    def _remember(self, key: _Key) -> None:
        self._expiries[key] = self.now + TIMEOUT_S
        self._expiries.move_to_end(key)
        if len(self._expiries) > _MAX_REMEMBERED:
            self._forget_oldest()

    def _forget_oldest(self) -> None:
        key, _ = self._expiries.popitem(last=False)
        self._answers.pop(key, None)
        self._asked.pop(key, None)
