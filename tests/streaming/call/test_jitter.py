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


def never(_number):
    return False


def packets_of(frames, size, talks=always):
    """Each packet, with the tick in which it is sent. `size` may be a function of the frame's number."""
    suppressor, packer = Suppressor(), Packer()
    for number in range(frames):
        for run in suppressor.push(number, 1000, number, talks(number)):
            for packet in packer.push(run, size(number) if callable(size) else size):
                yield 4 * number, packet


def listen(arrivals, pause=never):
    """Plays packets, each with its tick, to their end. `delays` has the frames that began to play."""
    decoded, delays, sound, due = [], {}, [], {}
    for tick, packet in arrivals:
        due.setdefault(tick, []).append(packet._replace(first=packet.first % 4096))

    def decode(_number, frame):
        decoded.append(frame)
        if frame is not None:
            buffer.in_pause = frame != LOST and pause(frame)

    buffer = JitterBuffer(decode)
    for tick in range(max(due) + 1000):
        for packet in due.get(tick, ()):
            buffer.push(packet)
        if (output := buffer.tick()) in (Output.FRAME, Output.QUICK):
            sound.append((tick, output, decoded[-1]))
            if decoded[-1] not in (None, LOST):
                delays[decoded[-1]] = tick - 4 * decoded[-1]
    state = [frame for frame in decoded if frame is not None]
    sent = [frame for _, packet in arrivals for frame in packet.frames]
    counts = {name: getattr(buffer, name) for name in ("played", "trimmed", "concealed", "shed", "late")}
    return SimpleNamespace(buffer=buffer, delays=delays, state=state, sent=sent, sound=sound, counts=counts)


