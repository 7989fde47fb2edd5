"""The figures and the verdict, with time as an argument."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from contextcodec.server.monitoring.call_stats import CallStats, Kind
from contextcodec.server.monitoring.dashboard.faults import Cause, Fault, Trouble, cause_of, fault_of
from contextcodec.server.monitoring.dashboard.status import Status
from contextcodec.server.monitoring.latency import PERCENTILES, WINDOW, Histogram, Stage
from contextcodec.server.monitoring.monitor import Monitor
from contextcodec.streaming.protocol import Report


@given(st.lists(st.floats(0, 60), min_size=1, max_size=200))
def test_percentiles_are_within_one_percent_and_buckets_are_exact(seconds):
    histogram = Histogram()
    for half in (seconds[::2], seconds[1::2]):
        histogram.pending += half
        histogram.fold()
    truth = 1000 * np.percentile(seconds, PERCENTILES, method="inverted_cdf")
    np.testing.assert_allclose(histogram.percentiles_ms(), truth, rtol=0.011, atol=0.1)
    assert all(count == sum(value <= bound for value in seconds) for bound, count in histogram.buckets())
    for _ in range(WINDOW):
        histogram.fold()
    assert histogram.percentiles_ms() is None
    assert histogram.buckets()[-1][1] == len(seconds)


def test_a_step_counts_once_for_each_live_frame():
    monitor = Monitor("model", 1)
    monitor.step(1.0, 1.005, [0.96, 0.998, 0.998])
    monitor.step(2.0, 2.5, [])
    monitor.fold()
    assert (monitor.steps, monitor.frames_live, monitor.frames_overdue) == (2, 3, 1)
    assert monitor.delays[Stage.QUEUE].percentiles_ms() == pytest.approx([2, 40, 40], rel=0.02)
    assert monitor.delays[Stage.INFERENCE].percentiles_ms() == pytest.approx([5, 5, 5], rel=0.02)


def test_a_round_trip_that_waited_for_this_server_is_not_the_networks(monkeypatch):
    monitor, record = Monitor("model", 1), CallStats(Kind.ROOM)
    for stalled, last_trip_ms in ((False, 0), (True, 20), (False, 500), (False, 22)):
        monkeypatch.setattr(monitor, "_stalled", lambda stalled=stalled: stalled)
        monitor.report(record, Report(last_trip_ms))
    assert list(record.round_trips_ms) == [20, 22]


@pytest.mark.parametrize(
    ("trips", "quiet_s", "counts", "fault"),
    [
        ([1400, 1500, 1450], 2, {"played": 250, "concealed": 4, "payload_out": 1250}, None),
        ([20, 20, 900], 0, {}, None),
        ([20, 900, 900], 0, {}, Fault.QUEUEING),
        ([20], 6, {}, Fault.STALLED),
        ([20], 0, {"slow_listener": 1}, Fault.STALLED),
        ([20], 0, {"throttles": 1}, Fault.TOO_FAST),
        ([20], 0, {"payload_out": 1250}, Fault.NOT_PLAYING),
        ([], 0, {"payload_out": 1250}, None),
        ([20], 0, {"played": 230, "lost": 20}, None),
        ([20], 0, {"played": 230, "concealed": 20}, Fault.CHOPPY),
    ],
)
def test_a_calls_fault(trips, quiet_s, counts, fault):
    record = CallStats(Kind.ROOM, reported=100, **counts)
    record.round_trips_ms += trips
    assert fault_of(record, CallStats(Kind.ROOM).counts(), record.counts(), record.counts(), 100 + quiet_s) == fault


def test_the_cause_is_the_cpu_one_client_or_the_network():
    talker, listener, other_listener, stranger = (CallStats(Kind.ROOM, room=room) for room in "aaab")
    one_room = [Trouble(listener, Fault.CHOPPY), Trouble(talker, Fault.QUEUEING), Trouble(other_listener, Fault.CHOPPY)]
    assert cause_of(39, []) == (Cause.NONE, [])
    assert cause_of(41, one_room) == (Cause.CPU, [])
    assert cause_of(5, one_room) == (Cause.CLIENT, [talker])
    assert cause_of(5, [*one_room, Trouble(stranger, Fault.CHOPPY)]) == (Cause.NETWORK, [talker, stranger])


def test_totals_outlive_their_calls_and_nothing_else_does():
    monitor = Monitor("model", 1)
    status, records = Status(monitor), [CallStats(Kind.DECODE) for _ in range(20)]
    for record in records:
        monitor.admit(record)
    status.update()
    for number, record in enumerate(records):
        record.concealed = number
    status.update()
    assert [call["id"] for call in status.snapshot(0)["worst"]] == [record.id for record in records[:-9:-1]]
    for record in records:
        monitor.end(record, "done")
    status.update()
    assert monitor.totals().concealed == sum(range(20))
    assert (status.snapshot(0)["worst"], status.snapshot(0)["closes"]) == ([], {"done": [20, 20]})
