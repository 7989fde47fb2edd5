"""The jitter buffer in simulated time. A frame's value is its place in the stream, which shows what was played."""

import random
from types import SimpleNamespace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from contextcodec.streaming.call.dtx import Suppressor
from contextcodec.streaming.call.jitter import JitterBuffer, Output
from contextcodec.streaming.call.talkspurts import Packer, Speech
from contextcodec.streaming.codec.packing import LOST


def spurts(number):
    return 2 <= number % 101 < 70


def always(_number):
    return True


def simulate(frames, transit, size=1, talks=always, pause=lambda number: False):
    """`transit` gives the ticks that the packet ending in a frame takes, or None to lose it. Order is kept."""
    suppressor, packer, arrivals, latest, sent = Suppressor(), Packer(), {}, 0, []
    for number in range(frames):
        for run in suppressor.push(number, 1000, number, talks(number)):
            for packet in packer.push(run, size):
                if (ticks := transit(number)) is not None:
                    latest = max(latest, 4 * number + ticks)
                    wrapped = Speech(packet.first % 4096, 1000, packet.frames, packet.lead, packet.last)
                    arrivals.setdefault(latest, []).append(wrapped)
                    sent += packet.frames
    decoded, delays = [], {}

    def decode(_number, frame):
        decoded.append(frame)
        return frame not in (None, LOST) and pause(frame)

    buffer = JitterBuffer(decode)
    for tick in range(latest + 500):
        for packet in arrivals.get(tick, ()):
            buffer.push(packet)
        if buffer.tick() is Output.FRAME and decoded[-1] not in (None, LOST):
            delays[decoded[-1]] = tick - 4 * decoded[-1]
    state = [frame for frame in decoded if frame is not None]
    return SimpleNamespace(buffer=buffer, delays=delays, state=state, sent=sent)


@pytest.mark.parametrize("size", [1, 2, 4, 10])
def test_a_steady_link_plays_every_word_at_one_delay(size):
    call = simulate(4 * 101 * 11, lambda number: 30, size, spurts)  # Past the wrap.
    assert call.state == call.sent
    assert all(number in call.delays for number in range(4444) if spurts(number))
    assert max(call.delays.values()) <= 30 + 6 * size
    assert len({delay for number, delay in call.delays.items() if number > 1000}) == 1
    assert call.buffer.concealed == call.buffer.late == call.buffer.shed == 0


def test_the_delay_grows_to_cover_jitter_and_falls_when_it_ends():
    chance = random.Random(1)
    call = simulate(101 * 40, lambda number: chance.randrange(15) if number < 2020 else 0, talks=spurts)
    assert all(number in call.delays for number in range(505, 2020) if spurts(number))
    assert 13 <= call.delays[1950] <= 18
    assert call.delays[4000] <= 3


def test_a_late_frame_is_concealed_and_still_reaches_the_decoder():
    call = simulate(300, lambda number: 4 * (number == 200))
    assert 200 not in call.delays
    assert call.delays[199] == call.delays[201]
    assert call.state == call.sent
    assert call.buffer.late == 1


def test_a_lost_frame_is_concealed_in_its_place():
    call = simulate(300, lambda number: None if number in (150, 200, 201, 202) else 0)
    assert call.state == [LOST if number in (150, 200, 201, 202) else number for number in range(300)]
    assert call.delays[149] == call.delays[299]


def test_a_listener_who_joins_in_mid_block_starts_at_the_next():
    assert simulate(20, lambda number: 0 if number > 5 else None).state == list(range(8, 20))


def test_speech_resumes_after_a_silence_longer_than_the_frame_numbers():
    call = simulate(7100, lambda number: 5, talks=lambda number: number < 20 or 7002 <= number < 7050)
    assert call.delays[7002] == call.delays[10]


@pytest.mark.parametrize("size", [1, 10])
@pytest.mark.parametrize("pauses", [True, False])
def test_a_stall_is_shed_within_five_seconds(size, pauses):
    def pause(number):
        return pauses and number % 10 >= 4

    call = simulate(900, lambda number: max(0, 4 * (550 - number)) * (number >= 500), size, pause=pause)
    assert max(call.delays.values()) > 140
    after = [delay for number, delay in call.delays.items() if 4 * number + delay > 4 * 550 + 500]
    assert max(after) <= call.delays[450] + 4
    assert all(number in call.delays for number in range(850) if not pause(number)) == pauses


def test_a_backlog_that_drains_slowly_counts_as_one_stall():
    call = simulate(2000, lambda number: max(0, 200 - 2 * (number % 400)) * (number >= 400), 10, pause=always)
    assert call.delays[1790] <= call.delays[350] + 4


@pytest.mark.parametrize("talks", [spurts, always])
@pytest.mark.parametrize("drift", [0.001, -0.001])
def test_delay_is_bounded_for_half_an_hour_of_drift(drift, talks):
    def transit(number):
        return 200 + round(4 * number * drift)

    call = simulate(45_000, transit, talks=talks, pause=lambda number: number % 50 == 0)
    assert max(delay - transit(number) for number, delay in call.delays.items()) <= 16
    assert call.buffer.concealed == call.buffer.late == 0
    assert all(number in call.delays for number in call.sent if talks(number) and number % 50)


