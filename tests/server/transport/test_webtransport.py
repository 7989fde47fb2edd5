"""The WebTransport port, against aioquic's client on loopback. Real browsers meet it in tests/web."""

import asyncio
import functools
import hashlib
import random
import socket
import ssl
from collections import Counter
from datetime import timedelta

import pytest
from aioquic.h3.connection import H3_ALPN, H3Connection
from aioquic.h3.events import DatagramReceived, HeadersReceived
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding

from contextcodec.server.transport import handshake_budget, webtransport
from contextcodec.server.transport.certificates import TERM_S, Certificates
from contextcodec.server.transport.handshake_budget import ADMIT_S, HandshakeBudget
from contextcodec.server.transport.webtransport import WebTransportPort
from contextcodec.streaming.datagrams.format import DROPS


def bound():
    udp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    udp.bind(("127.0.0.1", 0))
    udp.setblocking(False)
    return udp


async def until(condition, step_s=0.002):
    async with asyncio.timeout(20):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(step_s)


class Client:
    def __init__(self, address):
        configuration = QuicConfiguration(
            alpn_protocols=H3_ALPN, verify_mode=ssl.CERT_NONE, max_datagram_frame_size=65536
        )
        self.quic, self.address, self.loop = (
            QuicConnection(configuration=configuration),
            address,
            asyncio.get_running_loop(),
        )
        self.http = H3Connection(self.quic, enable_webtransport=True)
        self.sent, self.arrived, self.heard, self.status, self.deaf = [], [], [], None, False
        self.udp = bound()
        self.quic.connect(address, self.loop.time())
        self.task = asyncio.create_task(self.run())

    async def run(self):
        while True:
            self.flush()
            await asyncio.sleep(0.002)
            self.read()
            if (due := self.quic.get_timer()) and due <= self.loop.time():
                self.quic.handle_timer(self.loop.time())

    def read(self):
        try:
            while data := self.udp.recv(2048):
                self.arrived.append(data)
                if not self.deaf:
                    self.quic.receive_datagram(data, self.address, self.loop.time())
        except BlockingIOError:
            pass
        while event := self.quic.next_event():
            for each in self.http.handle_event(event):
                if isinstance(each, HeadersReceived):
                    self.status = dict(each.headers)[b":status"]
                elif isinstance(each, DatagramReceived):
                    self.heard.append(each.data)

    def flush(self):
        for data, _ in self.quic.datagrams_to_send(self.loop.time()):
            self.sent.append(data)
            self.udp.sendto(data, self.address)

    async def ask(self, path, method=b"CONNECT"):
        await until(lambda: self.http.received_settings)
        request = {b":method": method, b":scheme": b"https", b":authority": b"x", b":path": path.encode()}
        self.http.send_headers(0, [*request.items(), (b":protocol", b"webtransport")])
        await until(lambda: self.status or self.quic.is_closing())
        return self

    def send(self, data):
        self.http.send_datagram(0, data)
        self.flush()


class Rig:
    def __init__(self):
        self.udp, self.drops, self.clients, self.received, self.bytes = bound(), Counter(), [], [], [0, 0]
        self.address = self.udp.getsockname()
        self.port = WebTransportPort(self.udp, lambda reason: self.drops.update([reason]))

    def offer(self):
        return self.port.offer(self.received.append, self.count)

    def count(self, bytes_in, bytes_out):
        self.bytes = [self.bytes[0] + bytes_in, self.bytes[1] + bytes_out]

    def client(self):
        self.clients.append(Client(self.address))
        return self.clients[-1]


def with_port(test):
    """Runs the test in a loop, with a `Rig`. An exception in one of the loop's callbacks fails it."""

    async def main(**terms):
        rig, faults = Rig(), []
        asyncio.get_running_loop().set_exception_handler(lambda _, fault: faults.append(fault))
        await rig.port.start()
        try:
            await test(rig, **terms)
        finally:
            rig.port.close()
            for client in rig.clients:
                client.task.cancel()
                client.udp.close()
        assert not faults
        assert set(rig.drops) <= set(webtransport.DROP_REASONS)
        assert not rig.port._connections

    run = functools.wraps(test)(lambda: asyncio.run(main()))
    del run.__wrapped__
    return run


@with_port
async def test_datagrams_go_both_ways_and_every_byte_is_counted(rig):
    peer = rig.offer()
    peer.send(b"too early")
    assert not peer.reachable
    client = await rig.client().ask(peer.path)
    assert client.status == b"200"
    assert peer.reachable
    assert client.http.received_settings[0x14E9CD29] == 1
    assert hashlib.sha256(client.quic.tls._peer_certificate.public_bytes(Encoding.DER)).digest() in peer.hashes
    assert sum(map(len, client.arrived)) < 2000
    client.send(b"up")
    await until(lambda: rig.received)
    for data in (b"down", b"", bytes(1101), b"last"):
        peer.send(data)
    await until(lambda: len(client.heard) == 3)
    assert (rig.received, client.heard, rig.drops) == ([b"up"], [b"down", b"", b"last"], {"unsent": 1})
    assert peer.overhead + len(b"last") - 28 in map(len, client.arrived[-2:])
    await until(lambda: rig.bytes == [sum(len(data) + 28 for data in way) for way in (client.sent, client.arrived)])


@with_port
async def test_acknowledgements_ride_on_speech_or_come_late(rig):
    peer = rig.offer()
    client = await rig.client().ask(peer.path)
    await until(lambda: not client.quic._loss.bytes_in_flight)
    before = len(client.arrived)
    for turn in range(1, 21):
        client.send(b"up")
        await until(lambda: len(rig.received) == turn)  # noqa: B023
        peer.send(b"down")
        await until(lambda: len(client.heard) == turn)  # noqa: B023
        assert not client.quic._loss.bytes_in_flight
    assert len(client.arrived) - before <= 22
    client.send(b"alone")
    await until(lambda: not client.quic._loss.bytes_in_flight)


