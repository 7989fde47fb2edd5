"""A trunk whose WebSocket stalls, is cut or is replaced, in simulated time."""

import random

import pytest

from contextcodec.gateway.trunk.protocol import VERSION_1
from tests.gateway.rig import World, line_audio
from tests.gateway.test_audio import press
from tests.gateway.test_last_words import buzz, loud_ms

DIAL_1 = (
    "93a46469616c0285a463616c6ca83031323361626364a66e756d626572a3363030a663616c6c6572a3313031a46e616d65a0a4686f707309"
)
ANSWER_1, KEY_1 = "93a6616e737765720280", "93a36b65790281a36b6579a135"
SPEECH_1 = "006010080b0100020000000004d00000000c80"


def ends_with(world, phone, text, within_s=0.2):
    bye = phone.expect("BYE", within_s)
    assert bye["Reason"].startswith("Q.850;cause=38;")
    assert text in bye["Reason"]
    phone.reply(bye, 200)


def keep_talking(world, seconds):
    """With few ticks, and enough RTP that the phones are not taken for dead."""
    for _ in range(seconds):
        for phone in world.phones:
            phone.speak(b"\xff" * 160)
        world.skip(1)


@pytest.mark.parametrize("seed", range(3))
def test_keys_arrive_once_and_in_order_however_the_socket_is_cut(bundle, seed):
    world, chance = World(bundle, delay_s=0.1), random.Random(seed)
    world.call()
    codes = {phone: [chance.randrange(10) for _ in range(15)] for phone in world.phones}
    for phone in world.phones:
        for code in codes[phone]:
            press(phone, code, 60)
    while world.a.outgoing:
        world.run(chance.choice((0.02, 0.06, 0.12, 0.3)))
        world.wire.stalled = chance.random() < 0.3
        if chance.random() < 0.5:
            world.wire.cut()
    world.wire.stalled = False
    world.run(3)
    assert world.wire.connections > 2
    for talker, listener in (world.phones, world.phones[::-1]):
        assert [int(key) for key, _ in listener.presses()] == codes[talker]
        assert min(length_ms for _, length_ms in listener.presses()) >= 80


def test_a_call_outlasts_a_fade_of_80_s_though_a_phone_sends_no_rtp(world):
    world.call()
    world.wire.fade(True)
    for _ in range(80):
        world.a.speak(b"\xff" * 160)
        world.skip(1)
        while world.b.inbox:
            world.b.reply(world.b.expect("OPTIONS"), 200)
    world.wire.fade(False)
    world.run(1.2)
    world.b.packets.clear()
    world.a.speak(line_audio(buzz(25)))
    world.run(1.6)
    assert loud_ms(world.b) == pytest.approx(1000, abs=80)


def test_calls_end_with_a_cause_after_90_s_and_the_trunk_comes_back(world):
    world.call()
    world.wire.fade(True)
    keep_talking(world, 88)
    assert not any(phone.inbox for phone in world.phones)
    keep_talking(world, 2)
    for phone in world.phones:
        while len(phone.inbox) > 1:
            phone.inbox.pop()  # The BYE again.
        ends_with(world, phone, "out of contact")
    world.a.invite()
    world.a.refused(503)
    world.wire.fade(False)
    world.assert_nothing_lingers()
    world.call()


@pytest.mark.parametrize("restarted", [0, 1])
def test_a_gateway_that_has_restarted_ends_its_calls_at_once(bundle, restarted):
    world = World(bundle)
    world.call()
    world.wire.cut()
    world.restart(restarted)
    ends_with(world, world.phones[1 - restarted], "has restarted")
    world.assert_nothing_lingers()
    world.call()


def test_a_hang_up_in_an_outage_is_delivered_after_it(world):
    world.call()
    world.wire.fade(True)
    world.a.request("BYE")
    world.a.expect(200)
    keep_talking(world, 20)
    world.wire.fade(False)
    world.b.reply(world.b.expect("BYE"), 200)
    world.assert_nothing_lingers()


@pytest.mark.parametrize("cut", [False, True])
@pytest.mark.parametrize("way", [1, -1])
def test_a_dial_that_is_held_up_fails_over_and_never_rings(world, cut, way):
    caller, _ = world.phones[::way]
    world.wire.stalled = True
    caller.invite()
    world.skip(4)
    assert "in time" in caller.refused(503, within_s=2.5)["Reason"]
    if cut:
        world.wire.cut()
    world.wire.stalled = False
    world.assert_nothing_lingers()  # Such as an INVITE.
    world.call()


def test_a_dial_that_is_held_up_briefly_rings(world):
    world.wire.stalled = True
    world.a.invite()
    world.skip(3)
    world.wire.cut()
    world.wire.stalled = False
    world.b.expect("INVITE")


def test_a_clock_that_stood_still_spoils_one_dial_at_most(world):
    world.skip(40)
    world.gateways[0].trunks["far"].link._epoch += 30
    world.a.invite()
    world.a.refused(503)
    world.call()


def test_a_gateway_of_version_1_gets_the_messages_that_it_knows(bundle):
    """The bytes are those of version 0.1.0."""
    world = World(bundle, subprotocol=VERSION_1)
    trunk, sent = world.gateways[1].trunks["far"], world.wire.carried
    world.wire.stalled = True
    for data in (DIAL_1, KEY_1, SPEECH_1):
        trunk.receive(bytes.fromhex(data), world.now)
    world.run(0.2)
    assert [data.hex() for data in sent] == [ANSWER_1, KEY_1, SPEECH_1]
    world.wire.cut()
    assert not world.gateways[1].router.calls
