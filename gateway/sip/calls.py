"""The SIP leg of a call, which we answer or make."""

import random
import re
from abc import abstractmethod
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from contextcodec.gateway import signals
from contextcodec.gateway.addresses import Address
from contextcodec.gateway.config import SipPeer
from contextcodec.gateway.media.codecs import Pcm
from contextcodec.gateway.media.dtmf import Stroke
from contextcodec.gateway.media.lines import PACKET_SAMPLES, Line
from contextcodec.gateway.signals import Answer, Dial, HangUp, Hold, RefusedError, Ringing, Signal
from contextcodec.gateway.sip.dialog import Dialog, new_tag
from contextcodec.gateway.sip.message import PHRASES, Headers, Message, format_party, response_to, uri_of
from contextcodec.gateway.sip.stream import Port, Stream
from contextcodec.gateway.sip.transactions import TIMEOUT_S, Transactions, key_of, sibling
from contextcodec.streaming.arrays import Audio
from contextcodec.streaming.call.talkspurts import Speech

ALLOW = ("Allow", "INVITE, ACK, BYE, CANCEL, OPTIONS")
SILENT_S = 60
"""With no RTP for this long a call ends. But a peer may be on hold, or be recording a message: if so, it is asked
whether it still knows the call."""
_SILENCE: Pcm = np.zeros(PACKET_SAMPLES, np.int16)
_OWN_STATUSES = (405, 415, 420, 481, 491)
"""They speak of one hop's messages, so they would mislead the caller's."""

DialogId: TypeAlias = tuple[str, str]


@dataclass
class Endpoint:
    """What all SIP legs share."""

    address: Address
    transactions: Transactions
    dialogs: dict[DialogId, "SipLine"]
    """By Call-ID and our tag."""

    @property
    def contact(self) -> Headers:
        return [("Contact", f"<{uri_of('gateway', self.address)}>"), ALLOW]


def reason(why: HangUp) -> Headers:
    """RFC 3326. Asterisk and FreeSWITCH take their hang-up cause from it."""
    return [("Reason", f'Q.850;cause={why.cause};text="{why.text}"')] if why.cause else []


def _cause(message: Message, default: int) -> int:
    match = re.search(r"Q\.850 *; *cause *= *([0-9]{1,3})", " ".join(message.items("reason")), re.IGNORECASE)
    return int(match[1]) if match and int(match[1]) < 128 else default


def _ended_by(request: Message, usual: HangUp) -> HangUp:
    return HangUp(usual.status, _cause(request, usual.cause), usual.text)


