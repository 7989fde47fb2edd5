"""Two paths and a simulated link between them, in simulated time."""

import heapq
import itertools
import random

from contextcodec.streaming.call.talkspurts import Packer, Speech
from contextcodec.streaming.codec.bundle import find_bundle
from contextcodec.streaming.codec.packing import RATE_SHIFT, Layout
from contextcodec.streaming.datagrams.path import Path

LAYOUT = Layout(find_bundle().manifest)
OVERHEAD, FRAME_S = 46, 0.04


def speech(first, count=4, bitrate=1000, **flags):
    """Frames whose bits tell their numbers."""
    rate = LAYOUT.rate_index(bitrate) << RATE_SHIFT
    return Speech(first, bitrate, tuple(rate | number % 4096 for number in range(first, first + count)), **flags)


class Leg:
    """End 0 may talk, in talkspurts of 8 s with 0.8 s between, and follows its plan. A bucket lets bursts through."""

    def __init__(self, bitrate=1e8, round_trip_s=0.002, loss=0.0, burst=0, bucket=0, seed=0):
        self.bitrate, self.round_trip_s, self.loss, self.burst, self.bucket = bitrate, round_trip_s, loss, burst, bucket
        self.now, self.frame, self.cut = 1000.0, 0, [False, False]
        self.ends = [Path(LAYOUT, lambda data, way=way: self._offer(way, data), OVERHEAD) for way in range(2)]
        self.bytes, self.spoken, self.heard = [0, 0], {}, {}
        self._random, self._order, self._flying = random.Random(seed), itertools.count(), []
        self._free_at, self._lost, self._packer, self._rate = [0.0, 0.0], [False, False], Packer(), 1000

    def run(self, seconds, talking=True):
        """Returns the IP bit/s from end 0."""
        before = self.bytes[0]
        for _ in range(round(seconds / FRAME_S)):
            self._advance(self.now + FRAME_S)
            path, place = self.ends[0], self.frame % 220
            plan = path.plan()
            self._rate = self._rate if self.frame % 4 else plan.bitrate
            if talking and place < 200 and (path.carrying or self.spoken):
                self.spoken[self.frame] = self.now
                for packet in self._packer.push(
                    speech(self.frame, 1, self._rate, last=place == 199), plan.profile.frames
                ):
                    path.send([(0, packet)], self.now)
            self.frame += 1
        return 8 * (self.bytes[0] - before) / seconds

    def missing(self):
        """The share of frames that never came, of those that have had time to."""
        due = [number for number, at in self.spoken.items() if at < self.now - 5]
        return sum(number not in self.heard for number in due) / len(due)

    def delay_s(self):
        """Of the latest frames."""
        return max(self.heard[number] - self.spoken[number] for number in list(self.heard)[-20:])

    def _offer(self, way, data):
        size = len(data) + OVERHEAD
        self.bytes[way] += size
        if not self.cut[way] and self._free_at[way] - self.now < 8:
            self._free_at[way] = (
                max(self._free_at[way], self.now - 8 * self.bucket / self.bitrate) + 8 * size / self.bitrate
            )
            loss, burst = self.loss, self.burst
            chances = (loss / (1 - loss) / burst, 1 - 1 / burst) if burst else (loss, loss)
            self._lost[way] = self._random.random() < chances[self._lost[way]]
            if not self._lost[way]:
                arrival = max(self._free_at[way], self.now) + self.round_trip_s / 2
                heapq.heappush(self._flying, (arrival, next(self._order), 1 - way, data))
        return True

    def _advance(self, until):
        while (moment := min(*(end.due for end in self.ends), self._flying[0][0] if self._flying else until)) < until:
            self.now = max(self.now, moment)
            if self._flying and self._flying[0][0] <= self.now:
                _, _, end, data = heapq.heappop(self._flying)
                for _, packet in self.ends[end].receive(data, self.now):
                    for wrapped in range(packet.first, packet.first + len(packet.frames)):
                        number = self.frame - (self.frame - wrapped) % 4096
                        assert number not in self.heard
                        self.heard[number] = self.now
            for end in self.ends:
                if end.due <= self.now:
                    end.tick(self.now)
                    assert end.due > self.now
        self.now = until
