"""A trunk's speech in datagrams, and what it makes of its link, in simulated time."""

import random

import pytest

from contextcodec.gateway.signals import Ceiling, Vacate
from contextcodec.gateway.trunk.protocol import SPEECH, Start
from contextcodec.gateway.trunk.streams import EARLY_S, REST_S, Arrivals, Departures
from contextcodec.streaming.call.talkspurts import Speech
from tests.gateway.rig import World, line_audio
from tests.gateway.test_audio import press
from tests.gateway.test_last_words import Meeting, buzz, loud_ms

THIN = {"delay_s": 0.3, "bitrates": (9600, 9600)}


def settled(bundle, **options):
    """Once the link has been measured."""
    world = World(bundle, **options)
    world.run(12)
    return world


def trunk(world, end=0):
    return world.gateways[end].trunks["far"]


def counts(world, end):
    (line,) = world.gateways[end].media.rows
    return line.mixer.counts


def call_until_refused(world, caller=0):
    near, far = world.phones[caller], world.phones[1 - caller]
    for count in range(30):
        near.invite()
        while not (far.inbox or [text for text in near.inbox if text.kind != "100"]):
            world.run(0.02)
        if not far.inbox:
            assert near.refused(486)["Reason"] == 'Q.850;cause=34;text="the link has no room for another call"'
            return count
        far.reply(far.expect("INVITE"), 200, far.sdp())
        far.expect("ACK")
        near.expect(200, within_s=2)
        near.request("ACK")
    pytest.fail("no call was refused")


def test_speech_moves_to_the_socket_and_back_with_none_lost_or_repeated(bundle):
    room = Meeting(bundle, delay_s=0.05)
    wire, heard, carriers = room.world.wire, [], []
    room.hear = lambda _seat, speech: heard.extend(range(speech.first, speech.first + len(speech.frames)))
    room.world.a.speak(line_audio(buzz(110)) + bytes(4000) + line_audio(buzz(110)) + bytes(4000) + line_audio(buzz(90)))
    for udp, seconds in ((True, 1), (False, 7), (True, 4)):
        wire.udp = udp
        room.world.run(seconds)
        carriers.append(trunk(room.world).link.record.carrier)
    assert carriers == ["srtp", "websocket", "srtp"]
    assert len(heard) == len(set(heard)) > 250
    assert sorted(heard) == list(range(min(heard), max(heard) + 1))


def test_speech_is_heard_as_a_fade_ends_while_tcp_is_still_down(bundle):
    world = settled(bundle, **THIN)
    world.call()
    world.wire.fade(True)
    for _ in range(45):
        world.a.speak(b"\xff" * 160)
        world.skip(1)
    world.wire.udp = True
    world.b.packets.clear()
    world.a.speak(line_audio(buzz(50)))
    world.run(1.5)
    assert loud_ms(world.b) > 500
    assert not trunk(world).is_up


@pytest.mark.parametrize("way", [1, -1])
def test_a_socket_that_is_dead_while_datagrams_flow_is_replaced_for_a_key(bundle, way):
    world = settled(bundle, **THIN)
    world.call()
    world.run(2)
    world.wire.dead = world.wire.sockets
    talker, listener = world.phones[::way]
    press(talker, 7, 60)
    world.run(10)
    assert ([key for key, _ in listener.presses()], world.wire.connections) == (["7"], 2)


@pytest.mark.parametrize("dead", [False, True])
def test_a_new_address_has_the_socket_tested_at_once(bundle, dead):
    world = settled(bundle, **THIN)
    world.call()
    world.run(4)
    world.wire.dead = world.wire.sockets if dead else None
    world.wire.datagrams[0].challenges += 1
    world.run(4)
    assert world.wire.connections == 1 + dead


def test_a_listener_s_new_address_gets_new_keys(world):
    old = list(world.wire.datagrams)
    world.wire.cut()
    world.run(0.1)
    assert world.wire.datagrams == old
    world.wire.host = "192.0.2.3"
    world.wire.cut()
    world.run(2)
    assert not set(world.wire.datagrams) & set(old)
    assert all(datagrams.path.carrying for datagrams in world.wire.datagrams)


def test_first_words_that_overtake_the_answer_are_heard(bundle):
    world = settled(bundle)
    invite = world.ring()
    world.wire.stalled = True
    world.b.reply(invite, 200, world.b.sdp())
    world.b.expect("ACK")
    world.b.speak(line_audio(buzz(15)))
    world.run(1)
    world.wire.stalled = False
    world.a.expect(200)
    world.a.request("ACK")
    world.run(2)
    assert loud_ms(world.a) > 450  # They are late, and so are played faster.
    assert counts(world, 0)["played"] + counts(world, 0)["trimmed"] >= 15


def test_last_words_that_trail_the_hang_up_are_heard_and_enter_no_other_call(bundle):
    world = settled(bundle)
    world.call()
    world.wire.datagram_lag_s = 0.6
    world.a.speak(line_audio(buzz(25)))
    world.run(1)
    world.a.request("BYE")
    world.a.expect(200)
    world.b.reply(world.b.expect("BYE", within_s=2), 200)
    assert world.gateways[1].monitor.totals().played >= 25
    assert loud_ms(world.b) == pytest.approx(1000, abs=100)