class SipLine(Line):
    """What both directions have in common: the audio, and all that follows the answer."""

    _dialog: Dialog
    _glare_wait_s: tuple[float, float]
    """RFC 3261, section 14.1."""

    def __init__(self, endpoint: Endpoint, peer: SipPeer, address: Address, port: Port, call_id: str) -> None:
        super().__init__()
        self.address, self.remote_tag, self._tag = address, "", new_tag()
        self._endpoint, self._transactions, self._id = endpoint, endpoint.transactions, (call_id, self._tag)
        self._stream = Stream(port, address.host, peer.codecs, self.dtmf_reader)
        self._stroke: Stroke | None = None
        self._why: HangUp | None = None  # Why the call is over, if the peer has yet to be told.
        self._unacknowledged: Message | None = None  # The INVITE whose 200 awaits its ACK.
        self._remote_cseq = -1
        self._heard_at = self._next_offer_at = self._ack_due = 0.0
        self._answered = self._audible = self._over = self._offering = False
        self._spoken_to = False  # Since `_heard_at`.
        self._held = False  # By the peer.
        self._holding = self._hold_offered = False  # For the other leg.
        endpoint.dialogs[self._id] = self

    @property
    def rate(self) -> int:
        return self._stream.sender.codec.rate

    def unread_frames(self) -> int:
        self._stream.poll()
        return self._stream.receiver.buffer.unread_frames

    def read(self) -> Pcm:
        if self._stream.poll() or not self._answered:
            self._heard_at, self._spoken_to = self._transactions.now, False
        pcm = self._stream.receiver.buffer.read(quiet=not self.sender.talking)
        # Music on hold would cross the link as noise. The far PBX plays its own.
        return _SILENCE if self._held else pcm

    def hear(self, seat: int, speech: Speech) -> None:
        self._spoken_to = True
        super().hear(seat, speech)

    def tone(self) -> Audio | None:
        if self._stream.dtmf_type is None:
            return super().tone()
        self._stroke = self.dtmf_writer.tick()
        return None

    def write(self, pcm: Pcm) -> None:
        if self._audible:
            self._stream.send(pcm, self._stroke)

    def take(self, signal: Signal) -> None:
        if isinstance(signal, Hold):
            self._holding = signal.on
        elif isinstance(signal, HangUp):
            self._why = signal
            if not self._answered:
                self._end_unanswered(signal)
            elif not self._unacknowledged:
                self._settle()
        else:
            super().take(signal)

    def release(self) -> None:
        self._over = True
        self._stream.port.close()
        if not (self._why and self._unacknowledged):
            self._forget()

    def tick(self, now: float) -> None:
        if self._unacknowledged and now >= self._ack_due:
            self._settle()
            self._fail(signals.PEER_SILENT)
        if self._over or not self._answered:
            return
        idle = not (self._offering or self._unacknowledged)
        if self._holding != self._hold_offered and idle and now >= self._next_offer_at:
            self._offer_hold()
        if now > self._heard_at + 1 and self.call and self.call.other(self).interrupted:
            self._spoken_to = True  # For all that can be known.
        if now - self._heard_at > SILENT_S:
            listening, self._heard_at, self._spoken_to = self._spoken_to, now, False
            if listening or self._held or self._holding or not (self._stream.remote and self._stream.remote.sends):
                self._transactions.request(self._dialog.request("OPTIONS", []), self.address, self._check_alive)
            else:
                self._fail(signals.NO_MEDIA)

    def on_request(self, request: Message) -> None:
        if request.method == "ACK":
            self._on_ack(request)
        elif request.cseq <= self._remote_cseq:
            self._respond(request, 500, [])
        else:
            self._remote_cseq = request.cseq
            if request.method == "INVITE":
                self._on_reinvite(request)
            else:
                self._respond(request, 200, [ALLOW])
                if request.method == "BYE":
                    self._on_bye(request)

    @abstractmethod
    def _end_unanswered(self, why: HangUp) -> None: ...

    def _forget(self) -> None:
        self._endpoint.dialogs.pop(self._id, None)

    def _fail(self, why: HangUp) -> None:
        if self.call:
            self.call.end(why)

    def _respond(self, request: Message, status: int, extra: Headers, body: bytes = b"") -> None:
        self._transactions.respond(response_to(request, status, self._tag, extra, body), self.address)

    def _bye(self, dialog: Dialog, why: HangUp) -> None:
        self._transactions.request(dialog.request("BYE", reason(why)), self.address)

    def _on_bye(self, request: Message) -> None:
        self._why = None
        self._forget()
        self.tell(_ended_by(request, signals.NORMAL))

    def _accept(self, invite: Message, body: bytes) -> None:
        headers = [*self._endpoint.contact, *(("Record-Route", route) for route in invite.items("record-route"))]
        self._unacknowledged, self._ack_due = invite, self._transactions.now + TIMEOUT_S
        self._respond(invite, 200, headers, body)

    def _settle(self) -> None:
        """A BYE may not overtake the ACK: RFC 3261, section 15."""
        self._unacknowledged = None
        if self._why:
            self._bye(self._dialog, self._why)
            self._forget()

    def _on_ack(self, ack: Message) -> None:
        invite = self._unacknowledged
        if invite and ack.cseq == invite.cseq:
            self._settle()
            if not invite.body:
                self._on_answer_to_offer(ack.body, self._hold_offered)

    def _on_answer_to_offer(self, body: bytes, holding: bool) -> None:
        try:
            self._stream.agree(body)
        except RefusedError as error:
            self._fail(error.why)
        else:
            if not holding:  # A peer that is put on hold may well answer that it will not listen.
                self._note_hold()

    def _note_hold(self) -> None:
        held = bool(self._stream.remote and not self._stream.remote.receives)
        self._heard_at = self._transactions.now
        if held != self._held:
            self._held = held
            self.tell(Hold(held))

    def _on_reinvite(self, invite: Message) -> None:
        if self._over:
            self._respond(invite, 481, [])
        elif self._offering:
            self._respond(invite, 491, [])
        elif not self._answered or (self._unacknowledged and not self._unacknowledged.body):
            self._respond(invite, 500, [("Retry-After", str(random.randint(1, 3)))])
        else:
            try:
                body = self._describe(invite)
            except RefusedError as error:
                self._respond(invite, error.why.status, [])
                return
            self._dialog.retarget(invite)
            self._accept(invite, body)
            if invite.body:
                self._note_hold()

    def _describe(self, invite: Message) -> bytes:
        """The answer to an INVITE's offer. If it has none, we offer, and its ACK answers."""
        if not invite.body:
            return self._stream.writer.offer(self._hold_offered)
        return self._stream.writer.answer(self._stream.agree(invite.body), self._hold_offered)

    def _offer_hold(self) -> None:
        holding = self._holding
        invite = self._dialog.request("INVITE", self._endpoint.contact, self._stream.writer.offer(holding))
        settled = False

        def on_response(response: Message) -> None:
            nonlocal settled
            if response.status // 100 == 2:
                self._dialog.retarget(response)
                self._acknowledge(self._dialog, response)
            if response.status < 200 or settled:
                return
            settled, self._offering = True, False
            if response.status == 491:
                self._next_offer_at = self._transactions.now + random.uniform(*self._glare_wait_s)
                return
            self._hold_offered = holding  # If the peer will not be held, it just hears silence.
            if response.status < 300:
                self._on_answer_to_offer(response.body, holding)
            self._check_alive(response)

        self._offering = True
        self._transactions.request(invite, self.address, on_response)

    def _acknowledge(self, dialog: Dialog, response: Message) -> None:
        self._transactions.send(bytes(dialog.request("ACK", [], cseq=response.cseq)), self.address)

    def _check_alive(self, response: Message) -> None:
        if response.status in (408, 481):
            self._fail(signals.PEER_SILENT)


