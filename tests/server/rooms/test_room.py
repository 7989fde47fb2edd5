"""A room's routing, with time as an argument."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from contextcodec.server.monitoring.call_stats import CallStats, Kind
from contextcodec.server.rooms.outbox import MAX_WAITING_PACKETS, Outbox
from contextcodec.server.rooms.room import Participant, Room
from contextcodec.streaming.call.profiles import BY_NAME
from contextcodec.streaming.call.talkspurts import Speech, from_voice
from contextcodec.streaming.codec.packing import Layout
from contextcodec.streaming.protocol import Caller, Left, Voice, parse


class Scene:
    def __init__(self, bundle):
        self.record, self.layout = CallStats(Kind.ROOM), Layout(bundle.manifest)
        self.room, self._sessions = Room(1000), (f"session {number}" for number in itertools.count())

    def enter(self, profile="fast", key=None):
        session = next(self._sessions)
        outbox = Outbox(self.record)
        participant = Participant(
            key or session, Caller(0, session, "name", False), BY_NAME[profile], outbox, float("inf"), print
        )
        self.room.enter(participant)
        return participant

    def speak(self, numbers, *talkers, last=False):
        for number in numbers:
            for talker in talkers:
                speech = Speech(number, 500, (number,), last=last and number == numbers[-1])
                self.room.speak(talker, speech, 0.04 * number)

    def messages(self, participant, most=None):
        waiting = itertools.islice(iter(lambda: participant.outbox.take(self.layout), None), most)
        return [parse(data, self.layout.bitrates) for data in waiting]

    def heard(self, participant):
        """Each seat's packets, as their frames."""
        seats = {}
        for voice in self.messages(participant):
            if isinstance(voice, Voice):
                seats.setdefault(voice.seat, []).append(list(from_voice(voice, self.layout).frames))
        return seats

    def withheld(self, reason):
        return getattr(self.record, reason)


@pytest.fixture
def scene(bundle):
    return Scene(bundle)


def test_each_listener_gets_the_same_frames_in_packets_of_its_own_size(scene):
    talker, fast, thin = scene.enter(), scene.enter(), scene.enter("thin")
    scene.speak(range(24), talker, last=True)
    assert scene.heard(talker) == {}
    assert scene.heard(fast) == {0: [[number] for number in range(24)]}
    assert scene.heard(thin) == {0: [list(range(10)), list(range(10, 20)), list(range(20, 24))]}


def test_a_thin_link_gets_two_talkers_and_the_third_when_one_stops(scene):
    *talkers, fast, thin = *(scene.enter() for _ in range(4)), scene.enter("thin")
    scene.speak(range(12), *talkers)
    assert set(scene.heard(fast)) == {0, 1, 2}
    assert set(scene.heard(thin)) == {0, 1}
    assert scene.withheld("talker_limit") == 12
    scene.speak([12], talkers[0], last=True)
    scene.speak(range(12, 22), *talkers[1:])
    assert scene.heard(thin)[2] == [list(range(12, 22))]


def test_two_open_microphones_cannot_shut_a_third_talker_out(scene):
    one, two, three, thin = scene.enter(), scene.enter(), scene.enter(), scene.enter("thin")
    scene.speak(range(260), one, two)
    scene.heard(thin)
    scene.speak(range(260, 280), one, two, three)
    assert {seat: len(packets) for seat, packets in scene.heard(thin).items()} == {0: 1, 1: 2, 2: 2}


def test_a_stalled_talker_gives_up_its_place(scene):
    one, two, three, thin = scene.enter(), scene.enter(), scene.enter(), scene.enter("thin")
    scene.speak(range(10), one, two, three)
    scene.speak(range(10, 70), two, three)
    assert 2 in scene.heard(thin)


def test_a_leaver_s_last_words_come_before_the_news(scene):
    talker, thin = scene.enter(), scene.enter("thin")
    scene.messages(thin)
    scene.speak(range(3), talker)
    scene.room.leave(talker)
    voice, left = scene.messages(thin)
    assert (voice.last, left) == (True, Left(0))


def test_a_listener_who_does_not_read_keeps_only_the_newest_packets(scene):
    talker, deaf = scene.enter(), scene.enter()
    scene.speak(range(100), talker)
    assert scene.heard(deaf) == {0: [[number] for number in range(100 - MAX_WAITING_PACKETS, 100)]}
    assert scene.withheld("slow_listener") == 100 - MAX_WAITING_PACKETS


def test_a_listener_who_stops_pinging_is_sent_nothing_until_the_next_ping(scene):
    talker, behind = scene.enter(), scene.enter()
    behind.pinged = -6
    scene.speak(range(200, 210), talker)
    behind.pinged = 8.4
    scene.speak([210], talker)
    assert scene.heard(behind) == {0: [[210]]}


def test_a_talker_cannot_send_much_faster_than_real_time(scene):
    talker, _ = scene.enter(), scene.enter()
    for number in range(1000):
        scene.room.speak(talker, Speech(number, 500, (0,)), now=0)
    assert scene.withheld("too_fast") == pytest.approx(750, abs=1)


def test_a_flood_of_updates_waits_as_one(scene):
    fidget, other = scene.enter(), scene.enter()
    for count in range(1000):
        scene.room.mute(fidget, muted=count % 2 == 1)
    assert scene.messages(other) == [Caller(0, "session 0", "name", True, 0)]


@pytest.mark.parametrize("profile", ["fast", "thin"])
def test_a_rejoin_keeps_the_words_that_wait_for_a_slow_listener(scene, profile):
    talker, slow = scene.enter(), scene.enter(profile)
    scene.messages(slow)
    scene.speak(range(13), talker)
    again = scene.enter(key=talker.key)
    scene.speak(range(13, 16), again, last=True)
    assert said_by(scene, slow, {0: talker.caller.session}) == {
        talker.caller.session: list(range(13)),
        again.caller.session: [13, 14, 15],
    }


@given(st.lists(st.sampled_from(["speak", "mute", "leave", "read"]), max_size=50))
def test_every_frame_comes_under_its_own_talker_however_the_seat_changes_hands(bundle, steps):
    scene, said, heard, seats, talker = Scene(bundle), {}, {}, {}, None
    slow = scene.enter()
    for number, step in enumerate(steps):
        talker = talker or scene.enter()
        if step == "speak":
            scene.speak([number], talker)
            said.setdefault(talker.caller.session, []).append(number)
        elif step == "mute":
            scene.room.mute(talker, not talker.caller.muted)
        elif step == "leave":
            talker = scene.room.leave(talker)
        else:
            said_by(scene, slow, seats, heard, most=1)
    assert said_by(scene, slow, seats, heard) == said
    assert seats == ({1: talker.caller.session} if talker else {})


def said_by(scene, listener, seats, heard=None, most=None):
    """Each session's frames, as a client would assign them. `seats` has the session in each seat."""
    heard = {} if heard is None else heard
    for message in scene.messages(listener, most):
        if isinstance(message, Voice):
            heard.setdefault(seats.get(message.seat), []).extend(from_voice(message, scene.layout).frames)
        elif isinstance(message, Caller):
            seats[message.seat] = message.session
        else:
            seats.pop(message.seat, None)
    return heard
