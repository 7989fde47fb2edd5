"""Calls through a real server. Audio runs in simulated time, so a busy machine cannot spoil it."""

import asyncio
import dataclasses
import socket
from contextlib import ExitStack

import msgpack
import numpy as np
import pytest
from websockets.asyncio.server import serve

from contextcodec import roundtrip
from contextcodec.client import room
from contextcodec.client.call import Call
from contextcodec.client.channel import Channel
from contextcodec.server.runner import background_server
from contextcodec.server.settings import Settings
from contextcodec.streaming.call.invite import parse_invite
from contextcodec.streaming.protocol import Caller, Close, Joined, Ping, SessionError, serialise
from tests.client.calls import calling, heard_frames, names, say, until
from tests.replicas import replicas
from tests.support import FRAME, SECRET, TOKEN, serving, stoi


def assert_whole(speech, heard):
    """Call it after hanging up: it holds the event loop, and so the heartbeats."""
    whole = speech[:32000]
    best = max(stoi(whole, heard[delay:][:32000]) for delay in range(0, 12000, 160))
    assert best > stoi(whole, roundtrip(speech)[:32000]) - 0.03


async def test_a_fast_caller_and_a_thin_one_hear_each_other(server, bundle, speech):
    link = parse_invite(server)
    async with calling(link, bundle, "Fast") as fast, calling(link, bundle, "Thin", "thin") as thin:
        await until(lambda: names(fast) == ["Thin"] and names(thin) == ["Fast"])
        received, sent = thin.connection.wire_bytes[1], fast.connection.wire_bytes[0]
        to_thin = await say(fast, thin, speech)
        assert thin.connection.wire_bytes[1] - received < (fast.connection.wire_bytes[0] - sent) / 2
        to_fast = await say(thin, fast, speech)
        thin.set_muted(True)
        await until(lambda: all(caller.muted for caller in fast.mixer.callers.values()))
    assert_whole(speech, to_thin)
    assert_whole(speech, to_fast)


async def test_hanging_up_sends_the_unfinished_packet(server, bundle):
    link, received = parse_invite(server), []
    async with calling(link, bundle, "Staying") as staying:
        staying.mixer.push = lambda _seat, packet: received.append(packet)
        async with calling(link, bundle, "Leaving", "thin") as leaving:
            await until(lambda: names(leaving))
            leaving.capture(np.sin(np.arange(3 * FRAME, dtype=np.float32)) / 4)
        await until(lambda: "Leaving has left." in staying.news)
    assert [(len(packet.frames), packet.last) for packet in received] == [(3, True)]


async def test_loopback_earns_the_fast_profile(server, bundle, monkeypatch):
    monkeypatch.setattr(room, "PING_S", 0.01)
    async with calling(parse_invite(server), bundle, "Auto", "auto") as call:
        assert call.connection.profile.name == "thin"
        await until(lambda: call.connection.profile.name == "fast")


async def test_a_guest_needs_only_the_link_and_both_outlive_a_restart(bundle, speech):
    with ExitStack() as servers:
        url = servers.enter_context(serving(require_token=True))
        async with calling(dataclasses.replace(parse_invite(url), token=TOKEN), bundle, "Host") as host:
            await host.started.wait()
            shared = host.news[1].removeprefix("Share this link: ")
            assert TOKEN not in shared
            async with calling(parse_invite(shared), bundle, "Guest") as guest:
                await until(lambda: names(host) == ["Guest"])
                await asyncio.to_thread(servers.close)
                await until(lambda: not host.connection.joined and not guest.connection.joined)
                host.capture(np.pad(speech, (0, 20 * FRAME)))
                assert host.connection.frames_skipped > 50
                port = int(url.rpartition(":")[2])
                servers.enter_context(background_server(Settings(SECRET, port=port, require_token=True)))
                await until(lambda: all(call.connection.joined and names(call) for call in (host, guest)))
                assert (names(host), names(guest)) == (["Guest"], ["Host"])
                heard = await say(guest, host, speech)
    assert_whole(speech, heard)
    ids = [line.split()[-1] for line in guest.news if "the room as call" in line]
    assert ids == [ids[0]] * 2


async def test_a_call_stays_on_a_draining_server_until_it_can_move(bundle, speech, monkeypatch):
    attempts, open_channel = [], room.open_channel
    monkeypatch.setattr(room, "open_channel", lambda *terms: attempts.append(1) or open_channel(*terms))
    with replicas() as servers:
        link = parse_invite(servers.url)
        async with calling(link, bundle, "One") as one, calling(link, bundle, "Other") as other:
            await until(lambda: names(one) and names(other))
            servers.drain()
            await until(lambda: len(attempts) >= 6)
            before = await say(one, other, speech)
            servers.switch()
            await until(lambda: not servers.old.is_alive() and names(one) and names(other))
            after = await say(other, one, speech)
    assert not [line for line in one.news + other.news if "down" in line]
    assert_whole(speech, before)
    assert_whole(speech, after)


async def test_pings_report_each_played_frame_once(bundle, speech, monkeypatch):
    reports, send = [], Channel.send

    async def watched(channel, message):
        reports.extend([message.report] if isinstance(message, Ping) and message.report else [])
        await send(channel, message)

    monkeypatch.setattr(Channel, "send", watched)
    monkeypatch.setattr(room, "PING_S", 0.2)
    with serving(datagrams=False) as url:
        async with calling(parse_invite(f"{url}/#room=echo"), bundle, "Alone") as call:
            await until(lambda: names(call))
            await say(call, call, speech)
            await until(lambda: sum(report.played for report in reports) == heard_frames(call) > 50)
    assert min(report.round_trip_ms for report in reports) > 0
    assert reports[-1].buffer_ms == call.mixer.delay_ms


async def test_a_refusal_or_a_missing_server_is_an_error_and_not_a_wait(bundle):
    with serving(require_token=True) as url, socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        for address, code in (
            (url, Close.UNAUTHORISED),
            (f"{url}/#token=wrong", Close.UNAUTHORISED),
            (f"ws://127.0.0.1:{unheard.getsockname()[1]}", Close.VANISHED),
        ):
            with pytest.raises(SessionError) as caught:
                await Call(parse_invite(address), bundle).connection.run()
            assert caught.value.code is code


async def test_an_unknown_message_is_passed_over_and_only_a_final_code_ends_the_call(bundle):
    """The room is simulated, as a later server or a proxy might behave."""
    codes = [4999, 1000, Close.BAD_MESSAGE]

    async def later_room(socket):
        await socket.recv()
        await socket.send(serialise(Joined(1, "session", 0)))
        await socket.send(msgpack.packb({"type": "weather", "wind": 7}))
        await socket.send(serialise(Caller(1, str(len(codes)), "Other", False)))
        await socket.close(codes.pop(0))

    async with serve(later_room, "127.0.0.1", 0) as listener:
        news, url = [], f"ws://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        with pytest.raises(SessionError) as ended:
            await Call(parse_invite(url), bundle, on_news=news.append).connection.run()
    assert (ended.value.code, codes, news.count("Other is here.")) == (Close.BAD_MESSAGE, [], 3)
