"""Writes the vectors that the Python and the JavaScript must both pass. Run it after a deliberate change of logic.

Each file is a list of cases with a `name`, an `input` and the `expected` result. `RUNNERS` maps an input to its result.
"""

import itertools
import json
import random
from pathlib import Path
from types import SimpleNamespace

import msgpack
import numpy as np

from contextcodec.streaming.call.accelerate import accelerate
from contextcodec.streaming.call.dtx import Detector, Suppressor
from contextcodec.streaming.call.jitter import JitterBuffer
from contextcodec.streaming.call.mixer import Mixer
from contextcodec.streaming.call.profiles import ProfileChooser
from contextcodec.streaming.call.rejoin import rejoin_wait_s
from contextcodec.streaming.call.talkspurts import Packer, Speech, to_voice
from contextcodec.streaming.codec.engine import DecoderBank
from contextcodec.streaming.codec.packing import LOST, RATE_SHIFT, Layout
from contextcodec.streaming.protocol import parse, serialise

FOLDER = Path(__file__).parent
BITRATES = [500, 1000]
SYMBOL_BITS = [
    [[6] + [2] * 8, [4] + [2] * 8, [4] + [2] * 8, [4] + [2] * 7],
    [[8] + [2] * 18, [5, 3] + [2] * 16, [5, 3] + [2] * 16, [5, 3] + [2] * 14],
]


def _plain(speech):
    """A packet as its sender makes it, so without `repaired`."""
    fields = {**speech._asdict(), "frames": list(speech.frames)}
    del fields["repaired"]
    return fields


def _speech(fields):
    return Speech(**{**fields, "frames": tuple(fields["frames"])})


def run_voice(given):
    """Each frame's symbols, to a voice message in hexadecimal."""
    layout = Layout(SimpleNamespace(bitrates=given["bitrates"], symbol_bits=given["symbol_bits"], symbols=19))
    rate, frames = layout.rate_index(given["bitrate"]), []
    for number, symbols in enumerate(given["symbols"], given["first"]):
        frame = 0
        for symbol, width in zip(symbols, given["symbol_bits"][rate][number % 4], strict=True):
            frame = frame << width | symbol
        frames.append(frame | rate << RATE_SHIFT)
    speech = Speech(given["first"], given["bitrate"], tuple(frames), given["lead"], given["last"])
    return serialise(to_voice(speech, given["seat"], layout), given["bitrates"]).hex()


def run_sending(given):
    """Each frame's levels, through detector, suppressor and packer. A frame's value is its number."""
    detector, suppressor, packer, sent = Detector(), Suppressor(), Packer(), []
    for number, (levels, bitrate) in enumerate(zip(given["levels"], given["bitrates"], strict=True)):
        for run in suppressor.push(number, bitrate, number, detector.is_speech(levels)):
            sent += [[number, _plain(packet)] for packet in packer.push(run, given["size"])]
    return sent


def run_jitter(given):
    """Packets, each pushed just before its tick. A frame is a pause if its value is odd.

    `output` has the first letter of each tick's output, and `decoded` has [tick, number, frame] for each call.
    """
    decoded, output, arrivals = [], "", list(given["arrivals"])

    def decode(number, frame):
        decoded.append([len(output), number, frame])
        if frame is not None:
            buffer.in_pause = frame != LOST and frame % 2 == 1

    buffer = JitterBuffer(decode)
    for tick in range(given["ticks"]):
        while arrivals and arrivals[0][0] <= tick:
            buffer.push(_speech(arrivals.pop(0)[1]))
        output += buffer.tick().value[0]
    buffer.close()
    counts = {name: getattr(buffer, name) for name in ("played", "trimmed", "concealed", "late", "shed", "delay_ms")}
    return {"output": output, "decoded": decoded, **counts}


def run_accelerating(given):
    """Whole-numbered samples, to the length of what is left and every eighth sample of it."""
    quick = accelerate(np.array(given["samples"], np.float32), given["length"])
    return [len(quick), *(int(sample + 1000.5) - 1000 for sample in quick[::8].tolist())]


def run_profiles(given):
    """[round trip in ms, busy] for each ping, to the profile after it, the next ping's padding and its hurry."""
    chooser = ProfileChooser()
    return [[chooser.observe(*ping).name, chooser.padding, chooser.hurried] for ping in given]


