"""aioquic's connection, fitted to speech on a thin, lossy and distant link. It has no socket and no clock.

aioquic has no settings for any of this, so here, and nowhere else, its private names are used.
"""

from aioquic import tls
from aioquic.buffer import Buffer, BufferWriter
from aioquic.h3.connection import H3_ALPN, H3Connection
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import NetworkAddress, QuicConnection, QuicConnectionError, QuicReceiveContext
from aioquic.quic.packet import (
    PACKET_FIXED_BIT,
    QuicErrorCode,
    QuicFrameType,
    QuicPacketType,
    QuicProtocolVersion,
    pull_quic_transport_parameters,
    push_ack_frame,
    push_quic_transport_parameters,
)
from aioquic.quic.packet_builder import QuicDeliveryState, QuicPacketBuilder, QuicSentPacket
from aioquic.quic.recovery import QuicPacketSpace

from contextcodec.server.transport.certificates import Identity

VERSION = QuicProtocolVersion.VERSION_1
ID_BYTES = 4
"""Of the connection ID in each packet from a browser."""
ACK_DELAY_S = 0.5
"""How long an acknowledgement waits for speech to ride on."""
MAX_DATAGRAM_BYTES = 1100
MAX_STREAM_BYTES = 16384
"""For the TLS handshake, and again for HTTP/3's settings and its one request."""
_IDLE_S = 120
"""The browser's own limit is shorter, and the shorter one holds."""
_MAX_ACK_BYTES = 48
_NUMBER_BYTES, _TAG_BYTES = 2, 16
_WT_MAX_SESSIONS = 0x14E9CD29
_MIN_ACK_DELAY, _ACK_FREQUENCY, _PACKETS_AN_ACK = 0xFF02DE1A, 0xAF, 20
"""The parameter and the frame of draft-ietf-quic-ack-frequency-00, which Firefox speaks."""


class Http3(H3Connection):
    def _get_local_settings(self) -> dict[int, int]:
        return super()._get_local_settings() | {_WT_MAX_SESSIONS: 1}  # Safari opens no session without it.


