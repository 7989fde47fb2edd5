"""One end of a leg's datagrams: what it sends and when, and whether they get through. Times are in seconds."""

import functools
import itertools
import math
from collections import deque
from collections.abc import Callable, Container, Iterable, Sequence

from contextcodec.streaming.call.profiles import Profile
from contextcodec.streaming.call.talkspurts import Speech, join
from contextcodec.streaming.codec.packing import Layout
from contextcodec.streaming.datagrams.format import (
    HEADER,
    WRAP,
    Feedback,
    Run,
    ahead,
    pack_alone,
    pack_feedback,
    pack_pair,
    pack_runs,
    parse,
)
from contextcodec.streaming.datagrams.meter import Capacity, Loss
from contextcodec.streaming.datagrams.plan import Link, Plan, choose
from contextcodec.streaming.datagrams.redundancy import Repeater, Sieve, Spoken, as_run
from contextcodec.streaming.limits import SEATS
from contextcodec.streaming.protocol import FRAME_NUMBERS

REPORT_S = 2.0
_GRACE_S, _STALE_S = 1.0, 2.0
"""A report this late is asked for. After this much asking, and a round trip, the datagrams are taken to be stopped."""
_ASK_S, _PROBE_S, _MAX_PROBE_S = 0.4, 1.0, 15.0
_ASK_BYTES = 250
"""Asks are as far apart as the link takes to send this much, so that they cannot fill it."""
_REORDER_S = 0.06
_FIRST_PAIRS, _FIRST_PAIR_S, _PAIR_S = 3, 1.5, 30.0
_PAIR_GAP_S, _MAX_PADDING = 0.04, 255
_RESEND_S, _FADE_S, _PARTING_S, _MAX_LOGGED = 6.0, 12.0, 1.0, 512
"""Unconfirmed speech this recent is sent again on the WebSocket, unless nothing was confirmed for that long."""
_ROUND_TRIPS = 30


