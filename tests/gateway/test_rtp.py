"""What an untidy stream of RTP sounds like."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextcodec.gateway.media import rtp as gateway_rtp
from contextcodec.gateway.media.codecs import MU_LAW
from contextcodec.gateway.media.dtmf import DtmfReader
from tests.gateway.rig import event, pieces, rtp

PAYLOADS = pieces(np.random.default_rng(0).integers(0, 0x60, 160 * 400, np.uint8).tobytes())
NUMBERS = {MU_LAW.decode(payload).tobytes(): number for number, payload in enumerate(PAYLOADS)}


def receive(ticks, quiet=False):
    """The samples and the keys that come of these packets, a list for each 20 ms."""
    keys, frames = [], []
    receiver = gateway_rtp.Receiver(DtmfReader(keys.append))
    receiver.payload_types = {0: "PCMU", 9: "G722", 101: "telephone-event"}
    for tick, packets in enumerate([*ticks, *[[]] * 20]):
        for packet in filter(None, map(gateway_rtp.parse, packets)):
            receiver.receive(packet)
        if tick % 2:
            frames.append(receiver.buffer.read(quiet))
    return frames, "".join(keys)


def played(ticks, **options):
    """For each 20 ms from the first packet to the last, the number of the packet that sounded, or None."""
    slots = [NUMBERS.get(slot.tobytes()) for slot in np.concatenate(receive(ticks, **options)[0]).reshape(-1, 160)]
    sounded = [at for at, slot in enumerate(slots) if slot is not None]
    return slots[sounded[0] : sounded[-1] + 1]


def stream(count=40, first=0, sequence=0, timestamp=0, source=1):
    return [[rtp(sequence + n, timestamp + 160 * n, PAYLOADS[first + n], source=source)] for n in range(count)]


@settings(max_examples=30)
@given(st.integers(2**16 - 40, 2**16), st.integers(2**32 - 6400, 2**32), st.integers(0, 1), st.randoms())
def test_reordered_and_repeated_packets_across_the_wraps_play_exactly(sequence, timestamp, phase, chance):
    ticks = stream(40, 0, sequence, timestamp)
    for at in range(4, 38, 2):
        if chance.random() < 0.5:
            ticks[at], ticks[at + 1] = ticks[at + 1], ticks[at]
    ticks = [tick + chance.sample([old[0] for old in ticks[: at + 1]], 1) for at, tick in enumerate(ticks)]
    assert played([[]] * phase + ticks) == list(range(40))


def test_a_lost_packet_keeps_its_place():
    ticks, lost = stream(), (7, 20, 21, 22, 23, 24)
    assert played([[] if n in lost else tick for n, tick in enumerate(ticks)]) == [
        None if n in lost else n for n in range(40)
    ]


def test_a_lost_packet_of_a_vowel_is_continued():
    vowel = (8000 * np.sin(np.arange(3200) * 2 * np.pi / 57) + 4000 * np.sin(np.arange(3200) * 6 * np.pi / 57)).astype(
        np.int16
    )
    ticks = [[rtp(n, 160 * n, payload)] for n, payload in enumerate(pieces(MU_LAW.encode(vowel)))]
    whole, mended = (np.concatenate(receive(some)[0]).astype(float) for some in (ticks, [*ticks[:9], [], *ticks[10:]]))
    assert 0 < np.square(whole - mended).sum() < 0.1 * np.square(vowel[:160].astype(float)).sum()


@pytest.mark.parametrize(
    "change",
    [{"source": 2, "sequence": 9999, "timestamp": 12345}, {"sequence": 20, "timestamp": 2**31}, {"sequence": 20}],
)
def test_a_new_source_or_a_jump_in_time_loses_nothing(change):
    assert played(stream(20) + stream(20, first=20, **change)) == list(range(40))


def test_a_restarted_sequence_and_a_straggler_from_the_old_source():
    ticks = stream(20, sequence=5000) + stream(20, first=20) + stream(20, first=40, source=2)
    ticks[45] += stream(1, first=99, sequence=20, timestamp=3200)[0]
    assert [n for n in played(ticks) if n is not None] == [n for n in range(60) if n != 20]


@pytest.mark.parametrize("size", [80, 240, 480])
def test_packets_of_other_lengths(size):
    ticks = [[] for _ in range(64)]
    for n, payload in enumerate(pieces(b"".join(PAYLOADS[:60]), size)):
        ticks[-(-(n + 1) * size // 160)].append(rtp(n, n * size, payload))
    assert MU_LAW.decode(b"".join(PAYLOADS[10:60])).tobytes() in np.concatenate(receive(ticks)[0]).tobytes()


def test_deeper_reordering_is_learnt():
    ticks = stream(200)
    for at in range(10, 190, 10):
        ticks[at + 4], ticks[at] = ticks[at + 4] + ticks[at], []
    assert played(ticks)[-140:] == list(range(60, 200))


def test_a_burst_after_a_stall_is_played_and_its_delay_is_shed_in_a_pause():
    ticks = stream(200)
    ticks[20:25] = [[], [], [], [], list(itertools.chain(*ticks[20:25]))]
    assert [n for n in played(ticks) if n is not None] == list(range(200))
    assert len(played(ticks, quiet=True)) <= 201 < len(played(ticks))


def test_a_fast_clock_builds_no_delay():
    ticks = stream(400)
    for at in range(380, 0, -20):
        ticks[at - 1] += ticks.pop(at)
    assert len(played(ticks)) <= len(ticks) + 7


def test_contributors_an_extension_and_padding_are_passed_over():
    data = bytes([0xB2]) + rtp(1, 2, b"")[1:] + bytes(8) + b"\xbe\xde\x00\x01abcd" + b"audio" + b"\0\0\3"
    assert gateway_rtp.parse(data) == (0, 1, 2, 1, b"audio")
    assert [gateway_rtp.parse(data[:size]) for size in range(29)] == [None] * 29


def test_a_press_too_long_for_one_timestamp_and_a_late_end_are_no_new_keys():
    events = [(0, 1, 0xFFFF, False), (0xFFFF, 1, 160, False), (0xFFFF, 1, 320, True), (70000, 2, 160, False)]
    events += [(0xFFFF, 1, 320, True), (70000, 2, 320, True), (80000, 16, 320, True)]
    assert receive([[rtp(n, at, event(*fields), 101)] for n, (at, *fields) in enumerate(events)])[1] == "12"


_counters = st.integers(0, 3).map(lambda n: 160 * n) | st.integers(0, 2**32)
_packets = st.builds(
    rtp,
    st.integers(0, 5) | _counters,
    _counters,
    st.binary(max_size=400),
    st.sampled_from([0, 9, 13, 101]),
    st.integers(1, 2),
)


@settings(max_examples=60)
@given(st.lists(st.lists(_packets | st.binary(max_size=40), max_size=4), max_size=20), st.booleans())
def test_any_packets_give_whole_frames(ticks, quiet):
    assert {len(frame) for frame in receive(ticks, quiet)[0]} <= {320, 640}
