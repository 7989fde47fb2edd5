"""What two ends of a SIP call know of each other: RFC 3261, section 12."""

import secrets
from contextlib import suppress
from dataclasses import dataclass, field, replace

from contextcodec.gateway.addresses import Address
from contextcodec.gateway.signals import MAX_HOPS
from contextcodec.gateway.sip.message import Headers, MalformedError, Message


def new_tag() -> str:
    return secrets.token_hex(8)


@dataclass
class Dialog:
    own_address: Address
    call_id: str
    local: str
    remote: str
    """The From and To headers of our requests."""
    target: str
    routes: list[str] = field(default_factory=list)
    cseq: int = 0

    @classmethod
    def answering(cls, own_address: Address, invite: Message, tag: str) -> "Dialog":
        local, remote = f"{invite.get('to')};tag={tag}", invite.get("from")
        dialog = cls(own_address, invite.get("call-id"), local, remote, invite.party("from").uri)
        dialog.routes = invite.items("record-route")
        dialog.retarget(invite)
        return dialog

    def confirmed_by(self, response: Message) -> "Dialog":
        dialog = replace(self, remote=response.get("to"), routes=response.items("record-route")[::-1])
        dialog.retarget(response)
        return dialog

    def retarget(self, message: Message) -> None:
        with suppress(MalformedError):
            self.target = message.party("contact").uri

    def request(
        self, method: str, extra: Headers, body: bytes = b"", *, cseq: int | None = None, hops: int = MAX_HOPS
    ) -> Message:
        """The next request, unless it is an ACK, which has the `cseq` of its INVITE."""
        self.cseq += cseq is None
        headers = [
            ("Via", f"SIP/2.0/UDP {self.own_address};branch=z9hG4bK{new_tag()};rport"),
            ("Max-Forwards", str(hops)),
            *(("Route", route) for route in self.routes),
            ("From", self.local),
            ("To", self.remote),
            ("Call-ID", self.call_id),
        ]
        return Message(method, cseq or self.cseq, headers + extra, self.target, body=body)
