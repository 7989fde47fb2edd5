"""From samples to packets and back, with the real model and no network."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from contextcodec import roundtrip
from contextcodec.streaming.arrays import level_dbfs
from contextcodec.streaming.call.dtx import Suppressor
from contextcodec.streaming.call.mixer import Mixer
from contextcodec.streaming.call.playout import TICK_SAMPLES, soft_clip
from contextcodec.streaming.call.profiles import ProfileChooser
from contextcodec.streaming.call.sender import Sender
from contextcodec.streaming.call.talkspurts import Packer, from_voice, to_voice
from contextcodec.streaming.codec.packing import Layout
from contextcodec.streaming.protocol import parse, serialise
from tests.support import FRAME, RATE, stoi


def hiss(seconds, dbfs=-55):
    return (10 ** (dbfs / 20) * np.random.default_rng(0).standard_normal(int(seconds * RATE))).astype(np.float32)


def converse(bundle, *voices, size=1):
    """What a listener hears of these talkers, and the numbers of the frames that were sent."""
    mixer, talkers, heard, sent = Mixer(bundle), [Sender(bundle, 1000) for _ in voices], [], set()
    for at in range(0, len(voices[0]), TICK_SAMPLES):
        heard.append(mixer.tick())
        for seat, (talker, voice) in enumerate(zip(talkers, voices, strict=True)):
            for packet in talker.push(voice[at : at + TICK_SAMPLES], size):
                sent.update(range(packet.first, packet.first + len(packet.frames)))
                mixer.push(seat, packet)
    return np.concatenate(heard), sent


@pytest.mark.parametrize("size", [1, 10])
@pytest.mark.parametrize("phase", range(4))
def test_speech_after_silence_arrives_whole(bundle, speech, phase, size):
    start = 188 * FRAME + phase * FRAME
    said = hiss(12.12)
    said[start : start + len(speech)] += speech
    heard, sent = converse(bundle, said, size=size)
    audible = {(start + at) // FRAME for at in range(0, len(speech), FRAME) if level_dbfs(speech[at:][:FRAME]) > -48}
    assert audible <= sent
    assert not sent & {*range(168, 188), *range(273, 303)}
    reference = stoi(speech, roundtrip(said)[start:][: len(speech)])
    delays = range(960, 960 + 7 * size * TICK_SAMPLES, TICK_SAMPLES)
    assert (
        max(stoi(speech, heard[start + delay :][: len(speech)]) for delay in delays[-4 * size - 2 :]) > reference - 0.03
    )


def test_comfort_noise_has_the_level_of_the_decoded_background(bundle):
    said = hiss(9)
    heard, sent = converse(bundle, said)
    assert max(sent) < 7 * RATE // FRAME
    assert level_dbfs(heard[-RATE:]) == pytest.approx(level_dbfs(roundtrip(said)[-RATE:]), abs=6)


def test_two_talkers_are_heard_as_their_sum(bundle, speech):
    one, other = speech[:32000] / 4, speech[32000:0:-1] / 4
    both = converse(bundle, one, other)[0]
    np.testing.assert_allclose(both, converse(bundle, one)[0] + converse(bundle, other)[0], atol=1e-5)


@given(st.floats(-1, 1, width=32), st.integers(1, 7))
def test_a_mix_never_clips_and_leaves_moderate_sound_alone(level, talkers):
    mixed = soft_clip(np.full(TICK_SAMPLES, level * talkers, np.float32))[0]
    assert min(abs(level) * talkers, 0.8) - 1e-5 <= abs(mixed) <= min(abs(level) * talkers, 1) + 1e-5


def test_nothing_said_while_muted_is_sent(bundle, speech):
    muted, silent = Sender(bundle, 1000), Sender(bundle, 1000)
    muted.muted = True
    assert muted.push(speech, 1) == silent.push(0 * speech, 1) == []
    muted.muted = False
    assert muted.push(speech, 1) == silent.push(speech, 1) != []


def test_the_bit_rate_changes_at_a_block_and_survives_the_wire(bundle):
    talker, layout, loud = Sender(bundle, 1000), Layout(bundle.manifest), hiss(1, -20)
    packets = talker.push(loud[: 5 * FRAME], 10)
    talker.bitrate = 500
    packets += talker.push(loud[: 13 * FRAME], 10)
    assert [(packet.first, len(packet.frames), packet.bitrate) for packet in packets] == [(0, 8, 1000), (8, 10, 500)]
    for packet in packets:
        data = serialise(to_voice(packet, 5, layout), layout.bitrates)
        assert from_voice(parse(data, layout.bitrates), layout) == packet


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 20)), max_size=12), st.integers(1, 10), st.integers(1, 10))
def test_talkspurts_are_whole_blocks_through_any_two_packet_sizes(stretches, talker_size, listener_size):
    talks = [talking for talking, count in stretches for _ in range(count)] + [False] * 12
    suppressor, talker, room, received = Suppressor(), Packer(), Packer(), []
    for number, talking in enumerate(talks):
        for run in suppressor.push(number, 1000, number, talking):
            for packet in talker.push(run, talker_size):
                received += room.push(packet, listener_size)
    frames = [frame for packet in received for frame in packet.frames]
    assert frames == [
        frame for block in sorted({frame // 4 for frame in frames}) for frame in range(4 * block, 4 * block + 4)
    ]
    assert {number for number, talking in enumerate(talks) if talking} <= set(frames)
    for packet in received:
        assert packet.first == packet.frames[0]
        assert packet.last or len(packet.frames) >= max(talker_size, listener_size)
        assert not (packet.lead and any(talks[frame] for frame in packet.frames))


def choose(round_trips, busy=True):
    chooser = ProfileChooser()
    return [chooser.observe(round_trip, busy).name for round_trip in round_trips]


def test_the_profile_follows_the_best_round_trip_and_ignores_one_stall():
    assert [choose([round_trip] * 2)[1] for round_trip in (5, 100, 300, 600)] == ["fast", "mobile", "slow", "thin"]
    assert set(choose([5, 2000, 5, 5, 2000, 5])) == {"fast"}


@pytest.mark.parametrize(
    ("bitrate", "distance_ms", "fitting"),
    [(9600, 20, "thin"), (14_400, 20, "slow"), (33_600, 40, "mobile"), (1e6, 100, "mobile"), (1e6, 200, "slow")],
)
def test_a_narrow_link_is_told_from_a_distant_one_before_it_is_flooded(bitrate, distance_ms, fitting):
    chooser, chosen, padded = ProfileChooser(), set(), 0
    for _ in range(100):
        padded += chooser.padding
        chosen.add(chooser.observe(distance_ms + 8000 * (200 + chooser.padding) / bitrate, busy=True).name)
        assert chooser.round_trip_ms == distance_ms + 8000 * 200 / bitrate
    assert chosen == {"thin", fitting}
    assert not chooser.hurried
    assert 8 * padded / (2 * 100) < 100  # In bit/s.


def test_a_queue_thins_the_profile_until_the_link_has_carried_speech_calmly():
    queue = [5, 400, 600]
    assert choose(queue)[-1] != "fast"
    assert choose(queue + [5] * 200, busy=False)[-1] != "fast"
    assert choose(queue + [5, 5, 90] * 70)[-1] != "fast"
    assert choose(queue + [5] * 200)[-1] == "fast"
