"""Invites, limits and leaving, with bare sockets."""

import asyncio
import json
import secrets
import signal
import socket
import time
from contextlib import AsyncExitStack

import pytest
from websockets.asyncio.client import connect as open_socket

from contextcodec.client.channel import Channel
from contextcodec.client.session import connect
from contextcodec.server.admission import drain
from contextcodec.server.admission.auth import make_key, sign
from contextcodec.server.runner import background_server
from contextcodec.server.settings import Settings
from contextcodec.streaming.protocol import Caller, Close, End, Join, Move, Packet, Ping, Report, SessionError, Voice
from tests.deploy.programs import Replica, free_address, until
from tests.server.rooms.test_participant import next_of, refusal
from tests.support import SECRET, TOKEN, http_get, metric, serving

ROOM, OTHER_ROOM, CALLER = "1" * 32, "1" * 31 + "2", "c" * 16
DAY_S = 86400


@pytest.fixture
async def join(bundle):
    """The channel, with the room's answer as `joined`. `address` is what a proxy would say of the client."""

    async def enter(url, room=ROOM, address=None, **fields):
        headers = {"X-Forwarded-For": address} if address else {}
        opening = open_socket(f"{url}/v1/rooms/{room[:8]}", additional_headers=headers, proxy=None, close_timeout=0)
        channel = Channel(await stack.enter_async_context(opening), 30)
        channel.bitrates = bundle.manifest.bitrates
        fields = {"caller": secrets.token_hex(8), "profile": "fast", **fields}
        await channel.send(Join(1, bundle.manifest.id, room, **fields))
        channel.joined = await channel.receive()
        return channel

    async with AsyncExitStack() as stack:
        yield enter


async def test_an_invite_admits_to_its_room_only_and_survives_a_restart(join):
    with serving(require_token=True) as url:
        assert await refusal(join(url)) is Close.UNAUTHORISED
        key = (await join(url, token=TOKEN)).joined.key
        assert await refusal(join(url)) is Close.UNAUTHORISED  # Even while the room is open.
    with serving(require_token=True) as url:
        assert (await join(url, key=key)).joined.key == key
        for room in (OTHER_ROOM, "echo"):
            assert await refusal(join(url, room, key=key)) is Close.UNAUTHORISED
        for forged in (f"f{key}", f"0{key}", key[:-1], "é", make_key("another server's secret", ROOM, 2**32)):
            assert await refusal(join(url, key=forged)) is Close.UNAUTHORISED
        assert await refusal(connect(url, "encode", token=key).__aenter__()) is Close.UNAUTHORISED
        assert http_get(url, "/metrics", {"Authorization": f"Bearer {key}"})[0] == 401


async def test_an_invite_expires_but_a_caller_who_came_in_time_can_come_back_for_a_while(join, monkeypatch):
    now = time.time()
    with serving(require_token=True, link_lifetime_s=100) as url:
        key = (await join(url, token=TOKEN)).joined.key
        first = (await join(url, key=key, caller=CALLER)).joined
        monkeypatch.setattr(time, "time", lambda: now + 200)
        assert await refusal(join(url, key=key)) is Close.EXPIRED
        assert await refusal(join(url, key=first.ticket)) is Close.UNAUTHORISED
        again = (await join(url, key=first.ticket, caller=CALLER)).joined
        assert (again.call, again.key, again.ticket) == (first.call, "", first.ticket)
        assert (await join(url, key=key, token=TOKEN)).joined.key != key
        monkeypatch.setattr(time, "time", lambda: now + 200 + DAY_S)
        assert await refusal(join(url, key=first.ticket, caller=CALLER)) is Close.EXPIRED


async def test_an_address_has_so_many_connections_and_rooms(join):
    with serving(max_client_connections=2, max_client_rooms=1) as url:
        first = await join(url, address="2001:db8::1", token=TOKEN)
        assert await refusal(join(url, OTHER_ROOM, "2001:db8::2", token=TOKEN)) is Close.OVER_LIMIT
        await join(url, address="2001:db8::3", token=TOKEN)
        assert await refusal(join(url, address="192.0.2.9, 2001:db8::4", token=TOKEN)) is Close.OVER_LIMIT
        await join(url, OTHER_ROOM, "2001:db8:1::1", token=TOKEN)
        for _ in range(3):
            await join(url, secrets.token_hex(16))  # This machine's own programs have no limit.
        await first.send(End())
        assert await refusal(next_of(first, Move)) is Close.DONE
        await join(url, address="2001:db8::4", token=TOKEN)


