"""Who is heard, and for how long, as callers come and go."""

import numpy as np
import pytest

from contextcodec.client.call import Call
from contextcodec.streaming.call.invite import parse_invite
from contextcodec.streaming.call.mixer import Mixer
from contextcodec.streaming.call.sender import Sender
from contextcodec.streaming.codec.engine import DecoderBank
from contextcodec.streaming.limits import SEATS
from contextcodec.streaming.protocol import VERSION, Caller, Close, Joined, Left, SessionError
from tests.support import FRAME


@pytest.fixture(scope="module")
def packets(bundle):
    """Of one frame each: a buzz, which has no pause to shed."""
    buzz = (np.arange(90 * FRAME) % 100 / 400 - 0.125).astype(np.float32)
    return Sender(bundle, 1000).push(buzz, 1)


@pytest.mark.parametrize(
    "ending",
    [Left(0), Caller(0, "next", "", False), SessionError(Close.VANISHED, ""), Joined(VERSION, "own", 1, "", "", "")],
    ids=["left", "seat taken", "link down", "rejoined"],
)
def test_words_that_a_stall_held_up_are_played_after_their_talker_has_gone(bundle, packets, ending):
    call = Call(parse_invite("ws://127.0.0.1:1"), bundle)
    call._on_event(Caller(0, "first", "", False))
    for number, packet in enumerate(packets):
        if number < 30:
            call._on_event((0, packet))
        for _ in range(4):
            call.mixer.tick()
    for packet in packets[30:]:
        call._on_event((0, packet))
    call._on_event(ending)
    for _ in range(400):
        call.mixer.tick()
    assert call.mixer.counts["played"] == len(packets) == 90


def test_listeners_in_one_batch_hear_what_each_would_alone(bundle, packets):
    bank = DecoderBank(bundle, 8)
    shared, alone = [Mixer(bank) for _ in range(3)], [Mixer(bundle) for _ in range(3)]
    for packet in packets[:20]:
        for talkers, pair in enumerate(zip(shared, alone, strict=True)):
            for mixer in pair:
                for seat in range(talkers):
                    mixer.push(seat, packet)
        for _ in range(4):
            together = Mixer.tick_all(shared)[0]
            np.testing.assert_allclose(together, [mixer.tick() for mixer in alone], atol=1e-4)
    assert list(together.any(axis=1)) == [False, True, True]


def test_no_crowd_of_leavers_uses_up_the_decoder_and_all_are_let_go(bundle, packets):
    mixer = Mixer(bundle)
    for turn in range(10 * SEATS):
        mixer.vacate(turn % SEATS)
        mixer.push(turn % SEATS, packets[0])
    for seat in range(SEATS):
        mixer.vacate(seat)
    heard = [mixer.tick() for _ in range(302)]
    assert heard[10].any()
    assert not heard[-1].any()
    assert mixer.counts == {"played": 8, "shed": 10 * SEATS - 8}


def test_a_backlog_is_played_in_less_time_with_no_break(bundle, packets):
    prompt, late = Mixer(bundle), Mixer(bundle)
    steady = []
    for packet in packets:
        late.push(0, packet)
        prompt.push(0, packet)
        steady += [prompt.tick() for _ in range(4)]
    quick = np.array([late.tick() for _ in range(210)])
    assert late.counts == {"played": 70}
    assert quick[10:].std(axis=1).min() > 0.9 * np.std(steady[10:], axis=1).min()
    assert np.abs(np.diff(quick.ravel())).max() < 1.05 * np.abs(np.diff(np.ravel(steady))).max()