class Incoming(SipLine):
    _glare_wait_s = (0.0, 2.0)

    def __init__(self, endpoint: Endpoint, peer: SipPeer, address: Address, port: Port, invite: Message) -> None:
        super().__init__(endpoint, peer, address, port, invite.get("call-id"))
        self._invite, self._dialog = invite, Dialog.answering(endpoint.address, invite, self._tag)
        self.remote_tag, self._remote_cseq = invite.party("from").tag, invite.cseq
        self._description = b""

    def negotiate(self) -> None:
        """Raises `RefusedError` if the offer cannot be taken."""
        try:
            self._description = self._describe(self._invite)
        except RefusedError:
            self.release()
            raise
        self._respond(self._invite, 100, [])

    def take(self, signal: Signal) -> None:
        if isinstance(signal, Ringing) and not self._answered:
            self._audible |= signal.audible and bool(self._invite.body)
            routes = [("Record-Route", route) for route in self._invite.items("record-route")]
            status, body = (183, self._description) if signal.audible and self._audible else (180, b"")
            self._respond(self._invite, status, [*self._endpoint.contact, *routes], body)
        elif isinstance(signal, Answer) and not self._answered:
            self._answered = self._audible = True
            self._accept(self._invite, self._description)
            self._note_hold()
        else:
            super().take(signal)

    def cancel(self, cancel: Message) -> bool:
        """Whether this CANCEL is for this call. Once the call is answered, it has no effect."""
        if key_of(cancel, "INVITE") != key_of(self._invite):
            return False
        self._respond(cancel, 200, [])
        if not self._answered:
            self._respond(self._invite, 487, [])
            self.tell(_ended_by(cancel, signals.CANCELLED))
        return True

    def _on_bye(self, request: Message) -> None:
        if not self._answered:
            self._respond(self._invite, 487, [])
        super()._on_bye(request)

    def _end_unanswered(self, why: HangUp) -> None:
        known = why.status in PHRASES and why.status not in _OWN_STATUSES
        self._respond(self._invite, why.status if known else 502, reason(why))


class Outgoing(SipLine):
    _glare_wait_s = (2.1, 4.0)

    def __init__(self, endpoint: Endpoint, peer: SipPeer, port: Port) -> None:
        super().__init__(endpoint, peer, peer.destination, port, new_tag() + new_tag())
        self._invite: Message | None = None
        self._proceeding = False

    def take(self, signal: Signal) -> None:
        if isinstance(signal, Dial) and not self._invite:
            own, uri = self._endpoint.address, uri_of(signal.number, self.address)
            caller = format_party(signal.name, uri_of(signal.caller or "anonymous", own))
            self._dialog = Dialog(own, self._id[0], f"{caller};tag={self._tag}", f"<{uri}>", uri)
            offer = self._stream.writer.offer(holding=False)
            self._invite = self._dialog.request("INVITE", self._endpoint.contact, offer, hops=signal.hops)
            self._transactions.request(self._invite, self.address, self._on_response)
        else:
            super().take(signal)

    def _on_response(self, response: Message) -> None:
        if response.status < 200:
            self._on_progress(response)
        elif response.status < 300:
            self._on_answer(response)
        elif not self._answered:
            status = response.status if response.status >= 400 else 502
            self.tell(HangUp(status, _cause(response, 0), f"the peer answered {response.status}"))

    def _on_progress(self, response: Message) -> None:
        first, self._proceeding = not self._proceeding, True
        if self._why and first:
            self._end_unanswered(self._why)
        elif response.status > 100 and not self._over:
            try:
                self._audible |= bool(response.body and self._stream.agree(response.body))
            except RefusedError as error:
                self._fail(error.why)
            self.tell(Ringing(self._audible))

    def _on_answer(self, response: Message) -> None:
        tag = response.party("to").tag
        if self._answered and tag == self.remote_tag:
            self._acknowledge(self._dialog, response)
            return
        dialog = self._dialog.confirmed_by(response)
        self._acknowledge(dialog, response)
        if self._answered or self._over:  # A second phone of a forked call, or an answer that crossed our CANCEL.
            self._bye(dialog, self._why or signals.NORMAL)
            return
        self._dialog, self.remote_tag, self._answered, self._audible = dialog, tag, True, True
        if response.body or not self._stream.remote:
            self._on_answer_to_offer(response.body, holding=False)
        self.tell(Answer())

    def _end_unanswered(self, why: HangUp) -> None:
        if self._invite and self._proceeding:  # A CANCEL may not overtake its INVITE: RFC 3261, section 9.1.
            cancel = sibling(self._invite, "CANCEL", self._invite.get("to"))
            cancel.headers += reason(why)
            self._transactions.request(cancel, self.address)
            self._transactions.abandon(self._invite)
