"""Calls through a real server, with a relay in the way that can block, lose and change its address."""

import asyncio
import dataclasses
import random
import socket
from contextlib import asynccontextmanager, suppress

import pytest

from contextcodec.client import room
from contextcodec.client.datagrams import SrtpCaller
from contextcodec.server.rooms import participant
from contextcodec.streaming.call.invite import parse_invite
from contextcodec.streaming.datagrams import meter, path, srtp
from contextcodec.streaming.protocol import Via
from tests.client.calls import calling, heard_frames, names, say, until
from tests.streaming.datagrams.links import speech as packet
from tests.support import metric, serving


@pytest.fixture(autouse=True)
def _hurry(monkeypatch):
    for name, seconds in {"REPORT_S": 0.1, "_GRACE_S": 0.3, "_STALE_S": 0.5, "_PROBE_S": 0.1, "_ASK_S": 0.1}.items():
        monkeypatch.setattr(path, name, seconds)
    monkeypatch.setattr(room, "PING_S", 0.1)


def udp_socket(on_packet):
    udp = socket.socket(type=socket.SOCK_DGRAM)
    udp.bind(("127.0.0.1", 0))
    udp.setblocking(False)
    asyncio.get_running_loop().add_reader(udp, lambda: on_packet(*udp.recvfrom(2048)))
    return udp