def stopped_call(who, stop, size, talks, reaches=True, stops=1, pauses=()):
    """One clock stands still for `stop` frames, after each 200. Returns the ticks that each frame took to be heard.

    A frame's value is when it was spoken. Unless the speech `reaches` a stopped listener, the room withholds it.
    """
    suppressor, packer, decoded, waits = Suppressor(), Packer(), [], {}
    buffer, number = JitterBuffer(lambda _number, frame: decoded.append(frame) or frame in pauses), 0
    for time in range(stops * (200 + stop) + 300):
        still = time < stops * (200 + stop) and time % (200 + stop) >= 200
        if not (still and who == "talker"):
            for run in suppressor.push(number, 1000, time, talks(time)):
                for packet in packer.push(run, size):
                    if reaches or not still:
                        buffer.push(Speech(packet.first % 4096, 1000, packet.frames, packet.lead, packet.last))
            number += 1
        for tick in range(4 * time, 4 * time + 4 * (not still or who == "talker")):
            if buffer.tick() is Output.FRAME and decoded[-1] not in (None, LOST):
                waits[decoded[-1]] = tick - 4 * decoded[-1]
    return waits


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    who=st.sampled_from(["listener", "talker"]),
    stop=st.integers(300, 13_000),
    size=st.sampled_from([1, 4, 10]),
    talks=st.sampled_from([spurts, always]),
    reaches=st.booleans(),
)
@example("listener", 2750, 1, always, False)
@example("listener", 2750, 1, always, True)
@example("listener", 4096 - 20, 1, always, False)
@example("listener", 2 * 4096, 10, spurts, True)
@example("talker", 2750, 1, always, True)
@example("talker", 4096, 4, spurts, True)
def test_speech_is_prompt_after_either_clock_stops(who, stop, size, talks, reaches):
    waits, resumed = stopped_call(who, stop, size, talks, reaches), 200 + stop
    # Numbers that come back to just behind where they were look like repeats, for up to a second.
    deaf = 25 if who == "listener" and not reaches and -stop % 4096 <= 100 else 0
    spoken = [time for time in range(resumed + size + 4 + deaf, resumed + 280) if talks(time)]
    assert [time for time in spoken if time not in waits] == []
    assert max(waits[time] for time in spoken) <= 20 + 10 * size


def test_a_talker_who_stops_again_and_again_is_not_taken_for_jitter():
    waits = stopped_call("talker", 250, 1, lambda time: time % 450 < 90, stops=8, pauses=range(0, 4000, 10))
    assert max(waits.values()) <= 10
    assert 8 * 450 + 20 in waits


def test_a_packet_that_is_overtaken_or_repeated_is_not_taken_for_a_wrap():
    decoded = []
    buffer = JitterBuffer(lambda _number, frame: decoded.append(frame) or False)
    for number in range(60):
        for sent in {20: [], 35: [35, 20], 40: [40, 40, 30]}.get(number, [number]):
            buffer.push(Speech((4064 + sent) % 4096, 1000, (sent,), last=sent == 59))
        for _ in range(4 + 20 * (number == 59)):
            buffer.tick()
    assert [frame for frame in decoded if frame is not None] == [LOST if at == 20 else at for at in range(60)]
    assert (buffer.played, buffer.concealed, buffer.shed, buffer.late) == (59, 1, 0, 3)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(seed=st.integers(0, 999), size=st.sampled_from([1, 2, 10]), stall=st.integers(1, 300), lossy=st.booleans())
def test_each_frame_counts_once_as_heard_or_not(seed, size, stall, lossy):
    chance = random.Random(seed)

    def transit(number):
        if lossy and size == 1 and 20 < number < 900 and number % 10 == 0 and chance.random() < 0.5:
            return None
        return chance.randrange(6) + max(0, 4 * (200 + stall - number % 500)) * (number % 500 >= 200)

    call = simulate(1100, transit, size, pause=lambda number: number % 10 >= 7)
    assert call.buffer.played == len(call.delays)
    unheard = call.buffer.concealed + call.buffer.shed
    # A backlog of six seconds is dropped whole, and the frames that were lost from it are never missed.
    assert (len(call.sent) if stall > 140 else 1100) <= unheard + len(call.delays) <= 1100


packets = st.builds(
    Speech,
    first=st.integers(0, 60) | st.integers(0, 4095),
    bitrate=st.just(1000),
    frames=st.lists(st.integers(0, 9), min_size=1, max_size=25).map(tuple),
    lead=st.booleans(),
    last=st.booleans(),
)


@given(st.lists(st.tuples(st.integers(0, 40), packets), max_size=40))
def test_any_packets_reach_the_decoder_in_order_with_bounded_work(arrivals):
    calls = []
    buffer = JitterBuffer(lambda number, frame: calls.append((number, frame)) or frame == 0)
    for wait, packet in arrivals:
        buffer.push(packet)
        for _ in range(wait):
            before = len(calls)
            output = buffer.tick()
            assert len(calls) - before <= 16
            assert output is not Output.FRAME or len(calls) > before
    numbers = [number for number, frame in calls if frame is not None]
    assert numbers == sorted(set(numbers))