def test_a_seat_s_last_words_trail_into_no_other_stream(bundle):
    room = Meeting(bundle)
    room.world.wire.datagram_lag_s = 0.5
    room.talk(20, size=4, after=600)
    room.tell(Vacate(3))
    room.talk(40, size=4)
    room.run(2)
    assert room.at_phone() == {"played": 60}


@pytest.mark.parametrize("seed", range(5))
def test_speech_never_enters_another_call_however_late_the_signals_are(seed):
    """Each frame holds the number of its call."""
    chance, signals, flying, heard = random.Random(seed), [], [], []
    departures = Departures(lambda *start: signals.append(start))
    arrivals = Arrivals(lambda channel, _seat, speech: heard.append((channel, speech.frames[0])), lambda _: None)
    calls, delivered, used, stalled_until = {0, 1}, 0, set(), 0
    for step in range(4000):
        now = step / 10
        if chance.random() < 0.05:
            calls.remove(over := chance.choice(sorted(calls)))
            calls.add(step + 2)
            signals.append((over, None))
            departures.stop(over, None, len(signals))
        for call in calls:
            used.add(stream := departures.use(call, 0, now))
            flying.append((now + chance.uniform(0, REST_S - EARLY_S - 0.2), stream, Speech(step // 8, 1000, (call,))))
        stalled_until = now + chance.uniform(0, 30) if chance.random() < 0.005 else stalled_until
        while now >= stalled_until and delivered < len(signals):
            (channel, start), delivered = signals[delivered], delivered + 1
            arrivals.start(channel, start, now) if isinstance(start, Start) else arrivals.stop(channel, None)
        for _, stream, speech in [entry for entry in flying if entry[0] <= now]:
            arrivals.speech(stream, speech, now)
        flying = [entry for entry in flying if entry[0] > now]
        departures.tick(now, delivered)
        arrivals.tick(now)
    assert len(heard) > 1000
    assert len(used) < 60
    assert all(channel == said_in for channel, said_in in heard)


@pytest.mark.parametrize(
    ("options", "calls", "plan"),
    [
        ({}, 3, (2, 1000)),
        ({"delay_s": 0.3}, 3, (2, 1000)),
        (THIN, 1, (4, 1000)),
        (THIN, 10, (10, 500)),
        (THIN | {"udp": False}, 1, (10, 1000)),
        (THIN | {"top": "bitrate = 500", "trunk": "packet_ms = 320"}, 1, (8, 500)),
        ({"top": "bitrate = 500", "trunk": "packet_ms = 40"}, 1, (1, 500)),
    ],
)
def test_packets_and_bit_rate_suit_the_link_unless_they_are_set(bundle, options, calls, plan):
    world = settled(bundle, **options)
    for _ in range(calls):
        world.call()
    world.run(1)
    for gateway in world.gateways:
        assert {(line.call.other(line).packet_frames, line.sender.bitrate) for line in gateway.media.rows} == {plan}


@pytest.mark.parametrize(
    ("options", "calls"),
    [
        (THIN, 11),
        (THIN | {"bitrates": (2400, 2400), "top": "bitrate = 1000"}, 1),
        (THIN | {"top": "bitrate = 1000"}, 6),
        (THIN | {"bitrates": (64000, 4800)}, 4),
        (THIN | {"bitrates": (4800, 64000), "udp": False}, 1),
    ],
)
@pytest.mark.parametrize("caller", [0, 1])
def test_a_call_that_either_direction_cannot_carry_is_refused(bundle, options, calls, caller):
    assert call_until_refused(settled(bundle, **options), caller) == calls


def test_a_ceiling_beyond_the_trunk_reaches_the_talker(bundle):
    room = Meeting(bundle)
    (line,) = room.world.gateways[0].media.rows
    for bitrate in (500, 1000):
        room.tell(Ceiling(bitrate))
        room.run(0.2)
        assert line.sender.bitrate == bitrate


def test_loss_is_repaired_and_shown(bundle):
    world = settled(bundle, loss=0.05, **THIN)
    world.call()
    for _ in range(8):
        world.a.speak(line_audio(buzz(100)) + b"\xff" * 800)
    world.run(35)
    assert counts(world, 1)["concealed"] < 0.02 * counts(world, 1)["played"]
    assert 0.02 < trunk(world).link.record.link_loss < 0.15
    assert not any(data.startswith(SPEECH) for data in world.wire.carried)


def test_an_idle_trunk_keeps_its_bindings_open_with_few_packets(bundle):
    world = settled(bundle, **THIN)
    world.wire.udp = False  # One end has to ask, and the answer puts the two in step.
    world.run(32)
    world.wire.udp = True
    world.run(20)
    wire, seen, chance = world.wire, [], random.Random(0)
    for _ in range(600):
        wire.datagram_lag_s = chance.uniform(0, 0.2)
        world.run(1)
        seen.append((len(wire.sent), len(wire.carried)))
    assert all(later[0] >= earlier[0] + 2 for earlier, later in zip(seen, seen[27:], strict=False))
    assert all(later[1] >= earlier[1] + 2 for earlier, later in zip(seen, seen[52:], strict=False))
    assert seen[-1][0] - seen[0][0] <= 50
    assert seen[-1][1] - seen[0][1] <= 24