class Relay:
    """As a NAT does, it gives the caller's datagrams an address of its own."""

    def __init__(self, url):
        self.server = "127.0.0.1", int(url.rpartition(":")[2])
        self.passes = lambda _packet, _upwards: True
        self.sent, self.writers, self.dead, self.sockets = [], [], [], [udp_socket(self._up)]
        self.rebind()

    def rebind(self):
        self.sockets.append(outer := udp_socket(lambda data, _: outer is self.sockets[-1] and self._down(data)))

    def kill_tcp(self):
        """Without a word to either end."""
        self.dead += self.writers

    def _up(self, data, address):
        self._caller = address
        if self.passes(data, True):
            self.sent.append(data)
            self.sockets[-1].sendto(data, self.server)

    def _down(self, data):
        if self.passes(data, False):
            self.sockets[0].sendto(data, self._caller)

    async def _carry(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(4096):
                if writer not in self.dead:
                    writer.write(data)
        if writer not in self.dead:
            writer.close()

    async def relay(self, reader, writer):
        far_reader, far_writer = await asyncio.open_connection(*self.server)
        self.writers += [writer, far_writer]
        await asyncio.gather(self._carry(reader, far_writer), self._carry(far_reader, writer))


@asynccontextmanager
async def near_and_far(url, bundle, monkeypatch, passes=None):
    """Only the far caller goes through the relay."""
    link, relay, open_srtp = parse_invite(url), Relay(url), SrtpCaller.open
    relay.passes, proxy = passes or relay.passes, await asyncio.start_server(relay.relay, "127.0.0.1", 0)
    roundabout = dataclasses.replace(link, server=f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
    try:
        async with calling(link, bundle, "Near") as near:
            await until(lambda: near.connection.carrier is Via.SRTP)
            port = relay.sockets[0].getsockname()[1]
            monkeypatch.setattr(SrtpCaller, "open", lambda leg, host, _, *rest: open_srtp(leg, host, port, *rest))
            async with calling(roundabout, bundle, "Far") as far:
                await until(lambda: names(near) == ["Far"] and names(far) == ["Near"])
                if not passes:
                    await legs(url, srtp=2)
                yield near, far, relay
    finally:
        proxy.close()
        for udp in relay.sockets:
            asyncio.get_running_loop().remove_reader(udp)
        for each in (*relay.writers, *relay.sockets):
            each.close()


async def legs(url, **counts):
    await until(lambda: all(metric(url, "legs", carrier=carrier) == count for carrier, count in counts.items()))


def listen(call):
    """The numbers of the frames that reach its jitter buffers."""
    heard = []
    call.mixer.push = lambda _seat, speech: heard.extend(range(speech.first, speech.first + len(speech.frames)))
    return heard


async def count(talkers, numbers):
    for number in numbers:
        for talker in talkers:
            talker.connection.send(packet(number, 1))
        await asyncio.sleep(0.04)


@pytest.fixture
def url():
    with serving() as url:
        yield url


async def test_with_udp_blocked_the_websocket_carries_the_call(url, bundle, speech, monkeypatch):
    async with near_and_far(url, bundle, monkeypatch, lambda *_: False) as (near, far, _):
        await say(far, near, speech)
        await say(near, far, speech)
        assert (near.connection.carrier, far.connection.carrier) == (Via.SRTP, Via.WEBSOCKET)


@pytest.mark.parametrize("blocked", [(True,), (False,), (True, False)])
async def test_speech_moves_to_the_websocket_and_back_with_no_frame_lost_or_doubled(url, bundle, monkeypatch, blocked):
    async with near_and_far(url, bundle, monkeypatch) as (near, far, relay):
        heard = listen(near), listen(far)
        relay.passes = lambda _, upwards: upwards not in blocked
        await count((near, far), range(40))
        await legs(url, srtp=1, websocket=1)
        await until(lambda: far.connection.carrier is Via.WEBSOCKET)
        relay.passes = lambda *_: True
        await count((near, far), range(40, 60))
        await legs(url, srtp=2)
        await until(lambda: all(len(frames) >= 60 for frames in heard))
    assert [sorted(frames) for frames in heard] == [list(range(60))] * 2


async def test_repeats_repair_loss_in_both_directions(url, bundle, monkeypatch):
    async with near_and_far(url, bundle, monkeypatch) as (near, far, relay):
        turns = {True: iter(range(10**6)), False: iter(range(10**6))}
        relay.passes = lambda _, upwards: next(turns[upwards]) % 5
        await until(lambda: far.connection.plan.depth and min(far.connection.link_loss) > 0.1)
        await asyncio.sleep(0.3)
        heard = listen(near), listen(far)
        await count((near, far), range(40))
        await until(lambda: all(len(frames) >= 40 for frames in heard))
        assert (near.connection.plan.depth, near.connection.link_loss) == (0, (0, 0))
    assert heard == (list(range(40)),) * 2


async def test_a_new_address_and_a_dead_websocket_go_unnoticed_in_the_room(url, bundle, speech, monkeypatch):
    monkeypatch.setattr(room, "QUIET_PING_S", 0.1)
    monkeypatch.setattr(room, "SILENT_S", 2)
    async with near_and_far(url, bundle, monkeypatch) as (near, far, relay):
        before = dict(near.mixer.callers)
        relay.kill_tcp()
        relay.rebind()
        await until(lambda: len(relay.writers) > len(relay.dead) and any(map(srtp.is_rtcp, relay.sent)))
        far.set_muted(True)
        await until(lambda: near.mixer.callers[1].muted)
        far.set_muted(False)
        await until(lambda: near.mixer.callers == before and names(far) == ["Near"])
        await say(near, far, speech)
        await say(far, near, speech)
        assert far.news.count("Near is here.") == near.news.count("Far is here.") == 1


async def test_without_datagrams_a_link_that_dies_without_a_word_is_replaced(url, bundle, monkeypatch):
    monkeypatch.setattr(room, "SILENT_S", 1)
    async with near_and_far(url, bundle, monkeypatch, lambda *_: False) as (near, _, relay):
        [first] = near.mixer.callers.values()
        relay.kill_tcp()
        await until(lambda: names(near) == ["Far"] and first not in near.mixer.callers.values())


async def test_a_seat_outlasts_a_fade_in_which_the_proxy_cuts_the_websocket(bundle, speech, monkeypatch):
    monkeypatch.setattr(participant, "_LINGER_S", 0.5)
    with serving(heartbeat_timeout_s=0.5) as url:
        async with near_and_far(url, bundle, monkeypatch) as (near, far, relay):
            relay.passes = lambda *_: False
            relay.kill_tcp()
            await asyncio.sleep(1.5)
            relay.writers[1].close()
            await asyncio.sleep(1.5)
            relay.passes = lambda *_: True
            await say(far, near, speech[:6400])
            assert "Far has left." not in near.news
            relay.writers[0].close()
            await until(lambda: len(relay.writers) > 2 and far.connection._socket)


async def test_a_caller_who_is_killed_soon_leaves(url, bundle, monkeypatch):
    monkeypatch.setattr(participant, "_LINGER_S", 0.5)
    async with near_and_far(url, bundle, monkeypatch) as (near, far, relay):
        far.connection._ending, relay.passes = True, lambda *_: False
        for writer in relay.writers:
            writer.close()
        await until(lambda: "Far has left." in near.news)


async def test_last_words_that_are_lost_come_on_the_websocket(url, bundle, monkeypatch):
    async with near_and_far(url, bundle, monkeypatch) as (near, far, relay):
        heard, relay.passes = listen(far), lambda _, upwards: upwards
        near.connection.send(packet(0, last=True))
        near.hang_up()
        await until(lambda: "Near has left." in far.news)
    assert heard == [0, 1, 2, 3]


async def test_a_listener_on_a_full_link_lowers_the_talker_s_rate_unless_that_is_set(url, bundle, monkeypatch):
    async with near_and_far(url, bundle, monkeypatch) as (near, far, _):
        far.set_profile(None)
        capacity = far.connection._leg.path._capacity
        capacity.estimate = lambda *_: 220
        await until(lambda: near.connection.plan.bitrate == 500)
        assert far.connection.plan.bitrate == 1000
        near.connection.fixed_bitrate = 1000
        assert near.connection.plan.bitrate == 1000
        near.connection.fixed_bitrate, capacity.estimate = None, lambda *_: meter.WIDE
        await until(lambda: near.connection.plan.bitrate == 1000)


async def test_reports_in_datagrams_count_each_played_frame_once(url, bundle, speech, monkeypatch):
    async with near_and_far(url, bundle, monkeypatch) as (near, far, relay):
        chance = random.Random(0)
        relay.passes = lambda _, upwards: not upwards or chance.random() > 0.3
        await say(near, far, speech)
        await until(lambda: metric(url, "playout_frames_total", outcome="played") == heard_frames(far) > 50)


async def test_bad_packets_are_counted_and_never_answered(url, bundle, speech, monkeypatch):
    async with near_and_far(url, bundle, monkeypatch) as (near, far, relay):
        good, answers = relay.sent[-1], []
        later = good[:2] + (int.from_bytes(good[2:4]) + 500).to_bytes(2) + good[4:]
        bad = {
            "stray": [b"", b"\x80", bytes(100)],
            "replayed": [good],
            "forged": [later, later[:-1]],
            "malformed": [good[:15]],
        }
        relay.sockets.insert(1, stranger := udp_socket(lambda *packet: answers.append(packet)))
        for packets in bad.values():
            for data in packets:
                stranger.sendto(data, relay.server)
        counts = {reason: len(packets) for reason, packets in bad.items()}
        await until(lambda: {reason: metric(url, "dropped_datagrams_total", reason=reason) for reason in bad} == counts)
        await say(near, far, speech)
    assert answers == []


async def test_an_address_that_does_not_answer_gets_no_speech(url, bundle, monkeypatch):
    async with near_and_far(url, bundle, monkeypatch) as (near, far, relay):
        got, heard, before = [], listen(far), len(relay.sent)
        relay.sockets.insert(1, victim := udp_socket(lambda data, _: got.append(data)))
        relay.passes = lambda data, upwards: not upwards or (victim.sendto(data, relay.server) and False)
        await count([near], range(10))
        await until(lambda: got and len(heard) == 10)
        assert len(relay.sent) == before
    assert all(map(srtp.is_rtcp, got))


async def test_a_caller_behind_a_proxy_sends_nothing_round_it(bundle, monkeypatch):
    class Socket:
        remote_address = ("127.0.0.1", 3128)
        transport = asyncio.Transport()

    channel = room.Channel(Socket(), None)
    for variable in ("https_proxy", "http_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(variable, raising=False)
        monkeypatch.delenv(variable.upper(), raising=False)
    assert channel.direct_host("wss://calls.example/v1") == "127.0.0.1"
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:3128")
    assert channel.direct_host("wss://calls.example/v1") is None
