"""Admission, against a simulated core."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from contextcodec.server.admission.load import LIMIT, Load

FRAME_S = 0.04


def load_of(engine_s):
    load = Load(FRAME_S)
    load.calibrate(engine_s)
    return load


def admit(load, most=10_000):
    while not load.full and load.booked < most:
        load.booked += 1


def live(load, seconds, frame_s, *, slowdown=1, other=0, spare=0, arrivals=False):
    """Each booked stream costs `frame_s` a frame. `other` and `spare` are shares of the core."""
    for _ in range(10 * seconds):
        frames = load.booked * 0.1 / FRAME_S
        load.count_step(slowdown * frames * frame_s, frames * frame_s, frames)
        load.count_step(0.1 * spare, 0.1 * spare, 0)
        load.sample(0.1, frames * frame_s + 0.1 * (other + spare))
        if arrivals:
            admit(load)


@given(st.floats(5e-5, 1e-3))
def test_a_crowd_that_comes_at_once_is_stopped_before_any_of_it_is_measured(engine_s):
    load = load_of(engine_s)
    admit(load)
    assert 0.4 < load.booked * engine_s / FRAME_S < LIMIT


@given(st.floats(0.7, 1.15), st.floats(0, 0.1))
def test_admission_settles_at_the_limit_of_what_sessions_really_cost(error, other):
    load = load_of(1e-4)
    live(load, 30, 1.3e-4 * error, other=other, arrivals=True)
    assert load.booked * 1.3e-4 * error / FRAME_S + other == pytest.approx(LIMIT, abs=0.13 * (error > 1) + 0.01)


def test_time_that_was_spare_does_not_fill_the_server():
    load = load_of(1e-4)
    admit(load, 10)
    live(load, 10, 1e-4, spare=0.95)
    assert load.share < 0.05


@pytest.mark.parametrize("trouble", [{"slowdown": 2.5}, {"other": 0.6}], ids=["a shared core", "busy rooms"])
def test_the_server_is_full_while_something_else_takes_its_time(trouble):
    load = load_of(1e-4)
    admit(load, 160)
    live(load, 5, 1e-4, **trouble)
    assert load.full
    live(load, 5, 1e-4)
    assert not load.full


def test_a_place_is_free_as_soon_as_a_session_leaves():
    load = load_of(1e-4)
    live(load, 20, 1.2e-4, arrivals=True)
    assert load.full
    load.booked -= 1
    assert not load.full


def test_expected_work_is_counted_once_from_before_it_begins():
    load = load_of(1e-4)
    load.expect(0.4)
    for _ in range(5):
        assert load.share == pytest.approx(0.4)
        live(load, 1, 0, other=0.4)


def test_a_model_too_slow_for_live_audio_still_gets_one_session():
    load = load_of(2 * FRAME_S)
    admit(load)
    assert load.booked == 1