class SpeechQuic(QuicConnection):
    def __init__(self, identity: Identity, original_id: bytes) -> None:
        configuration = QuicConfiguration(
            is_client=False,
            alpn_protocols=H3_ALPN,
            supported_versions=[VERSION],
            certificate=identity.certificate,
            private_key=identity.key,
            connection_id_length=ID_BYTES,
            idle_timeout=_IDLE_S,
            initial_rtt=1.0,  # A handshake that is repeated too soon takes another second of a thin link.
            max_data=MAX_STREAM_BYTES,
            max_stream_data=MAX_STREAM_BYTES,
            max_datagram_frame_size=65536,
        )
        super().__init__(configuration=configuration, original_destination_connection_id=original_id)
        self.authentic = 0
        """How many packets were new and passed their tag."""
        self._must_ask_delay, self._acked_at = False, 0.0
        self._crypto_retransmitted = True  # Or a browser's early repeats of its hello would be taken for a loss.
        for limit, streams in ((self._local_max_streams_bidi, 1), (self._local_max_streams_uni, 3)):
            limit.value = limit.sent = streams  # The request; HTTP/3's control stream and QPACK's two.

    @property
    def framing_bytes(self) -> int:
        """What `seal` adds."""
        return 1 + len(self._peer_cid.cid) + _NUMBER_BYTES + 1 + _TAG_BYTES

    @property
    def settled(self) -> bool:
        """Whether no handshake or change of address waits for an answer."""
        path = self._network_paths[0]
        return self._ack_delay == ACK_DELAY_S and path.is_validated and not path.remote_challenges

    def delay_acks(self) -> None:
        """Delay ours, and ask the browser to delay its own if it can."""
        self._ack_delay = ACK_DELAY_S
        parameters = Buffer(data=dict(self.tls.received_extensions or ())[tls.ExtensionType.QUIC_TRANSPORT_PARAMETERS])
        while not parameters.eof():
            if parameters.pull_uint_var() == _MIN_ACK_DELAY:
                self._must_ask_delay, self._loss.max_ack_delay = True, ACK_DELAY_S
            parameters.pull_bytes(parameters.pull_uint_var())

    def nudge(self, now: float) -> None:
        """Send again all that is unacknowledged, with an acknowledgement that shows the browser its own losses.

        The handshake's queue makes both ends take the round trip for many seconds, so their timers are too slow.
        """
        if self._handshake_confirmed:
            space = self._spaces[tls.Epoch.ONE_RTT]
            self._loss.on_early_data_rejected(now=now, space=space)
            self._send_probe(1)
            if len(space.ack_queue):
                space.ack_at = now

    def seal(self, datagram: bytes, now: float) -> bytes | None:
        """The packet for one datagram, with any acknowledgement that is owed. None if the address has yet to answer.

        It bypasses congestion control, pacing and loss probes, which take radio loss for a full link and would queue
        speech. The call's own rate control stands in for them.
        """
        path, space = self._network_paths[0], self._spaces[tls.Epoch.ONE_RTT]
        if not path.can_send(self.framing_bytes + _MAX_ACK_BYTES + len(datagram)):
            return None
        number, crypto, frames = self._packet_number, self._cryptos[tls.Epoch.ONE_RTT], BufferWriter()
        self._packet_number += 1
        space.largest_sent_packet = number
        # After a fade the browser's window is full, and it can send only acknowledgements. To answer one frees it.
        owed = space.ack_at is not None or (now - self._acked_at > 2 * ACK_DELAY_S and len(space.ack_queue) > 0)
        if owed and space.largest_received_time is not None:
            frames.push_uint_var(QuicFrameType.ACK)
            delay = int((now - space.largest_received_time) * 1e6) >> self._local_ack_delay_exponent
            push_ack_frame(frames, space.ack_queue, delay, _MAX_ACK_BYTES - 1)
            space.ack_at, self._acked_at = None, now
            sent = QuicSentPacket(
                delivery_handlers=[(self._on_ack_delivery, (space, space.largest_received_packet))],
                epoch=tls.Epoch.ONE_RTT,
                in_flight=False,
                is_ack_eliciting=False,  # It does elicit one, but nothing is to be done if none comes.
                is_crypto_packet=False,
                packet_number=number,
                packet_type=QuicPacketType.ONE_RTT,
                sent_time=now,
            )
            self._loss.on_packet_sent(packet=sent, space=space)
        frames.push_uint_var(QuicFrameType.DATAGRAM)
        frames.push_bytes(datagram)
        first = PACKET_FIXED_BIT | self._spin_bit << 5 | crypto.key_phase << 2 | _NUMBER_BYTES - 1
        header = bytes([first]) + self._peer_cid.cid + (number & 0xFFFF).to_bytes(_NUMBER_BYTES)
        packet = crypto.encrypt_packet(header, bytes(frames), number)
        path.bytes_sent += len(packet)
        return packet

    def receive_datagram(self, data: bytes, addr: NetworkAddress, now: float) -> None:
        super().receive_datagram(data, addr, now)
        self._handshake_deadline = None  # Its ten seconds are too few on a thin link. The port has its own.

    def _initialize(self, peer_cid: bytes) -> None:
        super()._initialize(peer_cid)
        # Without ML-KEM's 1088 bytes, the server's whole handshake is one packet.
        self.tls._supported_groups = [tls.Group.X25519, tls.Group.SECP256R1]

    def _write_connection_limits(self, builder: QuicPacketBuilder, space: QuicPacketSpace) -> None:
        super()._write_connection_limits(builder, space)
        if self._must_ask_delay:
            frame = builder.start_frame(_ACK_FREQUENCY, capacity=16, handler=self._on_delay_asked)
            for field in (0, _PACKETS_AN_ACK, round(1e6 * ACK_DELAY_S), 1):  # The last: not even a gap is urgent.
                frame.push_uint_var(field)
            self._must_ask_delay = False

    def _on_delay_asked(self, delivery: QuicDeliveryState) -> None:
        self._must_ask_delay = delivery == QuicDeliveryState.LOST

    def _send_probe(self, probes: int) -> None:
        super()._send_probe(1)

    def _serialize_transport_parameters(self) -> bytes:
        parameters = pull_quic_transport_parameters(Buffer(data=super()._serialize_transport_parameters()))
        parameters.max_ack_delay = round(1000 * ACK_DELAY_S) + 25
        push_quic_transport_parameters(written := BufferWriter(), parameters)
        return bytes(written)

    def _payload_received(self, context: QuicReceiveContext, plain: bytes) -> tuple[bool, bool]:
        self.authentic += 1
        return super()._payload_received(context, plain)

    def _handle_crypto_frame(self, context: QuicReceiveContext, frame_type: int, buf: Buffer) -> None:
        start = buf.tell()
        if buf.pull_uint_var() > MAX_STREAM_BYTES:  # aioquic would hold half a megabyte for a stranger.
            raise QuicConnectionError(QuicErrorCode.CRYPTO_BUFFER_EXCEEDED, frame_type, "The handshake is too long")
        buf.seek(start)
        super()._handle_crypto_frame(context, frame_type, buf)
