"""A SIP call's audio: what was agreed, and the RTP that flows by it."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from contextcodec.gateway.addresses import Address
from contextcodec.gateway.media import rtp
from contextcodec.gateway.media.codecs import Pcm
from contextcodec.gateway.media.dtmf import DtmfReader, Stroke
from contextcodec.gateway.sip import sdp


class Port(Protocol):
    """A UDP socket that never waits."""

    address: Address

    def receive(self) -> Iterator[tuple[bytes, tuple[str, int]]]:
        """Datagrams that have arrived, each with its sender."""

    def send(self, data: bytes, address: Address) -> None: ...

    def close(self) -> None: ...


class Stream:
    def __init__(self, port: Port, peer_host: str, codecs: Sequence[str], dtmf: DtmfReader) -> None:
        self.port, self.writer = port, sdp.Writer(port.address, codecs)
        self.remote: sdp.Description | None = None
        self.receiver, self.sender = rtp.Receiver(dtmf), rtp.Sender()
        self.receiver.payload_types = self.writer.payload_types
        self.dtmf_type: int | None = None
        self._codecs, self._hosts, self._peer_host = codecs, {peer_host}, peer_host

    def agree(self, body: bytes) -> sdp.Description:
        """Follow the peer's offer or answer. If it is refused, nothing changes."""
        remote = self.remote = sdp.read(body, self._codecs, self.port.address.is_ipv6)
        # An answer may number a type otherwise than our offer did, and peers differ in which they then send.
        self.receiver.payload_types = self.writer.payload_types | remote.payload_types
        self.sender.choose(*remote.codec)
        self.dtmf_type, self._hosts = remote.dtmf_type, {self._peer_host, remote.address.host}
        return remote

    def poll(self) -> bool:
        """Take in what has arrived from the peer, and say whether anything had."""
        heard = False
        for data, source in self.port.receive():
            if source[0] in self._hosts and (packet := rtp.parse(data)):
                self.receiver.receive(packet)
                heard = True
        return heard

    def send(self, pcm: Pcm, stroke: Stroke | None) -> None:
        if not self.remote or not self.remote.receives:
            self.sender.skip()
        elif stroke and self.dtmf_type is not None:
            self.port.send(self.sender.event(self.dtmf_type, stroke), self.remote.address)
        else:
            self.port.send(self.sender.audio(pcm), self.remote.address)