def simulate(frames, transit, size=1, talks=always, pause=never, repeats=0):
    """`transit` gives the ticks that the packet ending in a frame takes, or None to lose it. Order is kept."""
    arrivals, latest, lost = [], 0, []
    for tick, packet in packets_of(frames, size, talks):
        if (ticks := transit(tick // 4)) is None:
            lost.append(packet._replace(repaired=True))
        else:
            latest = max(latest, tick + ticks)
            arrivals += [(latest, each) for each in (*lost[max(len(lost) - repeats, 0) :], packet)]
            lost = []
    return listen(arrivals, pause)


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


def test_a_late_frame_is_played_as_soon_as_it_comes():
    call = simulate(300, lambda number: 4 * (number == 200))
    assert call.delays[200] == 4 > call.delays[199]
    assert call.state == call.sent
    assert call.counts == {"played": 300, "trimmed": 0, "concealed": 0, "shed": 0, "late": 1}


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
@pytest.mark.parametrize("stall", [50, 180])
@pytest.mark.parametrize("pauses", [True, False])
def test_a_stall_is_caught_up_with_no_speech_cut(size, stall, pauses):
    def pause(number):
        return pauses and number % 10 >= 4

    call = simulate(1600, lambda number: max(0, 4 * (500 + stall - number)) * (number >= 500), size, pause=pause)
    assert max(call.delays.values()) > 4 * (stall - size)
    assert list(call.delays) == call.sent
    assert call.delays[500 + (3 * stall if pauses else 4 * stall + 200)] <= call.delays[450]
    assert call.buffer.concealed == call.buffer.shed == 0
    assert bool(call.buffer.trimmed) == pauses
    words = [number for number in call.sent[:-1] if not pause(number)]
    assert min(call.delays[number + 1] - call.delays[number] for number in words) == -1


def test_a_small_lag_is_caught_up_gently():
    call = simulate(600, lambda number: max(0, 4 * (303 - number)) * (number >= 300))
    assert call.delays[300] == 12
    assert call.delays[320] >= 8
    assert call.delays[400] <= call.delays[299]


def test_a_stall_of_over_eight_seconds_is_cut():
    call = simulate(900, lambda number: max(0, 4 * (720 - number)) * (number >= 500))
    assert call.buffer.shed == 220
    assert call.delays[720] <= call.delays[499] + 4


def test_frequent_stalls_do_not_raise_the_standing_delay():
    call = simulate(2000, lambda number: max(0, 4 * (135 - number % 150)) * (number % 150 >= 100), 4, pause=always)
    assert call.delays[1890] <= call.delays[90]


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

    def decode(_number, frame):
        decoded.append(frame)
        buffer.in_pause = frame in pauses

    buffer, number = JitterBuffer(decode), 0
    for time in range(stops * (200 + stop) + 300):
        still = time < stops * (200 + stop) and time % (200 + stop) >= 200
        if not (still and who == "talker"):
            for run in suppressor.push(number, 1000, time, talks(time)):
                for packet in packer.push(run, size):
                    if reaches or not still:
                        buffer.push(Speech(packet.first % 4096, 1000, packet.frames, packet.lead, packet.last))
            number += 1
        for tick in range(4 * time, 4 * time + 4 * (not still or who == "talker")):
            if buffer.tick() in (Output.FRAME, Output.QUICK) and decoded[-1] not in (None, LOST):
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
    # Numbers that come back to just behind where they were look like late frames, until they meet one that came.
    behind = -stop % 4096
    deaf = max(32, behind - 200) if who == "listener" and not reaches and behind <= 250 + 32 else 0
    spoken = [time for time in range(resumed + size + 4 + deaf, resumed + 280) if talks(time)]
    assert [time for time in spoken if time not in waits] == []
    assert max(waits[time] for time in spoken) <= 20 + 10 * size


def test_a_talker_who_stops_again_and_again_is_not_taken_for_jitter():
    waits = stopped_call("talker", 250, 1, lambda time: time % 450 < 90, stops=8, pauses=range(0, 4000, 10))
    assert max(waits.values()) <= 10
    assert 8 * 450 + 20 in waits


def test_a_packet_that_is_overtaken_or_repeated_is_not_taken_for_a_wrap():
    decoded = []
    buffer = JitterBuffer(lambda _number, frame: decoded.append(frame))
    for number in range(60):
        for sent in {20: [], 35: [35, 20], 40: [40, 40, 30]}.get(number, [number]):
            buffer.push(Speech((4064 + sent) % 4096, 1000, (sent,), last=sent == 59))
        for _ in range(4 + 20 * (number == 59)):
            buffer.tick()
    assert [frame for frame in decoded if frame is not None] == [LOST if at == 20 else at for at in range(60)]
    assert (buffer.played, buffer.concealed, buffer.shed, buffer.late) == (59, 1, 0, 1)


@pytest.mark.parametrize("size", [1, 2, 4, 10])
@pytest.mark.parametrize("seed", range(3))
def test_order_and_duplicates_change_nothing(size, seed):
    """The link delivers in bunches, so the buffer's delay has room for any order within one."""
    chance = random.Random(seed)
    arrivals = [(tick + -tick % 48, packet) for tick, packet in packets_of(1500, size, spurts)]
    head, tail = arrivals[: len(arrivals) // 2], arrivals[len(arrivals) // 2 :]
    copies = [(tick + chance.randrange(600), packet._replace(repaired=chance.random() < 0.5)) for tick, packet in tail]
    right, wrong = listen(arrivals), listen(head + chance.sample(tail, len(tail)) + [(t + 1, p) for t, p in copies])
    assert (wrong.sound, wrong.counts) == (right.sound, right.counts)


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("start", [100, 101, 103])
def test_a_talkspurt_s_first_packet_may_be_overtaken(size, start):
    arrivals = list(packets_of(200, size, lambda number: number < 20 or start <= number < 150))
    at = next(at for at, (_, packet) in enumerate(arrivals) if packet.first == 100)
    arrivals[at] = (arrivals[at + 1][0] + 1, arrivals[at][1])
    call = listen(arrivals)
    assert call.state == call.sent
    assert all(number in call.delays for number in range(start, 150))


@pytest.mark.parametrize("wait", [0, 100, 4500, 9000])
def test_speech_that_is_resent_is_not_taken_for_the_future(wait):
    packets = list(packets_of(4200, 4))
    before = [(tick, packet) for tick, packet in packets if packet.first < 4120]
    resent = [(max(tick, before[-1][0]) + wait, packet) for tick, packet in packets if packet.first >= 4120 - 150]
    call = listen(before + resent)
    assert call.state == list(range(4200))


@pytest.mark.parametrize("size", [1, 4, 10])
@pytest.mark.parametrize(
    ("first", "end", "most"),
    [(373, 390, 10), (400, 410, 12), (330, 330 + 1125, 53), (330, 330 + 2250, 53)],
    ids=["last packet", "first packet", "45 s", "90 s"],
)
def test_speech_goes_on_at_the_usual_delay_after_a_gap(size, first, end, most):
    def pause(number):
        return number % 101 >= 60

    call = simulate(end + 300, lambda number: None if first <= number < end else 5, size, spurts, pause)
    after = [number for number in range(end + 3, end + 280) if spurts(number)]
    assert max(call.delays[number] for number in after) <= call.delays[320] + size
    assert call.buffer.concealed <= most
    assert call.buffer.shed <= 3


@pytest.mark.parametrize("size", [1, 2, 4, 10])
def test_repairs_are_waited_for_only_while_the_link_loses_packets(size):
    def transit(number):
        return None if 500 <= number < 1500 and number // size % 7 == 0 else 5

    call = simulate(2000 + 400 * size * 3 // 2, transit, size, spurts, repeats=2)
    assert call.state == call.sent
    assert call.buffer.concealed == call.buffer.shed == 0
    assert call.delays[1450] == 5 + 4 * (size - 1) + 4 * size + 1
    assert call.delays[max(call.delays) - 5] <= call.delays[450] + size


def test_the_repeats_that_end_a_fade_set_no_wait():
    call = simulate(1700, lambda number: None if 300 <= number < 1425 else 5, 4, spurts, repeats=3)
    assert call.delays[1630] <= call.delays[250]


def test_a_repair_that_comes_after_the_longest_wait_is_still_played():
    call = simulate(3000, lambda number: None if number % 300 >= 288 else 5, 4, repeats=3)
    assert list(call.delays) == call.sent
    assert call.delays[2688] == 5 + 12 + 48
    assert call.delays[2980] <= 5 + 12 + 32 + 1


@pytest.mark.parametrize("size", [1, 2, 4])
def test_the_delay_follows_packets_that_get_shorter(size):
    call = simulate(500, lambda number: 5, lambda number: 10 if number < 100 else size)
    assert call.delays[400] <= 5 + 6 * size
    assert list(call.delays) == call.sent


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 999),
    size=st.sampled_from([1, 2, 10]),
    stall=st.integers(1, 300),
    loss=st.sampled_from([0, 0.05]),
    repeats=st.integers(0, 2),
)
def test_each_frame_counts_once_as_heard_or_not(seed, size, stall, loss, repeats):
    chance = random.Random(seed)

    def transit(number):
        if 20 < number < 1000 and number // size % 2 and chance.random() < 2 * loss:
            return None
        return chance.randrange(6) + max(0, 4 * (200 + stall - number % 500)) * (number % 500 >= 200)

    call = simulate(1100, transit, size, pause=lambda number: number % 10 >= 7, repeats=repeats)
    assert call.buffer.played + call.buffer.trimmed == len(call.delays)
    assert call.buffer.shed == len(call.sent) - len(call.delays)
    assert call.buffer.concealed == 1100 - len(call.sent)


@pytest.mark.parametrize("seed", range(20))
def test_each_frame_that_comes_counts_once_in_any_order(seed):
    chance = random.Random(seed)
    packets = list(packets_of(1000, chance.choice([1, 2, 4, 10]), spurts))
    call = listen([(tick + round(chance.expovariate(0.05)), packet) for tick, packet in 2 * packets], spurts)
    call.buffer.close()
    buffer, sent = call.buffer, set(call.sent)
    assert buffer.played + buffer.trimmed == len(sent & set(call.state))
    assert buffer.played + buffer.trimmed + buffer.concealed + buffer.shed == len(sent)


packets = st.builds(
    Speech,
    first=st.integers(0, 60) | st.integers(0, 4095),
    bitrate=st.just(1000),
    frames=st.lists(st.integers(0, 9), min_size=1, max_size=25).map(tuple),
    lead=st.booleans(),
    last=st.booleans(),
    repaired=st.booleans(),
)


@given(st.lists(st.tuples(st.integers(0, 40), packets), max_size=40))
def test_any_packets_reach_the_decoder_in_order_with_bounded_work(arrivals):
    calls = []
    buffer = JitterBuffer(lambda number, frame: calls.append((number, frame)))
    for wait, packet in arrivals:
        buffer.push(packet)
        for _ in range(wait):
            before = len(calls)
            output = buffer.tick()
            assert len(calls) - before <= 16
            buffer.in_pause = bool(calls) and calls[-1][1] == 0
            assert output in (Output.MORE, Output.NOISE) or len(calls) > before
    numbers = [number for number, frame in calls if frame is not None]
    assert numbers == sorted(set(numbers))