async def test_only_a_trusted_proxy_can_name_the_client(join):
    with serving(max_client_connections=1, trusted_proxies=("192.0.2.0/24",)) as url:
        await join(url, address="198.51.100.1", token=TOKEN)
        assert await refusal(join(url, address="198.51.100.2", token=TOKEN)) is Close.OVER_LIMIT


@pytest.mark.parametrize("sent", [b"", b"GET /v1/enc", b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\nGET /he"])
def test_a_request_that_is_never_finished_is_cut_off(sent):
    with serving(handshake_timeout_s=0.1) as url:
        with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), 30) as client:
            client.sendall(sent)
            while client.recv(4096):
                pass
        assert http_get(url, "/healthz")[0] == 200


async def test_a_newcomer_on_another_replica_draws_the_room_there(join, monkeypatch):
    monkeypatch.setattr(drain, "MOVE_S", 0.2)
    peers = (free_address(), free_address())
    one, two = (Settings(SECRET, port=int(peer.partition(":")[2]), peers=peers, require_token=False) for peer in peers)
    with background_server(one) as first, background_server(two) as second:
        stayer, mover = await join(first, OTHER_ROOM), await join(first)
        await join(second)
        assert await mover.receive() == Move()
        assert await refusal(mover.receive()) is Close.RESTART
        assert metric(first, "sessions", mode="room") == 1
        await stayer.send(Ping(1))
        assert (await stayer.receive()).number == 1


@pytest.mark.parametrize(("token", "status"), [(TOKEN, b"401"), (sign(SECRET, "peer"), b"204")])
def test_only_a_replica_can_claim_a_room(server, token, status):
    with socket.create_connection(("127.0.0.1", int(server.rpartition(":")[2])), 30) as client:
        client.sendall(f"POST /v1/claims HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n\r\n".encode())
        assert client.recv(4096).split()[1] == status


async def test_sigterm_drains_and_each_call_leaves_one_line_with_no_secret(join, tmp_path, speech):
    with Replica(tmp_path) as replica:
        url, word = replica.url, Packet(5, 1000, b"hello")
        host = await join(url, token=TOKEN, name="Hostname")
        guest = await join(url, key=host.joined.key)
        async with connect(url, "loopback", token=TOKEN) as session:
            replica.process.terminate()
            until(lambda: http_get(url, "/readyz?for=calls") == (503, "draining\n"))
            assert http_get(url, "/healthz")[0] == 200
            with pytest.raises(SessionError, match="503"):
                await connect(url, "encode", token=TOKEN).__aenter__()
            assert isinstance(await host.receive(), Caller)
            assert await host.receive() == await next_of(guest, Move) == Move()
            await host.send(Voice(0, word))
            assert await guest.receive() == Voice(0, word)
            await guest.send(Ping(1, Report(600, 80, played=50, concealed=2)))
            for caller in (host, guest):
                await caller.send(End())
            await session.send_all([speech[:3200]])
            assert sum([len(audio) async for audio in session.samples()]) == 3200
        assert await asyncio.to_thread(replica.process.wait, 20) == 0
    lines = {line["call"]: line for line in replica.calls_logged()}
    closes = {host.joined.call: "moved", guest.joined.call: "moved", session.ready.session: "done"}
    assert {call: line["close"] for call, line in lines.items()} == closes
    assert {"round_trip_ms": 600, "concealed": 2, "payload_out": 5}.items() <= lines[guest.joined.call].items()
    log = replica.log.read_text()
    assert not [text for text in (TOKEN, SECRET, ROOM, host.joined.key, guest.joined.ticket, "Hostname") if text in log]
    assert {json.loads(line)["level"] for line in log.splitlines()[2:]} == {"info"}


@pytest.mark.parametrize(("number", "drain_seconds"), [(signal.SIGTERM, 0), (signal.SIGINT, 600)])
async def test_a_caller_who_stays_is_closed_when_time_is_up(join, tmp_path, number, drain_seconds):
    with Replica(tmp_path, no_token=1, drain_seconds=drain_seconds) as replica:
        caller = await join(replica.url)
        replica.process.send_signal(number)
        assert await refusal(caller.receive()) is Close.RESTART
        await asyncio.to_thread(replica.process.wait, 20)
    assert [line["close"] for line in replica.calls_logged()] == ["restart"]


async def test_a_second_sigterm_ends_the_drain(join, tmp_path):
    with Replica(tmp_path, no_token=1, drain_seconds=600) as replica:
        caller = await join(replica.url)
        replica.process.terminate()
        assert await caller.receive() == Move()
        replica.process.terminate()
        assert await refusal(caller.receive()) is Close.RESTART
        await asyncio.to_thread(replica.process.wait, 20)