class Path:
    """Send speech here while `carrying`, and otherwise on the WebSocket. Call `tick` once `due` has come."""

    def __init__(self, layout: Layout, transmit: Callable[[bytes], bool], overhead: int, bundled: bool = False) -> None:
        """`transmit` says whether it had anywhere to send. `overhead` is the carrier's IP bytes a datagram."""
        self.overhead = overhead
        self.carrying = False
        """True from each confirmation until `fall_back`. So speech goes on into a fade, and is heard as it ends."""
        self.due = 0.0
        self.report_s = REPORT_S
        """The time between reports. An idle leg may raise it, at both ends."""
        self.streams = 1
        """How many talk at once."""
        self.profile: Profile | None = None
        self.redundancy: int | None = None
        """These two are the user's choices, if any."""
        self.figures: Callable[[], tuple[int, ...]] = tuple
        self.far = Feedback()
        """The far end's last report."""
        self.loss, self.heard_at, self.round_trip_ms = Loss(), -math.inf, 0
        self._layout, self.transmit, self._bundled = layout, transmit, bundled
        self._frame_s = layout.manifest.frame_ms / 1000
        self._repeater, self._sieve, self._capacity = Repeater(), Sieve(), Capacity()
        self._round_trips: deque[int] = deque(maxlen=_ROUND_TRIPS)
        # A plain packet is kept as its bytes. As objects, a full server's would hold up each collection of garbage.
        self._log: deque[tuple[float, int, Sequence[Spoken] | bytes]] = deque(maxlen=_MAX_LOGGED)
        self._told = Feedback()
        self._sequence = self._confirmed = self._depth = self._pairs = 0  # The first two count datagrams.
        self._clock = 0.0  # The far end's clock less ours, in ms, as of its newest datagram.
        self._reported_at = self._confirmed_at = self._paired_at = self._spoke_at = self._speech_until = -math.inf
        self._asking_since: float | None = None
        self._urgent_at = self._repeat_at = math.inf

    @property
    def worst_loss(self) -> float | None:
        """The share of datagrams lost before repair, in the worse direction. The WebSocket hides it."""
        return max(self.loss.share, self.far.loss / 1000) if self.carrying else None

    def link(self, capacity: int | None = None) -> Link:
        """The direction in which this end sends, as it is or with another capacity."""
        capacity = self.far.capacity if capacity is None else capacity
        return Link(min(self._round_trips, default=0), capacity, self.far.depth, self.overhead, self._bundled)

    def incoming(self, now: float) -> Link:
        """The other direction."""
        best_ms = min(self._round_trips, default=math.inf)
        capacity = self._capacity.estimate(1000 * self.overhead / best_ms, now)
        return self.link(capacity)._replace(depth=self.loss.depth)

    def plan(self, bitrates: Sequence[int] = (), streams: int = 0) -> Plan:
        """By default with any of the model's bit rates, and for `self.streams`."""
        rates = tuple(bitrates or self._layout.bitrates)
        return choose(self.link(), streams or self.streams, rates, self.profile, self.redundancy)

    def is_stale(self, now: float) -> bool:
        """Whether the far end has stopped confirming datagrams, or never began."""
        if self._asking_since is None:
            return not self.carrying
        return not self.carrying or now - self._asking_since > _STALE_S + self.round_trip_ms / 1000

    def fall_back(self, now: float) -> list[Spoken]:
        """Call it whenever the WebSocket shows that it works. Returns speech to send again on it."""
        if not self.carrying or not self.is_stale(now):
            return []
        self.carrying, self._repeat_at = False, math.inf
        self._repeater.clear()
        if now - self._confirmed_at > _FADE_S:
            return []
        unconfirmed = (sent for at, count, sent in self._log if count > self._confirmed and now - at < _RESEND_S)
        return _joined(map(self._as_spoken, unconfirmed))

    def parting(self, now: float, streams: Container[int] | None = None) -> list[Spoken]:
        """The latest speech, to send on the WebSocket before a message that ends its stream and might overtake it."""
        latest = (self._as_spoken(sent) for at, _, sent in self._log if now - at < _PARTING_S)
        return _joined([entry for entry in spoken if streams is None or entry[0] in streams] for spoken in latest)

    def send(self, spoken: Sequence[Spoken], now: float) -> None:
        """As one datagram, unless it is too much for one."""
        wanted = self.far.depth if self.redundancy is None else self.redundancy
        self._depth = wanted and self.plan([max(speech.bitrate for _, speech in spoken)]).depth
        newest = spoken[-1][1]
        self._spoke_at, ended = now, newest.last and all(speech.last for _, speech in spoken)
        self._speech_until = now + (0 if ended else 1.5 * (len(newest.frames) * self._frame_s))
        quiet = self._asking_since is None and now < self._reported_at + self.report_s and now < self._urgent_at
        if quiet and not self._depth and len(spoken) == 1:
            # Nearly all that a room sends, and the same for each of its listeners.
            self._repeater.skip(spoken)
            self._put(body := _alone(spoken[0][0], newest, self._layout), now)
            self._repeat_at = math.inf
            self._log.append((now, self._sequence, body))
        else:
            self._emit(self._repeater.runs(spoken, self._depth), now)
            self._await_repeat(now, 1 if ended else 1.5)
            self._log.append((now, self._sequence, spoken))

    def receive(self, data: bytes, now: float) -> list[Spoken]:
        """The speech that is new. Raises `DatagramError`, and changes nothing, if the datagram is malformed."""
        sequence, clock, runs, feedback, paired = parse(data, self._layout)
        step, self.heard_at = self.loss.observe(sequence), now
        self._capacity.observe(clock, len(data) + self.overhead, step, paired, now)
        if step > 0:
            self._clock = clock - 1000 * now
            if feedback:
                self._take(feedback, now)
        if step > 1 and self.loss.depth > self._told.depth:
            self._hurry(now + _REORDER_S)
        if paired and not self._told.capacity:
            self._hurry(now)
        return [(run.stream, speech) for run in runs for speech in self._sieve.sift(run, now)]

    def sift(self, stream: int, speech: Speech, now: float) -> list[Speech]:
        """What is new in speech that came on the WebSocket."""
        return self._sieve.sift(as_run(stream, speech), now)

    def forget(self, stream: int) -> None:
        """A stream that comes from the far end has ended, and its number may be used again."""
        self._sieve.forget(stream)

    def tick(self, now: float) -> None:
        if self._asking_since is None and now >= self._overdue_at():
            self._asking_since = now
        if now >= self._repeat_at:
            self._emit(self._repeater.runs((), self._depth), now)
            self._await_repeat(now, 1)
        elif now >= self._lone_report_at():
            self._emit([], now)
        overdue_at = self._overdue_at() if self._asking_since is None else math.inf
        self.due = min(self._repeat_at, self._lone_report_at(), overdue_at)

    def _as_spoken(self, logged: Sequence[Spoken] | bytes) -> Sequence[Spoken]:
        if not isinstance(logged, bytes):
            return logged
        [run] = parse(bytes(HEADER.size) + logged, self._layout).runs
        return [(run.stream, Speech(run.first, run.bitrate, run.frames, run.lead, run.last, bool(run.repeats)))]

    def _take(self, feedback: Feedback, now: float) -> None:
        self.far = feedback
        count = self._sequence + ahead(feedback.sequence + 1, self._sequence)
        if feedback.heard and self._confirmed < count <= self._sequence:
            self._confirmed, self._asking_since, self.carrying = count, None, True
            self.round_trip_ms = max(ahead(round(1000 * now), feedback.echo), 1)
            # A report that leaves out speech which had time to arrive confirms only the time before that speech.
            left_out = next((at for at, sent, _ in self._log if sent > count), now)
            self._confirmed_at = min(now, left_out + self.round_trip_ms / 1000)
            self._round_trips.append(self.round_trip_ms)
            self.due = min(self.due, self._overdue_at())
        if feedback.asks:
            self._hurry(now)

    def _hurry(self, moment: float) -> None:
        self._urgent_at = min(self._urgent_at, moment)
        self.due = min(self.due, self._lone_report_at())

    def _overdue_at(self) -> float:
        return self._confirmed_at + self.report_s + _GRACE_S

    def _report_at(self) -> float:
        wait_s = self.report_s
        if self._asking_since is not None:
            asked_s = self._reported_at - self._asking_since
            if not self.carrying:
                wait_s = min(max(asked_s / 4, _PROBE_S), _MAX_PROBE_S)
            else:
                wait_s = max(_ASK_S if asked_s < _STALE_S else _PROBE_S, _ASK_BYTES / (self.far.capacity or math.inf))
        return min(self._reported_at + wait_s, self._urgent_at)

    def _lone_report_at(self) -> float:
        """While speech flows, a report waits to ride with it."""
        return max(self._report_at(), self._speech_until)

    def _await_repeat(self, now: float, packets: float) -> None:
        """The last packets before a pause have none after them, so their repeats go alone."""
        frames = self._depth and self._repeater.longest_owed(self._depth)
        self._repeat_at = now + packets * (frames * self._frame_s) if frames else math.inf
        self.due = min(self.due, self._repeat_at)

    def _emit(self, runs: list[Run], now: float) -> None:
        reporting = now >= self._report_at()
        for body in pack_runs(runs, self._layout, self._report(now) if reporting else b""):
            if not body or not self._put(body, now):
                return
        if reporting and self._wants_pair(now):
            # Only a trunk needs to know a wide link's capacity well, to count its calls.
            padding = self._bundled * min(max(int(_PAIR_GAP_S * self.far.capacity) - self.overhead, 0), _MAX_PADDING)
            self._paired_at, self._pairs = now, self._pairs + self._put(pack_pair(padding), now)

    def _wants_pair(self, now: float) -> bool:
        if self._asking_since is not None and now - self.heard_at > _PROBE_S:
            return False
        if self._pairs < _FIRST_PAIRS or not self.far.capacity:
            return now - self._paired_at > _FIRST_PAIR_S
        return now - self._paired_at > _PAIR_S and self._spoke_at > self._paired_at

    def _report(self, now: float) -> bytes:
        link, newest = self.incoming(now), self.loss.newest
        heard = newest is not None, (newest or 0) % WRAP, round(1000 * now + self._clock) % WRAP
        measured = link.depth, math.ceil(1000 * self.loss.share), link.capacity
        self._told = Feedback(self._asking_since is not None, *heard, *measured, self.figures())
        self._reported_at, self._urgent_at = now, math.inf
        while self._log and now - self._log[0][0] > (_PARTING_S if self._log[0][1] <= self._confirmed else _RESEND_S):
            self._log.popleft()
        return pack_feedback(self._told)

    def _put(self, body: bytes, now: float) -> bool:
        sent = self.transmit(HEADER.pack(self._sequence % WRAP, round(1000 * now) % WRAP) + body)
        self._sequence += sent
        return sent


@functools.lru_cache(maxsize=SEATS)
def _alone(stream: int, speech: Speech, layout: Layout) -> bytes:
    return pack_alone(as_run(stream, speech), layout)


def _joined(sent: Iterable[Sequence[Spoken]]) -> list[Spoken]:
    """In as few packets as can be."""
    streams: dict[int, list[Speech]] = {}
    for stream, speech in itertools.chain.from_iterable(sent):
        packets = streams.setdefault(stream, [])
        if packets and (both := join(packets[-1], speech)):
            packets[-1] = both
        else:
            packets.append(speech._replace(first=speech.first % FRAME_NUMBERS))
    return [(stream, speech) for stream, packets in streams.items() for speech in packets]
