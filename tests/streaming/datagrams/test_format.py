"""Datagrams to bytes and back, and the repeats in them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from contextcodec.streaming.datagrams.format import (
    HEADER,
    MAX_BYTES,
    DatagramError,
    Feedback,
    Run,
    pack_feedback,
    pack_runs,
    parse,
)
from contextcodec.streaming.datagrams.redundancy import Repeater, Sieve
from tests.streaming.datagrams.links import LAYOUT, speech

START = HEADER.pack(7, 9)


def run(stream, first, repeats, fresh, bitrate=1000, lead=False, last=False):
    return Run(stream, first, bitrate, speech(first, repeats + fresh, bitrate).frames, repeats, lead, last)


def numbers(packets):
    return [packet.first + at for packet in packets for at in range(len(packet.frames))]


runs = st.builds(
    run,
    st.integers(0, 1 << 20),
    st.sampled_from([0, 1, 4094]),
    st.sampled_from([0, 4, 75]),
    st.sampled_from([1, 4, 25]),
    st.sampled_from([500, 1000]),
    st.booleans(),
    st.booleans(),
)


@given(st.lists(runs, min_size=1, max_size=40))
def test_any_runs_come_back_from_datagrams_that_fit(sent):
    feedback = Feedback(True, True, 65535, 300, 2, 1000, 2_000_000, (0, 16383))
    datagrams = [START + body for body in pack_runs(sent, LAYOUT, pack_feedback(feedback))]
    assert max(map(len, datagrams)) <= MAX_BYTES
    assert [run for data in datagrams for run in parse(data, LAYOUT).runs] == sent
    assert parse(datagrams[0], LAYOUT).feedback == feedback


def test_the_manual_s_example_and_a_shared_header():
    [body] = pack_runs([run(0, 0, 4, 4), run(1, 0, 4, 4)], LAYOUT)
    assert (body[:5].hex(" "), body[45], len(body)) == ("08 10 00 04 04", 11, 86)


def test_a_datagram_that_is_cut_inside_a_chunk_is_refused():
    report = pack_feedback(Feedback(capacity=300))
    [body] = pack_runs([run(200, 0, 4, 4)], LAYOUT, report)
    for size in {*range(len(START + body))} - {len(START + report)}:
        with pytest.raises(DatagramError, match="malformed"):
            parse((START + body)[:size], LAYOUT)


@pytest.mark.parametrize(
    "chunks", ["09 00", "08 10 00 00 00", "08 30 00 00 01 0000000000", "00 02 00 00", "ffffffff01"]
)
def test_what_cannot_be_meant_is_refused(chunks):
    with pytest.raises(DatagramError):
        parse(START + bytes.fromhex(chunks), LAYOUT)


def test_a_chunk_of_a_later_version_is_passed_over():
    [body] = pack_runs([run(0, 0, 0, 4)], LAYOUT, bytes([5, 2, 8, 8]))
    assert parse(START + body, LAYOUT).runs == [run(0, 0, 0, 4)]


@given(st.integers(0, 3), st.lists(st.booleans(), max_size=30), st.sampled_from([1, 4, 25]), st.sampled_from([0, 4090]))
def test_a_packet_comes_once_unless_all_its_copies_are_lost(depth, arrives, size, start):
    repeater, sieve, heard = Repeater(), Sieve(), {}
    for index, arrived in enumerate(arrives):
        for each in repeater.runs([(3, speech(start + size * index, size))], depth) * arrived:
            for packet in sieve.sift(each, now=0):
                assert len(packet.frames) <= 25
                assert packet.frames == speech(packet.first, len(packet.frames)).frames
                for number in numbers([packet]):
                    assert heard.setdefault((number - start) % 4096, packet) is packet
    expected = {
        size * at + step for at in range(len(arrives)) if any(arrives[at:][: depth + 1]) for step in range(size)
    }
    assert heard.keys() == expected
    assert all(packet.repaired != arrives[number // size] for number, packet in heard.items())


@given(st.lists(st.tuples(st.integers(0, 100), st.integers(0, 30), st.integers(1, 25)), max_size=20))
def test_overlapping_runs_in_any_order_give_each_frame_once(shapes):
    sieve = Sieve()
    heard = [number for shape in shapes for number in numbers(sieve.sift(run(0, *shape), now=0))]
    assert sorted(heard) == sorted({first + at for first, repeats, fresh in shapes for at in range(repeats + fresh)})


def test_frame_numbers_that_have_come_round_in_silence_are_new():
    sieve = Sieve()
    assert [len(sieve.sift(run(0, 8, 0, 4), now)) for now in (0, 1, 164)] == [1, 0, 1]


def test_flags_stay_with_their_own_frames():
    repeater, packets = Repeater(), [speech(0, 2, lead=True), speech(2, 2, last=True), speech(4, 4, 500)]
    *_, sent = (repeater.runs([(0, packet)], 2) for packet in packets)
    heard = [packet for each in sent for packet in Sieve().sift(each, now=0)]
    assert heard == [speech(0, 2, lead=True, repaired=True), speech(2, 2, last=True, repaired=True), packets[2]]
