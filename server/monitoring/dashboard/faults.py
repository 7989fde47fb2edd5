"""What is wrong with each call, and from that and the delays, where an operator should look first."""

from enum import StrEnum
from typing import NamedTuple

from contextcodec.server.monitoring.call_stats import CallStats, Counts, Kind
from contextcodec.server.monitoring.latency import DEADLINE_S

_SILENT_S = 5
"""A caller reports every 2 s, or on a WebSocket with a longer round trip, once for each."""
_QUEUE_MS = 250
"""Over the call's own best round trip, so that a satellite's steady delay is no fault."""
_CHOPPY_SHARE, _CHOPPY_FRAMES = 0.03, 5
_UNHEARD_BYTES = 250
"""Two seconds of speech at 1000 bit/s."""


class Fault(StrEnum):
    """The gravest first. All but the last are the call's own; the last may come from whoever talks to it."""

    STALLED = "stalled"
    QUEUEING = "queueing"
    TOO_FAST = "too_fast"
    NOT_PLAYING = "not_playing"
    CHOPPY = "choppy"


class Cause(StrEnum):
    NONE = "none"
    CPU = "cpu"
    NETWORK = "network"
    CLIENT = "client"


class Trouble(NamedTuple):
    record: CallStats
    fault: Fault


def damaged_share(counts: Counts) -> float:
    """Of the frames that were spoken, those that were not heard. A late frame also counts as what became of it."""
    damaged = counts.concealed + counts.lost
    return damaged / (counts.played + damaged) if damaged else 0


def fault_of(record: CallStats, first: Counts, middle: Counts, last: Counts, now: float) -> Fault | None:
    """The counts are the call's at the start, the middle and the end of the last few seconds."""
    quiet_s = now - (record.reported or record.started)
    if last.slow_listener > first.slow_listener or (record.kind is Kind.ROOM and quiet_s > _SILENT_S):
        return Fault.STALLED
    trips = record.round_trips_ms
    if len(trips) > 2 and min(trips[-1], trips[-2]) - min(trips) > _QUEUE_MS:
        return Fault.QUEUEING
    if last.too_fast > first.too_fast or last.throttles > first.throttles:
        return Fault.TOO_FAST
    # Only speech from the first half has surely had time to be played and reported.
    sent_speech = record.kind is Kind.ROOM and middle.payload_out - first.payload_out > _UNHEARD_BYTES
    if sent_speech and trips and last.played == first.played:
        return Fault.NOT_PLAYING
    # A frame that is waited for leaves a gap too, though it is played in the end. One that is given up is both late and
    # concealed.
    counts = last - first
    gaps = max(counts.concealed, counts.late)
    if gaps >= _CHOPPY_FRAMES and gaps > _CHOPPY_SHARE * (counts.concealed + counts.played):
        return Fault.CHOPPY
    return None


def cause_of(server_p99_ms: float, troubles: list[Trouble]) -> tuple[Cause, list[CallStats]]:
    """The likeliest cause, and the calls that point to it. A slow server makes every link look bad, so it is first."""
    if server_p99_ms > 1000 * DEADLINE_S:
        return Cause.CPU, []
    suspects = [record for record, fault in troubles if fault is not Fault.CHOPPY]
    explained = {record.room for record in suspects if record.room}
    choppy = {record.room or record.id: record for record, fault in troubles if fault is Fault.CHOPPY}
    suspects += [record for place, record in choppy.items() if place not in explained]
    return (Cause.NONE if not suspects else Cause.CLIENT if len(suspects) == 1 else Cause.NETWORK), suspects