class _Decoders(DecoderBank):
    """A frame decodes to a constant: its value in hundredths."""

    def __init__(self):
        self.layout = SimpleNamespace(bitrates=BITRATES)
        self.open = self.close = self.seek = self.copy = lambda *_: 0

    def step(self, _rows, frames):
        return np.repeat(np.maximum(frames, 0)[:, None] / 100, 640, axis=1).astype(np.float32)


def run_mixing(given):
    """A room's messages, each given just before its tick, to each tick's last sample in hundredths."""
    mixer, messages, heard = Mixer(_Decoders()), list(given["messages"]), []
    for tick in range(given["ticks"]):
        while messages and messages[0][0] <= tick:
            fields = dict(messages.pop(0)[1])
            if fields["type"] == "voice":
                del fields["type"]
                mixer.seats.receive((fields.pop("seat"), _speech(fields)))
            else:
                mixer.seats.receive(parse(msgpack.packb(fields)))
        heard.append(round(100 * float(mixer.tick()[-1])))
    return {"heard": heard, "seats": sorted(mixer.callers), "counts": dict(mixer.counts)}


def run_rejoining(given):
    """[close code, seconds since the room was lost, chance] for each failure, to the wait or None."""
    return [rejoin_wait_s(*failure) for failure in given]


RUNNERS = {"mixing": run_mixing, "rejoining": run_rejoining, "accelerating": run_accelerating}
RUNNERS |= {"voice": run_voice, "sending": run_sending, "jitter": run_jitter, "profiles": run_profiles}


def _voice_cases(chance):
    for bitrate, widths in zip(BITRATES, SYMBOL_BITS, strict=True):
        for first, count in ((0, 1), (5, 1), (3, 2), (8, 4), (4094, 10), (1234, 25)):
            symbols = [[chance.getrandbits(bits) for bits in widths[at % 4]] for at in range(first, first + count)]
            flags = {"seat": chance.randrange(8), "lead": chance.random() < 0.4, "last": chance.random() < 0.4}
            model = {"bitrates": BITRATES, "symbol_bits": SYMBOL_BITS}
            given = {**model, "bitrate": bitrate, "first": first, "symbols": symbols, **flags}
            yield f"{count} frames from {first} at {bitrate}", given


def _sending_cases(chance):
    for size, background in ((1, -60), (2, -86), (4, -44), (10, -60), (10, -33)):
        levels = []
        for number in range(260):
            loud = 10 <= number < 30 or 151 <= number < 170 or 176 <= number < 180 or number == 222
            low, hiss = (-20 if loud else background) + chance.randrange(3), 8 * (number == 200)
            levels.append([low, background, background - 2, background - 3, background - 4 + hiss])
        bitrates = [1000 if number < 164 else 500 for number in range(260)]
        yield f"{size} a packet over {background} dBFS", {"size": size, "levels": levels, "bitrates": bitrates}


def _arrivals(frames, size, talks, delay, start=0, pause=lambda number: number % 25 >= 20, repeats=0):
    suppressor, packer, arrivals, latest, lost = Suppressor(), Packer(), [], 0, []
    for at in range(frames):
        for run in suppressor.push(start + at, 1000, 2 * (start + at) + pause(at), talks(at)):
            for packet in packer.push(run, size(at) if callable(size) else size):
                fields = {**_plain(packet), "first": packet.first % 4096}
                if (ticks := delay(at)) is None:
                    lost.append({**fields, "repaired": True})
                else:
                    latest = max(latest, 4 * at + ticks)
                    arrivals += [[latest, each] for each in (*lost[max(len(lost) - repeats, 0) :], fields)]
                    lost = []
    return {"ticks": 4 * frames + 100, "arrivals": arrivals}


