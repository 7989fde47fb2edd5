"""No speech is lost where a stream starts or ends, in simulated time. The room is simulated too."""

from collections import Counter

import numpy as np
import pytest

from contextcodec.gateway.legs import Leg
from contextcodec.gateway.signals import Answer, Dial, Vacate
from contextcodec.streaming.arrays import level_dbfs
from contextcodec.streaming.call.mixer import Mixer
from contextcodec.streaming.call.sender import Sender
from tests.gateway.rig import World, from_line, line_audio
from tests.gateway.test_audio import press
from tests.support import FRAME


def buzz(frames):
    """It has no pause that a jitter buffer could shed."""
    return (np.arange(frames * FRAME) % 100 / 400 - 0.125).astype(np.float32)


def loud_ms(phone):
    return 10 * sum(level_dbfs(piece) > -35 for piece in from_line(phone.heard()).reshape(-1, 160))


class Meeting(Leg):
    """A phone's call to a room at its own gateway, or at the far one. One listener in the room hears the phone."""

    packet_frames = 1

    def __init__(self, bundle, packet_ms=80, far=True, **link):
        self.world, self.listener, self._bundle = (
            World(bundle, trunk=f"packet_ms = {packet_ms}", **link),
            Mixer(bundle),
            bundle,
        )
        self.world.gateways[far].router.exits["pbx" if far else "far"] = lambda: self
        self.world.a.invite()
        self.world.a.expect(200)
        self.world.a.request("ACK")

    def take(self, signal):
        if isinstance(signal, Dial):
            self.tell(Answer())

    def hear(self, seat, speech):
        self.listener.push(seat, speech)

    def release(self):
        pass

    def run(self, seconds):
        for _ in range(round(seconds / 0.02)):
            self.world.run(0.02)
            self.listener.tick()
            self.listener.tick()

    def talk(self, frames, size=1, after=0):
        """A new caller in seat 3, who is first silent for `after` frames. No time passes after their last packet."""
        talker = Sender(self._bundle, 1000)
        talker.push(np.zeros(after * FRAME, np.float32), size)
        for count, frame in enumerate(buzz(frames).reshape(-1, FRAME), 1):
            self.run(0.04)
            for packet in talker.push(frame, size):
                self.say(3, packet._replace(last=count == frames))

    def at_phone(self):
        """The counts of the phone's jitter buffers, once it has hung up."""
        self.world.a.request("BYE")
        totals = self.world.gateways[0].monitor.totals()
        return +Counter(played=totals.played, concealed=totals.concealed, late=totals.late, shed=totals.lost)


@pytest.mark.parametrize(("packet_ms", "size"), [(80, 1), (160, 1), (320, 1), (320, 2), (320, 4), (80, 10)])
@pytest.mark.parametrize("wait_s", [0, 0.06, 0.2])
def test_a_room_s_packets_cross_a_trunk_with_nothing_concealed(bundle, packet_ms, size, wait_s):
    room = Meeting(bundle, packet_ms)
    room.run(wait_s)
    room.talk(60, size)
    room.run(1.5)
    assert room.at_phone() == {"played": 60}


@pytest.mark.parametrize(("packet_ms", "far"), [(80, True), (320, True), (80, False)])
@pytest.mark.parametrize("wait_s", [0, 0.08, 0.16, 0.24])
def test_a_phone_reaches_a_room_with_nothing_concealed(bundle, packet_ms, far, wait_s):
    room = Meeting(bundle, packet_ms, far)
    room.packet_frames = 10
    room.run(wait_s)
    room.world.a.speak(line_audio(buzz(50)))
    room.run(2)
    room.world.a.request("BYE")
    room.run(1.5)
    assert set(room.listener.counts) <= {"played", "trimmed"}
    assert room.listener.counts["played"] >= 50


@pytest.mark.parametrize("far", [False, True])
def test_a_phone_hears_all_that_a_leaver_said(bundle, far):
    room = Meeting(bundle, far=far)
    room.talk(40, size=10)
    room.tell(Vacate(3))
    room.run(1.5)
    assert room.at_phone() == {"played": 40}


@pytest.mark.parametrize("wait_s", [0, 0.04])
def test_a_seat_s_next_caller_is_heard_across_a_trunk(bundle, wait_s):
    room = Meeting(bundle)
    room.run(wait_s)
    room.talk(20, size=4, after=600)
    room.tell(Vacate(3))
    room.run(0.2)
    room.talk(40, size=4)
    room.run(1)
    assert room.at_phone() == {"played": 60}


@pytest.mark.parametrize("packet_ms", [40, 80, 320])
@pytest.mark.parametrize("way", [1, -1])
def test_the_last_words_come_before_the_bye(bundle, packet_ms, way):
    world = World(bundle, trunk=f"packet_ms = {packet_ms}")
    world.call()
    talker, listener = world.phones[::way]
    talker.speak(line_audio(buzz(25)))
    world.run(1)
    talker.request("BYE")
    talker.expect(200)
    sent = len(talker.packets)
    listener.reply(listener.expect("BYE", within_s=1.2), 200)
    assert 900 < loud_ms(listener) <= 1040  # A long first packet leaves delay to catch up on.
    assert listener.gateway.monitor.totals().played >= 25
    assert len(talker.packets) == sent
    assert not any((totals := each.monitor.totals()).concealed or totals.late for each in world.gateways)
    world.assert_nothing_lingers()


def test_the_last_keys_come_before_the_bye(world):
    world.call()
    for code in (1, 2, 11):
        press(world.a, code, 50)
    world.run(0.02 * len(world.a.outgoing))
    world.a.request("BYE")
    world.b.expect("BYE", within_s=1)
    assert [key for key, _ in world.b.presses()] == ["1", "2", "#"]


def test_a_phone_may_hang_up_during_the_other_s_last_words(world):
    world.call()
    world.a.speak(line_audio(buzz(10)))
    world.run(0.4)
    for phone in world.phones:
        phone.request("BYE")
        phone.expect(200)
        world.run(0.02)
    world.assert_nothing_lingers()
    assert [gateway.monitor.closes["done"] for gateway in world.gateways] == [1, 1]
