"""Vectors for the page's `Path`: all that a caller's end is told on a simulated link, and all that it does.

They run to megabytes, so tests/web/test_modules.py makes them from the Python each time and none is stored.
"""

import dataclasses
import math
import random

from contextcodec.streaming.call.profiles import PROFILES
from contextcodec.streaming.call.talkspurts import Speech
from contextcodec.streaming.datagrams.format import DatagramError
from contextcodec.streaming.datagrams.path import Path
from tests.streaming.datagrams.links import LAYOUT, OVERHEAD, Leg, speech

LINKS = {
    "wide": {},
    "mobile": {"bitrate": 64_000, "round_trip_s": 0.1, "loss": 0.01},
    "thin and lossy": {"bitrate": 9600, "round_trip_s": 0.6, "loss": 0.05},
    "bursts of loss": {"bitrate": 22_000, "round_trip_s": 1.2, "loss": 0.1, "burst": 2},
    "thinnest": {"bitrate": 2400, "round_trip_s": 1.5, "loss": 0.03},
    "behind a shaper": {"bitrate": 3000, "round_trip_s": 0.02, "bucket": 1500},
}
_FIGURES = (200, 0, 70_000)


def _plain(speech):
    return {**speech._asdict(), "frames": [str(frame) for frame in speech.frames]}


def _speech(fields):
    return Speech(**{**fields, "frames": tuple(map(int, fields["frames"]))})


def make_steps(link, talks, seed):
    """Each is a time, a method and its argument. The link fades, thins and mends, and some datagrams are damaged."""
    chance, leg, steps = random.Random(seed), Leg(**link, seed=seed), []
    path = leg.ends[0 if talks else 1]

    def note(method, argument=None):
        # An odd fraction of a millisecond keeps clear of ties, which the two languages round differently.
        steps.append([(math.ceil(1000 * leg.now) + 0.1 + len(steps) * 1e-5) / 1000, method, argument])

    def spy(method, log):
        real = getattr(path, method)
        setattr(path, method, lambda *terms: (log(*terms), real(*terms))[1])

    def log_arrival(data, _now):
        note("receive", data.hex())
        if chance.random() < 0.1:
            at = chance.randrange(4, len(data))
            note("parse", chance.choice([data[:at], data[:at] + chance.randbytes(1) + data[at + 1 :]]).hex())

    spy("receive", log_arrival)
    spy("send", lambda spoken, _now: note("send", _plain(spoken[0][1])))
    spy("tick", lambda _now: note("tick"))
    for second in range(200):
        leg.cut = [60 <= second < 68 or 90 <= second < 125, 90 <= second < 125 or 140 <= second < 147]
        leg.bitrate = 2000 if 150 <= second < 175 else link.get("bitrate", 1e8)
        leg.run(1, talking=second % 50 < 45)
        if not 90 <= second < 124:
            note("fall_back")
        note("parting")
        near = (leg.frame - chance.randrange(60)) % 4096
        note("sift", _plain(speech(near, chance.randint(1, 25), repaired=chance.random() < 0.5)))
        if second % 40 == 39:
            note("forget")
            note("profile", chance.choice([None, *(profile.name for profile in PROFILES)]))
    return steps


def run(steps):
    """For each step: what it returned, what was sent, and the state that the path's owner reads."""
    sent, results = [], []
    path = Path(LAYOUT, lambda data: not sent.append(data.hex()), OVERHEAD)
    path.figures = lambda: _FIGURES

    def hear(path, data, now):
        try:
            return [[stream, _plain(speech)] for stream, speech in path.receive(bytes.fromhex(data), now)]
        except DatagramError:
            return "malformed"

    methods = {
        "receive": lambda data, now: hear(path, data, now),
        "parse": lambda data, now: hear(Path(LAYOUT, lambda _: True, OVERHEAD), data, now),
        "send": lambda fields, now: path.send([(0, _speech(fields))], now),
        "sift": lambda fields, now: [_plain(piece) for piece in path.sift(0, _speech(fields), now)],
        "tick": lambda _, now: path.tick(now),
        "fall_back": lambda _, now: [_plain(speech) for _, speech in path.fall_back(now)],
        "parting": lambda _, now: [_plain(speech) for _, speech in path.parting(now)],
        "forget": lambda _, _now: path.forget(0),
        "profile": lambda name, _: setattr(path, "profile", next((p for p in PROFILES if p.name == name), None)),
    }
    for now, method, argument in steps:
        returned, plan = methods[method](argument, now), path.plan()
        wait_us = round(1e6 * max(path.due - now, 0))
        state = [path.carrying, path.is_stale(now), wait_us, path.round_trip_ms, plan.profile.name, *plan[1:3]]
        results.append([returned, sent.copy(), state])
        sent.clear()
    return results


def make_case(link, talks):
    steps = make_steps(LINKS[link], talks, seed=len(link))
    given = {"manifest": dataclasses.asdict(LAYOUT.manifest), "overhead": OVERHEAD, "figures": _FIGURES, "steps": steps}
    return given, run(steps)
