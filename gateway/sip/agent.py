"""Sorts SIP datagrams: to a transaction, to a call, or to a new call."""

import logging
import re
from collections.abc import Callable, Mapping

from contextcodec.gateway import signals
from contextcodec.gateway.addresses import Address
from contextcodec.gateway.config import SipPeer
from contextcodec.gateway.legs import Leg, new_dial
from contextcodec.gateway.signals import MAX_HOPS, NUMBER, Dial, RefusedError
from contextcodec.gateway.sip.calls import ALLOW, Endpoint, Incoming, Outgoing, reason
from contextcodec.gateway.sip.dialog import new_tag
from contextcodec.gateway.sip.message import Headers, MalformedError, Message, parse, response_to, user_of
from contextcodec.gateway.sip.stream import Port
from contextcodec.gateway.sip.transactions import Send, Transactions

logger = logging.getLogger("contextcodec.gateway")

_METHODS = ALLOW[1].split(", ")
_ACCEPT = ("Accept", "application/sdp")


class Agent:
    """Whatever a message names, its answer goes to where it came from, and our requests go to the peer."""

    def __init__(
        self,
        address: Address,
        peers: Mapping[str, SipPeer],
        send: Send,
        open_port: Callable[[], Port],
        place: Callable[[str, Leg, Dial], None],
    ) -> None:
        self.transactions = Transactions(send)
        self.endpoint = Endpoint(address, self.transactions, {})
        self._peers, self._open_port, self._place = peers, open_port, place
        self._names = {peer.address: name for name, peer in peers.items()}

    def originate(self, name: str) -> Leg:
        return Outgoing(self.endpoint, self._peers[name], self._open_port())

    def tick(self, now: float) -> None:
        self.transactions.tick(now)
        for line in list(self.endpoint.dialogs.values()):
            line.tick(now)

    def receive(self, data: bytes, source: Address, now: float) -> None:
        self.transactions.now = now
        name = self._names.get(source) or self._names.get(Address(source.host, 0))
        try:
            message = parse(data)
        except MalformedError as error:
            if name and data.strip():  # Blank lines keep a NAT open.
                logger.warning("ignored a message from %s: %s", name, error)
            return
        if message.status:
            if name:
                self.transactions.on_response(message)
            return
        _note_source(message, source)
        if name and not self.transactions.absorb(message):
            self._on_request(message, name, source)
        elif not name and message.method != "ACK":
            logger.warning("refused SIP from %s, which is no peer's address", source)
            self.transactions.send(bytes(response_to(message, 403, new_tag(), [])), source)

    def _on_request(self, request: Message, name: str, source: Address) -> None:
        def respond(status: int, extra: Headers) -> None:
            if request.method != "ACK":
                self.transactions.respond(response_to(request, status, new_tag(), extra), source)

        tag, required = request.party("to").tag, request.items("require")
        line = self.endpoint.dialogs.get((request.get("call-id"), tag))
        kind = request.get("content-type").partition(";")[0].strip().lower()
        if request.method not in _METHODS:
            respond(405, [ALLOW])
        elif request.method == "CANCEL":
            calls = [line for line in self.endpoint.dialogs.values() if isinstance(line, Incoming)]
            if not any(call.address.host == source.host and call.cancel(request) for call in calls):
                respond(200 if self.transactions.has_answered(request) else 481, [])
        elif required and request.method != "ACK":
            respond(420, [("Unsupported", ", ".join(required))])
        elif request.method == "INVITE" and request.body and kind != _ACCEPT[1]:
            respond(415, [_ACCEPT])
        elif line and line.remote_tag == request.party("from").tag and line.address.host == source.host:
            line.on_request(request)
        elif tag or request.method in ("BYE", "ACK"):
            respond(481, [])
        elif request.method == "OPTIONS":
            respond(200, [ALLOW, _ACCEPT])
        else:
            try:
                self._on_invite(request, name, source)
            except RefusedError as error:
                logger.warning("refused a call from %s: %s", name, error)
                respond(error.why.status, reason(error.why))

    def _on_invite(self, invite: Message, name: str, source: Address) -> None:
        number, caller, hops = user_of(invite.uri), invite.party("from"), invite.get("max-forwards")
        if not re.fullmatch(NUMBER, number):
            raise RefusedError(signals.NO_ROUTE)
        line = Incoming(self.endpoint, self._peers[name], source, self._open_port(), invite)
        line.negotiate()
        left = int(hops) if re.fullmatch("[0-9]{1,3}", hops) else MAX_HOPS
        self._place(name, line, new_dial(number, user_of(caller.uri), caller.name, left))


def _note_source(request: Message, source: Address) -> None:
    """Write where the request came from into its top Via: RFC 3581, section 4."""
    top, *others = request.items("via")
    top = re.sub(r";\s*rport\s*(?=;|$)", f";rport={source.port}", top, count=1, flags=re.IGNORECASE)
    vias = [("Via", via) for via in (f"{top};received={source.host}", *others)]
    request.headers = vias + [header for header in request.headers if header[0].lower() != "via"]
