"""Hosts and their orders, over real sockets."""

import secrets
import time
from contextlib import AsyncExitStack

import pytest

from contextcodec.client.channel import open_channel
from contextcodec.server.rooms.names import distinct_name
from contextcodec.streaming.protocol import (
    Action,
    Caller,
    Close,
    Join,
    Left,
    Order,
    Ping,
    Pong,
    Standing,
    Update,
    Voice,
)
from tests.server.rooms.test_participant import WORD, next_of, refusal
from tests.support import TOKEN, serving

ROOM = "0123456789abcdef" * 2
HOST = {"token": TOKEN, "host": True}


@pytest.fixture
async def join(bundle):
    async def enter(url, room=ROOM, **fields):
        channel = await stack.enter_async_context(open_channel(f"{url}/v1/rooms/{room[:8]}", 30))
        channel.bitrates = bundle.manifest.bitrates
        fields = {"caller": secrets.token_hex(8), "profile": "fast", "datagrams": [], **fields}
        await channel.send(Join(1, bundle.manifest.id, room, **fields))
        channel.joined, channel.caller = await channel.receive(), fields["caller"]
        channel.standing = await next_of(channel, Standing) if fields["datagrams"] is not None else None
        return channel

    async with AsyncExitStack() as stack:
        yield enter


@pytest.fixture
def url():
    with serving(require_token=True) as url:
        yield url


async def order(host, action, guest=None):
    await host.send(Order(action, guest and guest.joined.session))
    host.standing = await next_of(host, Standing)


def again(channel):
    """What a caller brings to join again."""
    return {"caller": channel.caller, "key": channel.standing.ticket, "rules": channel.standing.rules}


async def test_only_the_token_makes_a_host_and_only_a_host_gives_orders(url, join):
    host = await join(url, **HOST)
    guest = await join(url, key=host.joined.key, host=True)
    phone = await join(url, token=TOKEN)
    assert [each.standing.host for each in (host, guest, phone)] == [True, False, False]
    await guest.send(Order(Action.LOCK))
    assert await refusal(next_of(guest, Pong)) is Close.BAD_MESSAGE


async def test_a_muted_guest_is_not_heard_whatever_it_sends_or_however_it_rejoins(url, join):
    host = await join(url, **HOST)
    guest = await join(url, key=host.joined.key)
    await order(host, Action.MUTE, guest)
    guest = await join(url, **again(guest))
    assert guest.standing.silenced
    for message in (Update("fast", False), Voice(0, WORD), Ping(1)):
        await guest.send(message)
    await next_of(guest, Pong)
    await host.send(Ping(2))
    while not isinstance(message := await host.receive(), Pong):
        assert not isinstance(message, Voice)
    await order(host, Action.UNMUTE, guest)
    await guest.send(Voice(0, WORD))
    assert (await next_of(host, Voice)).packet == WORD


async def test_a_locked_room_takes_back_only_its_members_and_hosts(url, join):
    host = await join(url, **HOST)
    earlier, member, rogue = [await join(url, key=host.joined.key) for _ in range(3)]
    await earlier.send(Order(Action.LOCK))
    await next_of(host, Left)
    await order(host, Action.LOCK)
    await order(host, Action.REMOVE, rogue)
    assert await refusal(next_of(rogue, Pong)) is Close.REMOVED
    assert await refusal(join(url, **again(rogue))) is Close.REMOVED
    for way in (again(earlier), {"key": host.joined.key}, {"token": TOKEN}):
        assert await refusal(join(url, **way)) is Close.LOCKED
    assert await refusal(join(url, key=host.joined.key, datagrams=None)) is Close.UNAUTHORISED
    assert (await join(url, **again(member))).standing.locked
    await join(url, **HOST)
    await order(host, Action.UNLOCK)
    await join(url, key=host.joined.key)


async def test_a_replaced_link_stops_working_and_those_inside_stay(url, join):
    host = await join(url, **HOST)
    member, rogue = [await join(url, key=host.joined.key) for _ in range(2)]
    await order(host, Action.REMOVE, rogue)
    await order(host, Action.RELINK)
    while (await next_of(member, Standing)).key:
        pass
    assert await refusal(join(url, key=host.joined.key)) is Close.EXPIRED
    assert await refusal(join(url, "echo", key=host.joined.key, invite=ROOM)) is Close.EXPIRED
    for forged in (
        f"{host.joined.key}-1",
        f"{host.joined.key}-0",
        host.standing.key[:-1] + "2",
        host.standing.key[:-2],
    ):
        assert await refusal(join(url, key=forged)) is Close.UNAUTHORISED
    assert (await join(url, **again(member))).standing.key == ""
    newcomer = await join(url, key=host.standing.key)
    assert newcomer.standing.key == host.standing.key
    assert (await join(url, **again(newcomer))).standing.key is None