@with_port
async def test_speech_is_neither_held_back_nor_queued_when_nothing_is_acknowledged(rig):
    peer = rig.offer()
    client = await rig.client().ask(peer.path)
    client.deaf, before = True, len(client.arrived)
    for _ in range(1000):
        peer.send(bytes(100))
        client.read()
    await until(lambda: len(client.arrived) - before >= 1000)
    client.deaf = False
    peer.send(b"fresh")
    await until(lambda: b"fresh" in client.heard)
    assert client.heard == [b"fresh"]


@with_port
async def test_a_session_outlasts_a_change_of_address(rig):
    peer = rig.offer()
    client = await rig.client().ask(peer.path)
    with client.udp:
        client.udp = bound()
    client.send(b"moved")
    await until(lambda: peer.send(b"found") or client.heard)
    assert rig.received == [b"moved"]


@with_port
async def test_a_new_session_replaces_the_old_and_a_closed_peer_admits_nobody(rig):
    peer, other = rig.offer(), rig.offer()
    old = await rig.client().ask(peer.path)
    new = await rig.client().ask(peer.path)
    other.send(b"not yours")
    peer.send(b"yours")
    await until(lambda: new.heard and old.quic.is_closing())
    assert (old.heard, new.heard, other.reachable) == ([], [b"yours"], False)
    peer.close()
    await until(new.quic.is_closing)
    assert not peer.reachable
    assert (await rig.client().ask(peer.path)).status is None


@with_port
async def test_a_page_that_ends_its_session_is_unreachable(rig):
    peer = rig.offer()
    for end in (
        lambda c: c.quic.close(),
        lambda c: c.http.send_data(0, b"", True),
        lambda c: c.quic.reset_stream(0, 0),
    ):
        client = await rig.client().ask(peer.path)
        assert peer.reachable
        end(client)
        await until(lambda: not peer.reachable)


@with_port
async def test_a_wrong_request_or_none_is_refused(rig):
    peer = rig.offer()
    assert (await rig.client().ask("/guess")).status is None
    assert (await rig.client().ask(peer.path, b"GET")).status is None
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(webtransport, "ADMIT_S", 0.05)
        await until(rig.client().quic.is_closing)
    assert (rig.drops["refused"], rig.bytes, peer.reachable) == (3, [0, 0], False)


@with_port
async def test_streams_are_refused(rig):
    peer = rig.offer()
    client = await rig.client().ask(peer.path)
    assert (client.quic._remote_max_streams_bidi, client.quic._remote_max_streams_uni) == (1, 3)
    client.http.send_data(0, bytes(100_000), False)
    await until(client.quic.is_closing)
    assert rig.bytes[0] < 40_000


@with_port
async def test_no_handshake_is_answered_while_no_offer_is_out(rig):
    client = rig.client()
    await until(lambda: rig.drops["stray"] >= 2)
    assert not client.arrived


@with_port
async def test_junk_is_counted_and_never_answered(rig):
    peer, chance = rig.offer(), random.Random(1)
    client = await rig.client().ask(peer.path)
    client.send(b"once")
    await until(lambda: rig.received)
    rig.drops.clear()
    with bound() as stranger:
        for sent in range(1, 1001):
            real = chance.choice([client.sent[0], client.sent[-1]])
            at = chance.randrange(min(len(real), 60))
            flipped = real[:at] + bytes([real[at] ^ 1 << chance.randrange(8)]) + real[at + 1 :]
            junk = chance.choice([real, real[:at], flipped, chance.randbytes(chance.choice([30, 1200]))])
            stranger.sendto(junk or b"x", rig.address)
            await until(lambda: rig.drops.total() == sent, 0)  # noqa: B023
        with pytest.raises(BlockingIOError):
            stranger.recv(2048)
    assert set(rig.drops) >= {"stray", "cut", "forged"}
    client.send(b"still")
    await until(lambda: rig.received == [b"once", b"still"])
    assert len(set(rig.port._connections.values())) == 1


def test_strangers_get_few_handshakes_and_one_host_cannot_take_them_all():
    budget = HandshakeBudget()
    taken = [budget.take("flood", 1, n / 100) for n in range(1000)]
    assert len(set(taken) - {None}) == handshake_budget.MOST_A_HOST
    assert budget.take("caller", 1, 10) is not None
    budget.refund(taken[0])
    assert budget.take("flood", 1, 10) is not None
    budget = HandshakeBudget()
    times = [n / 1000 for n in range(2000 * ADMIT_S) if budget.take(str(n), 1000, n / 1000) is not None]
    assert len(times) == 2 * handshake_budget.MOST
    assert sum(time < 1 for time in times) < 65


def test_hashes_given_out_hold_for_a_term_across_renewals():
    start = 1.8e9
    certificates, offers, seen = Certificates(start), [], set()
    for now in range(int(start), int(start + 4 * TERM_S), 40_000):
        offers.append((now, certificates.hashes(now)))
        certificate = certificates.current(now).certificate
        first, last = certificate.not_valid_before_utc, certificate.not_valid_after_utc
        assert first.timestamp() + 86_000 < now < last.timestamp() - 86_000
        assert last - first < timedelta(days=14)
        assert all(certificate.fingerprint(SHA256()) in hashes for when, hashes in offers if now - when <= TERM_S)
        seen.add(certificate)
    assert len(seen) == 5


def test_each_reason_for_a_drop_is_a_series_from_the_start():
    assert set(webtransport.DROP_REASONS) <= set(DROPS)