def _jitter_cases(chance):
    def spurts(at):
        return 3 <= at % 57 < 30

    def always(_at):
        return True

    def stall(at):
        return 3 + max(0, 4 * (80 - at)) * (at >= 30)

    yield "steady talkspurts across the wrap", _arrivals(130, 1, spurts, lambda at: 3, start=4040)
    yield "long packets with jitter", _arrivals(250, 10, spurts, lambda at: 30 + chance.randrange(14))
    yield "heavy jitter", _arrivals(200, 1, spurts, lambda at: chance.randrange(16))
    yield "one late frame", _arrivals(50, 1, always, lambda at: 3 + 4 * (at == 30))
    yield "loss", _arrivals(120, 1, always, lambda at: None if chance.random() < 0.15 or 60 < at < 75 else 3)
    yield "joining in mid-block", _arrivals(30, 1, always, lambda at: 3 if at > 5 else None)
    yield "a stall in speech with pauses", _arrivals(200, 1, always, stall)
    yield "a stall in speech with none", _arrivals(200, 2, always, stall, pause=lambda at: False)
    yield "a stall over talkspurts", _arrivals(200, 4, spurts, stall)
    yield (
        "backlogs that drain slowly",
        _arrivals(500, 10, always, lambda at: max(0, 200 - 3 * (at % 200)) * (at >= 200)),
    )
    yield "a slow sender", _arrivals(200, 1, spurts, lambda at: at // 15)
    yield "a fast sender", _arrivals(200, 1, always, lambda at: 30 - at // 8)
    yield "a flood", _arrivals(300, 10, always, lambda at: 1 - 4 * at)
    twice = _arrivals(20, 2, always, lambda at: 3)
    yield "every packet twice", {**twice, "arrivals": [arrival for arrival in twice["arrivals"] for _ in range(2)]}
    for name, frames, ticks in (
        ("a listener who stops for 110 s", 2750, 0),
        ("a listener who stops for just under two wraps", 8150, 0),
        ("a talker who stops for 9 s", 0, 900),
        ("a silence of just under a wrap, for a listener who stops in it", 4090, 700),
    ):
        before, after = (_arrivals(60, 2, always, lambda at: 3, start) for start in (0, 60 + frames - frames % 4))
        later = [[tick + 240 + ticks, packet] for tick, packet in after["arrivals"]]
        yield name, {"ticks": 580 + ticks, "arrivals": before["arrivals"] + later}
    yield (
        "a listener who stops while packets come",
        _arrivals(400, 4, spurts, lambda at: 3 - 4 * min(max(at - 20, 0), 300)),
    )
    swapped = _arrivals(40, 1, always, lambda at: 3)
    swapped["arrivals"].insert(30, swapped["arrivals"].pop(15))
    yield "a packet that is overtaken", swapped
    for size in (1, 4):
        given = _arrivals(240, size, spurts, lambda at: 3)
        copies = [[tick + chance.randrange(12 * size), packet] for tick, packet in 2 * given["arrivals"]]
        yield f"any order, {size} a packet", {**given, "arrivals": sorted(copies, key=lambda arrival: arrival[0])}
    resent = _arrivals(220, 4, always, lambda at: 3, start=4000)
    resent["arrivals"][45:45] = [[resent["arrivals"][45][0], packet] for _, packet in resent["arrivals"][8:45]]
    yield "six seconds are resent across the wrap", resent
    for size, repeats in ((2, 1), (4, 3), (10, 1)):
        lossy = _arrivals(400, size, spurts, lambda at: None if chance.random() < 0.3 else 9, repeats=repeats)
        yield f"{repeats} repeats of {size} frames", lossy
    yield "a first packet is repaired", _arrivals(40, 4, always, lambda at: None if at < 4 else 3, repeats=1)
    yield "loss that ends", _arrivals(520, 1, always, lambda at: None if at in (20, 40, 41) else 3, repeats=2)
    yield "packets that get shorter", _arrivals(200, lambda at: 10 if at < 50 else 2, spurts, lambda at: 3)
    yield "lost ends of talkspurts", _arrivals(200, 2, spurts, lambda at: None if at % 57 in (3, 38, 39, 40) else 3)
    yield "a fade", _arrivals(360, 4, always, lambda at: None if 30 < at < 320 else 3, repeats=2)
    late_end = _arrivals(340, 4, lambda at: at < 20 or at > 300, lambda at: None if at == 27 else 3, repeats=1)
    yield "a repair that waited for the next talkspurt", late_end


def _accelerating_cases(chance):
    for period, noise in ((57, 20), (131, 20), (211, 20), (90, 900)):
        for carry in (0, 100, 240):
            samples = [at % period * 400 // period - 200 + chance.randrange(noise) for at in range(640 + carry)]
            yield f"a period of {period} in noise of {noise}, {carry} over", {"samples": samples, "length": 480}
    yield "silence", {"samples": [0] * 880, "length": 480}


def _profile_cases(_chance):
    for round_trip in (2, 100, 300, 750):
        yield f"a steady {round_trip} ms", [[round_trip, True]] * 3
    for extra in (5, 150, 250):
        trips = [190, 130 + extra, 130, 130 + extra, *([130] * 15 + [130 + extra // 2]) * 2]
        yield f"padding that costs {extra} ms, and then half that", [[trip, True] for trip in trips]
    yield "one stall", [[2, True], [2100, True], [3, True]]
    yield "a slow start", [[900, False], [20, False]]
    yield "a link with little to spare", [[round_trip, True] for round_trip in [5, 400, 600] + [5, 5, 90] * 12]
    queue = [[100, True], [500, True], [900, True], [1100, True], [600, True]]
    yield "a queue, silence, calm and the queue again", queue + [[100, False]] * 20 + ([[100, True]] * 20 + queue) * 2


def _mixing_cases(_chance):
    def caller(tick, seat, session="a", muted=False):
        return [[tick, {"type": "caller", "seat": seat, "session": session, "name": "", "muted": muted}]]

    def left(tick, seat):
        return [[tick, {"type": "left", "seat": seat}]]

    def talk(tick, seat, value, count=20, pace=16, last=True):
        """It ends in a block of silence, so that its comfort noise, which is random, is silence too."""
        frames, starts = [value] * (count - 4) + [0] * 4, range(0, count, 4)
        runs = [Speech(at, 1000, tuple(frames[at : at + 4]), last=last and at == count - 4) for at in starts]
        return [[tick + pace * at, {"type": "voice", "seat": seat, **_plain(run)}] for at, run in enumerate(runs)]

    joined = [[40, {"type": "joined", "version": 1, "session": "b", "seat": 7}]]
    crowd = [caller(at, 0, str(at)) + talk(at, 0, at + 1, pace=0) for at in range(12)]
    for name, *parts in (
        ("two talkers are summed", caller(0, 0), caller(0, 1), talk(1, 0, 10), talk(30, 1, 25)),
        ("a loud sum is rounded off", caller(0, 0), caller(0, 1), talk(1, 0, 55), talk(30, 1, 40)),
        ("an empty seat is not heard", talk(1, 3, 10), caller(0, 1), left(0, 1), talk(1, 1, 10)),
        ("a change of mute keeps the stream", caller(0, 0), talk(1, 0, 10), caller(30, 0, muted=True)),
        ("a leaver is played out", caller(0, 0), talk(1, 0, 10, 60, pace=0, last=False), left(2, 0)),
        ("a seat is taken again", caller(0, 0), talk(1, 0, 10, pace=0), caller(2, 0, "b"), talk(3, 0, 30)),
        ("joining again voids the seats", caller(0, 0), talk(1, 0, 10, pace=0), joined, talk(41, 0, 30)),
        ("of too many leavers the first go", *crowd),
    ):
        yield name, {"ticks": 420, "messages": sorted(itertools.chain(*parts), key=lambda message: message[0])}


def _rejoining_cases(_chance):
    yield "every close code", [[code, 0, 0.5] for code in (*range(1000, 1016), 3000, *range(4000, 4014), 4999)]
    yield "eager, and then patient", [[1006, down_s, chance] for down_s in (0, 29, 30, 600) for chance in (0, 1)]


def main():
    makers = {"voice": _voice_cases, "sending": _sending_cases, "jitter": _jitter_cases, "profiles": _profile_cases}
    makers |= {"mixing": _mixing_cases, "rejoining": _rejoining_cases, "accelerating": _accelerating_cases}
    for kind, make in makers.items():
        cases = [
            {"name": name, "input": given, "expected": RUNNERS[kind](given)} for name, given in make(random.Random(1))
        ]
        lines = ",\n".join(json.dumps(case, separators=(",", ":")) for case in cases)
        (FOLDER / f"{kind}.json").write_text(f"[\n{lines}\n]\n")


if __name__ == "__main__":
    main()
