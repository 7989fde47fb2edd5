"""Two ends on a simulated link, in simulated time."""

import pytest

from contextcodec.streaming.call.profiles import BY_NAME
from contextcodec.streaming.datagrams.meter import Loss
from contextcodec.streaming.datagrams.plan import Link, choose
from tests.streaming.datagrams.links import Leg


def chosen(leg):
    plan = leg.ends[0].plan()
    return plan.profile.frames, plan.bitrate, plan.depth


@pytest.mark.parametrize(
    ("link", "plan", "most_bitrate", "most_missing"),
    [
        ((1e8, 0.002), (1, 1000, 0), 12_000, 0),
        ((9600, 0.02), (4, 1000, 0), 3700, 0),
        ((9600, 0.6), (4, 1000, 0), 3700, 0),
        ((9600, 0.6, 0.05), (4, 1000, 1), 4800, 0.005),
        ((22000, 1.2, 0.1, 2), (4, 1000, pytest.approx(2.5, abs=0.5)), 7000, 0.03),
        ((2400, 1.5), (10, 1000, 0), 2200, 0),
        ((2400, 1.5, 0.03), (10, 500, 1), 2200, 0.01),
    ],
)
def test_each_link_gets_the_plan_that_suits_it(link, plan, most_bitrate, most_missing):
    leg = Leg(*link)
    assert leg.run(300) < most_bitrate
    assert (chosen(leg), leg.missing() <= most_missing) == (plan, True)
    assert leg.ends[0].far.capacity == pytest.approx(min(link[0] / 8, 2_000_000), rel=0.02)
    assert leg.ends[0].far.loss / 1000 == pytest.approx([*link, 0][2], abs=0.04)
    assert leg.run(60, talking=False) < 450


def test_redundancy_ends_when_the_loss_does():
    leg = Leg(9600, 0.6, 0.1)
    leg.run(30)
    assert chosen(leg)[2]
    leg.loss = 0
    leg.run(80)
    assert chosen(leg) == (4, 1000, 0)


def test_the_last_packet_before_a_pause_is_repeated_too():
    leg = Leg(9600, 0.6)
    leg.ends[0].redundancy = 1
    leg.run(199 * 0.04)
    leg.cut[0] = True
    leg.run(0.04)
    leg.cut[0] = False
    leg.run(0.72)
    assert max(leg.heard) == 199


def test_a_shaper_that_lets_pairs_through_is_found_by_its_queue():
    leg = Leg(2400, 1.5, bucket=1500)
    leg.run(45)
    assert (chosen(leg)[0], leg.missing()) == (10, 0)
    assert leg.delay_s() < 2


def test_a_link_that_narrows_and_widens_is_followed():
    leg = Leg(64_000, 0.02, bucket=1500)
    leg.run(10)
    leg.bitrate = 4800
    leg.run(40)
    assert chosen(leg)[0] >= 4
    assert leg.delay_s() < 1
    leg.bitrate = 64_000
    leg.run(200)
    assert chosen(leg) == (1, 1000, 0)


def test_one_step_in_delay_is_no_full_link():
    leg = Leg(9600, 0.6)
    leg.run(20)
    leg.round_trip_s = 1.6
    for _ in range(20):
        leg.run(1)
        assert chosen(leg) == (4, 1000, 0)


def test_speech_goes_on_into_a_fade_and_is_heard_as_it_ends():
    leg = Leg(9600, 0.6)
    leg.run(10)
    leg.cut = [True, True]
    leg.run(60)
    assert all(end.is_stale(leg.now) and end.carrying for end in leg.ends)
    leg.cut, ended = [False, False], leg.now
    leg.run(3)
    assert min(at for at in leg.heard.values() if at > ended) - ended < 1
    assert not any(end.is_stale(leg.now) for end in leg.ends)
    assert chosen(leg) == (4, 1000, 0)


@pytest.mark.parametrize("way", [0, 1])
def test_a_block_in_either_direction_makes_both_fall_back_with_nothing_lost(way):
    leg = Leg(22000, 0.1)
    leg.run(9)
    assert leg.ends[0].fall_back(leg.now) == []
    leg.cut[way] = True
    while not leg.ends[0].is_stale(leg.now):
        leg.run(0.04)
    again = {packet.first + at for _, packet in leg.ends[0].fall_back(leg.now) for at in range(len(packet.frames))}
    assert set(list(leg.spoken)[:-2]) <= again | leg.heard.keys()
    leg.run(3, talking=False)
    leg.ends[1].fall_back(leg.now)
    assert not any(end.carrying for end in leg.ends)
    assert leg.run(300, talking=False) < 200
    leg.cut[way] = False
    leg.run(17, talking=False)
    assert all(end.carrying for end in leg.ends)


def test_bursts_of_loss_are_seldom_taken_for_a_block():
    leg, stale = Leg(22000, 1.2, 0.1, 2), 0
    leg.run(10)
    for _ in range(600):
        leg.run(1)
        stale += leg.ends[0].is_stale(leg.now)
    assert stale <= 2


def test_the_clock_and_the_sequence_number_may_wrap():
    leg = Leg()
    leg.ends[0]._sequence = 65_500
    leg.run(70)
    assert (leg.missing(), chosen(leg), leg.ends[0].round_trip_ms < 5) == (0, (1, 1000, 0), True)
    assert not leg.ends[0].is_stale(leg.now)


def test_reordering_is_no_loss():
    loss = Loss()
    for sequence in (65534, 0, 65535, 2, 1):
        loss.observe(sequence)
    assert (loss.share, loss.depth) == (0, 0)


def test_what_the_user_set_stays_on_a_full_link():
    link = Link(1500, 300, 1, 46, False)
    assert choose(link, 1, (1000,), None, None)[1:] == (1000, 0, False)
    assert choose(link, 1, (500, 1000), None, 0)[1:] == (1000, 0, True)
    assert choose(link, 1, (500, 1000), BY_NAME["fast"], 3) == (BY_NAME["fast"], 500, 3, False)