@pytest.mark.parametrize("action", [Action.LOCK, Action.RELINK])
async def test_a_removed_guest_stays_out_after_a_restart(join, tmp_path, action):
    with serving(require_token=True, rules_folder=tmp_path) as url:
        host = await join(url, **HOST)
        rogue = await join(url, key=host.joined.key)
        await order(host, Action.REMOVE, rogue)
        await order(host, action)
    shut = Close.LOCKED if action is Action.LOCK else Close.EXPIRED
    with serving(require_token=True, rules_folder=tmp_path) as url:
        assert await refusal(join(url, key=host.joined.key)) is shut
        assert await refusal(join(url, **again(rogue))) is Close.REMOVED
    # A replica with no folder learns from the host, and puts the guest out before the host has a seat.
    with serving(require_token=True) as url:
        early = await join(url, key=host.joined.key)
        back = await join(url, **again(host), **HOST)
        assert await refusal(next_of(early, Caller)) is shut
        assert back.joined.seat == 0
        assert await refusal(join(url, key=host.joined.key)) is shut
    assert ROOM not in str(list(tmp_path.iterdir()))


async def test_old_forged_or_another_room_s_rules_change_nothing(url, join):
    host, other = await join(url, **HOST), await join(url, "f" * 32, **HOST)
    await order(host, Action.UNLOCK)
    old = host.standing.rules
    await order(host, Action.LOCK)
    await order(other, Action.UNLOCK)
    for rules in (old, other.standing.rules, old[:18] + b"\x7f" + old[19:], b"x"):
        assert await refusal(join(url, key=host.joined.key, rules=rules)) is Close.LOCKED


async def test_the_host_gets_into_a_room_that_a_guest_has_filled(join):
    with serving(require_token=True, max_callers=8) as url:
        key = (first := await join(url, token=TOKEN, name="Ann")).joined.key
        guests = [await join(url, key=key, name=" ann") for _ in range(7)]
        host = await join(url, name="Ann", **HOST)
        assert await refusal(next_of(guests[-1], Pong)) is Close.ROOM_FULL
        assert len({each.standing.name.lower() for each in (first, *guests[:-1], host)}) == 8
        while not (caller := await next_of(first, Caller)).host:
            pass
        assert caller.name == host.standing.name


async def test_a_ticket_outlasts_its_link_only_for_a_caller_who_stays(join, monkeypatch):
    now = time.time()
    with serving(require_token=True, link_lifetime_s=100) as url:
        host = await join(url, **HOST)
        gone, staying = [await join(url, key=host.joined.key) for _ in range(2)]
        for later_s in (400, 800):
            monkeypatch.setattr(time, "time", lambda later_s=later_s: now + later_s)
            for caller in (staying, host):
                await caller.send(Ping(1))
                caller.standing = await next_of(caller, Standing)
        assert (staying.standing.key_s, host.standing.key_s) == (0, 100)
        assert await refusal(join(url, **again(gone))) is Close.EXPIRED
        await join(url, **again(staying))
        await join(url, key=host.standing.key)


async def test_a_guest_s_key_opens_the_echo_test(url, join):
    key = (await join(url, **HOST)).joined.key
    guest = await join(url, "echo", key=key, invite=ROOM)
    await join(url, "echo", **again(guest), invite=ROOM)
    assert await refusal(join(url, "echo", key=key, invite="f" * 32)) is Close.UNAUTHORISED
    assert await refusal(join(url, "f" * 32, key=key, invite=ROOM)) is Close.UNAUTHORISED


async def test_each_way_of_being_refused_has_its_own_words(url, join):
    key = (await join(url, **HOST)).joined.key
    for fields, words in (
        ({"key": key[:-3]}, "damaged"),
        ({"key": key + "."}, "damaged"),
        ({"token": "x"}, "is wrong"),
        ({}, "needs"),
    ):
        with pytest.raises(Exception, match=words):
            await join(url, **fields)


def test_names_that_look_alike_are_told_apart():
    assert [distinct_name(name, ["Ann", "Ann (2)"]) for name in ("ANN", "A\u200dnn", "\uff21nn", "Anne", "")] == [
        "ANN (3)",
        "A\u200dnn (3)",
        "\uff21nn (3)",
        "Anne",
        "Guest",
    ]
