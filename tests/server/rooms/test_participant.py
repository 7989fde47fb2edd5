"""Rooms over real sockets."""

import asyncio
import secrets
from contextlib import AsyncExitStack

import pytest

from contextcodec.client.channel import open_channel
from contextcodec.server.admission.load import Load
from contextcodec.server.transport.websocket import WebSocket
from contextcodec.streaming.protocol import (
    Caller,
    Close,
    End,
    Join,
    Joined,
    Left,
    Packet,
    Ping,
    Pong,
    SessionError,
    Update,
    Voice,
)
from tests.support import metric, serving

WORD = Packet(5, 1000, b"hello")


@pytest.fixture
async def join(server, bundle):
    """Joins one room, which is this test's own, and returns the channel."""
    own_room = secrets.token_hex(16)

    async def enter(url=server, room=own_room, route=None, **fields):
        channel = await stack.enter_async_context(open_channel(f"{url}/v1/rooms/{route or room[:8]}", 30))
        channel.bitrates = bundle.manifest.bitrates
        fields = {"model": bundle.manifest.id, "caller": secrets.token_hex(8), "profile": "fast", **fields}
        await channel.send(Join(1, room=room, **fields))
        assert isinstance(await channel.receive(), Joined)
        return channel

    async with AsyncExitStack() as stack:
        yield enter


async def refusal(attempt):
    with pytest.raises(SessionError) as caught:
        await attempt
    return caught.value.code


async def next_of(channel, kind):
    while not isinstance(message := await channel.receive(), kind):
        pass
    return message


async def test_callers_see_and_hear_each_other_but_not_another_room(join):
    stranger = await join(room=secrets.token_hex(16))
    first, second = await join(name="First"), await join(name="Second", muted=True)
    assert (await second.receive()).name == "First"
    arrival = await first.receive()
    assert (arrival.seat, arrival.name, arrival.muted) == (1, "Second", True)
    await second.send(Update("fast", False))
    assert await first.receive() == Caller(1, arrival.session, "Second", False, 1)
    await second.send(Voice(7, WORD))  # A caller cannot speak from another's seat.
    await second.send(End())
    assert [await first.receive(), await first.receive()] == [Voice(1, WORD), Left(1)]
    assert await refusal(second.receive()) is Close.DONE
    await stranger.send(Ping(9))
    assert await stranger.receive() == Pong(9)


async def test_the_echo_room_is_private(join):
    one, other = await join(room="echo"), await join(room="echo")
    await one.send(Voice(0, WORD))
    assert await next_of(one, Voice) == Voice(1, WORD)
    await other.send(Ping(1))
    assert [(await other.receive()).name, await other.receive()] == ["Echo", Pong(1)]


async def test_a_full_room_refuses_a_ninth_but_takes_back_its_own(join):
    first = await join(caller="a" * 16)
    for _ in range(7):
        await join()
    assert await refusal(join()) is Close.ROOM_FULL
    await join(caller="a" * 16)
    assert await refusal(next_of(first, Pong)) is Close.REPLACED


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"model": "0" * 16}, Close.WRONG_MODEL),
        ({"room": "kitchen"}, Close.BAD_HANDSHAKE),
        ({"route": "echo"}, Close.BAD_HANDSHAKE),
        ({"name": "x" * 41}, Close.BAD_HANDSHAKE),
        ({"caller": "1"}, Close.BAD_HANDSHAKE),
        ({"muted": 1}, Close.BAD_HANDSHAKE),
        ({"profile": "warp"}, Close.BAD_MESSAGE),
    ],
)
async def test_a_bad_join_is_refused(join, fields, code):
    assert await refusal(join(**fields)) is code


@pytest.mark.parametrize(
    "message",
    [WORD, Left(0), Update("warp", False), *(Voice(0, Packet(0, 1000, bytes(size))) for size in (0, 3, 140))],
)
async def test_a_bad_message_closes_only_its_sender(join, message):
    other, sender = await join(), await join()
    await sender.send(message)
    assert await refusal(next_of(sender, Pong)) is Close.BAD_MESSAGE
    assert await next_of(other, (Left, Voice)) == Left(1)


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("\x1b[2J\r\n\x9b\u202e", r"\x1b[2J\r\n\x9b\u202e"),
        ("<img onerror=alert(1)>", "<img onerror=alert(1)>"),
        ("می\u200cشود 李", "می\u200cشود 李"),
        ("  ", "Guest"),
    ],
)
async def test_a_name_is_passed_on_as_text(join, name, shown):
    other = await join(name="Other")
    await join(name=name)
    assert (await other.receive()).name == shown


async def test_a_caller_with_no_heartbeat_is_closed_and_the_room_is_freed(join):
    with serving(heartbeat_timeout_s=0.2) as url:
        assert await refusal((await join(url)).receive()) is Close.TIMEOUT
        assert metric(url, "rooms") == metric(url, "sessions", mode="room") == 0


async def test_a_full_server_says_so(join):
    with serving(max_callers=1) as url:
        caller = await join(url)
        assert await refusal(join(url, "echo")) is Close.BUSY
        await caller.send(End())
        await refusal(caller.receive())


async def test_a_listener_whose_socket_is_stuck_holds_nobody_back(join, monkeypatch):
    """Kernel buffers would take hours of frames to fill, so the stuck socket is simulated."""
    sockets = []

    def writable(socket):
        sockets.append(socket)
        return socket is not sockets[0]

    monkeypatch.setattr(WebSocket, "writable", property(writable, lambda *_: None), raising=False)
    _, talker, listener = await join(), await join(), await join()
    for number in range(100):
        packet = Packet(4 * number + 1, 1000, b"hello")
        await talker.send(Voice(0, packet))
        assert await next_of(listener, Voice) == Voice(1, packet)


async def test_a_server_at_its_full_load_opens_no_room_but_lets_a_call_s_party_in(join, monkeypatch):
    await join()
    monkeypatch.setattr(Load, "full", True)
    assert await refusal(join(room="echo")) is Close.BUSY
    assert (await next_of(await join(), Caller)).seat == 0


async def test_control_messages_are_read_at_ten_a_second_after_a_burst(join):
    caller, clock = await join(), asyncio.get_running_loop().time
    started = clock()
    for number in range(22):
        await caller.send(Ping(number))
        assert (await next_of(caller, Pong)).number == number
    assert clock() - started > 0.5
