"""Calls through two gateways in network namespaces: the link's bytes, the delay, the speech and the processor.

python -m benchmarks.telephony.trunk SPEECH_FOLDER [--calls 10] [--noise-dbfs -60] [--link-kbps N] [--loss 3] [--keys]

Both ends of every call talk at once. Noise at -28 dBFS leaves little silence to suppress. Calls are made until one is
refused, and then one more is tried while the others talk. Needs Linux, root and two cores. On a link with no limit, the
first gateway has a core to itself, and the second shares the other with the phones, which are simulated here.
"""

import argparse
import os
import random
import time
from pathlib import Path

import numpy as np

from benchmarks.calls.network import DOWN, UP
from benchmarks.calls.scoring import Script, score, summarise
from benchmarks.telephony.common import line_script
from benchmarks.telephony.phones import TICK_S, Handset, add_link_options, connections, inside, two_offices
from tests.gateway.rig import from_line, pieces
from tests.gateway.sites import Site
from tests.support import metric

_SCORED_CALLS, _KEY_S, _LAST_WORDS_S = 3, 10, 5


def _lead(call: int) -> int:
    """How many packets late this call starts its script."""
    return 37 * call % 100


def _cpu_s(site: Site) -> np.ndarray:
    """Seconds on a core, and seconds waiting for one."""
    return np.array(Path(f"/proc/{site.gateway.pid}/schedstat").read_text().split()[:2], float) / 1e9


def _start_of(times: list[float]) -> float:
    """When a paced stream's first packet was due."""
    return float(np.median(np.array(times) - TICK_S * np.arange(len(times))))


def report_speech(scripts: list[Script], calls: dict[int, list[Handset]]) -> None:
    for way, script in enumerate(scripts):
        scores, gaps = [], []
        for number, ends in calls.items():
            talker, listener = ends[way], ends[1 - way]
            late_s = _start_of(listener.arrived) - _start_of(talker.sent) - TICK_S * _lead(number)
            scores += score(script, from_line(bytes(listener.heard)), late_s, most_delay_s=3)
            gaps += list(1000 * np.diff(listener.arrived))
        print(f"from site {way + 1}: {summarise(scores)}")
        print(
            "  ms between packets: {:.1f}, {:.1f} and {:.1f} at p1, p50 and p99; {:.1f} at most".format(
                *np.percentile(gaps, [1, 50, 99, 100])
            )
        )


def report_keys(calls: list[list[Handset]]) -> None:
    pairs = [(talker.pressed, list(listener.keys.values())) for a, b in calls for talker, listener in ((a, b), (b, a))]
    exact = [(sent, got) for sent, got in pairs if [key for _, key in sent] == [key for _, key in got]]
    waits = [came - left for sent, got in exact for (left, _), (came, _) in zip(sent, got, strict=True)]
    print(f"keys: {sum(len(sent) for sent, _ in pairs)} pressed; {len(exact)} of {len(pairs)} phones got each once")
    print(f"  they took {np.median(waits):.1f} s, and {max(waits):.1f} s at most")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path)
    for flag, default in (("calls", 10), ("seconds", 20), ("packet-ms", None), ("bitrate", None), ("noise-dbfs", -60)):
        parser.add_argument(f"--{flag}", type=int, default=default)
    add_link_options(parser, None, 0)
    parser.add_argument("--keys", action="store_true", help=f"each phone presses one about every {_KEY_S} s")
    parser.add_argument("--bytes-only", action="store_true", help="do not score the speech")
    parser.add_argument("--no-pauses", action="store_true", help="cut every quiet moment from the speech")
    options = parser.parse_args()
    kind = {"noise_dbfs": options.noise_dbfs, "pauses": not options.no_pauses}
    made = [line_script(options.speech, options.seconds, seed=seed, **kind) for seed in range(2)]
    payloads, chance = [pieces(payload) for _, payload in made], random.Random(0)
    cores = [] if options.link_kbps else sorted(os.sched_getaffinity(0))[:2]
    os.sched_setaffinity(0, cores[1:] or os.sched_getaffinity(0))
    top = f"max_calls = {options.calls}" + f"\nbitrate = {options.bitrate}" * bool(options.bitrate)
    with two_offices(
        options, cores, top=top, trunk=f"packet_ms = {options.packet_ms}" * bool(options.packet_ms)
    ) as phones:
        calls, refusal, wire = phones.calls, None, phones.link.wire
        while len(calls) < options.calls and not (refusal := phones.call()):
            pass
        scored = {int(number): calls[int(number)] for number in np.linspace(0, len(calls) - 1, _SCORED_CALLS).round()}
        for number, ends in enumerate(calls):
            for handset, payload in zip(ends, payloads, strict=True):
                handset.script = iter(payload[: _lead(number)] + payload)
                handset.listening = number in scored or options.keys
        with phones.talking():
            started, spent = time.monotonic(), list(map(_cpu_s, phones.sites))
            if refusal:
                time.sleep(options.seconds / 2)
                print(f"call {len(calls) + 1}: {refusal}; while the others talk: {phones.call() or 'answered'}")
            while options.keys and time.monotonic() < started + options.seconds:
                time.sleep(chance.uniform(0.5, 1.5) * _KEY_S / len(calls) / 2)
                if (
                    not (handset := chance.choice(chance.choice(calls))).pressed
                    or time.time() > handset.pressed[-1][0] + 1
                ):
                    handset.press(chance.choice("0123456789*#"))
            time.sleep(max(started + options.seconds - time.monotonic(), 0))
            shares = [(_cpu_s(site) - then) / options.seconds for site, then in zip(phones.sites, spent, strict=True)]
            status = phones.status()
            time.sleep(max(started + TICK_S * max(map(len, payloads)) - time.monotonic(), 0) + _LAST_WORDS_S)
        phones.hang_up()
        frames, sockets = phones.frames(), connections(phones.sites[0])
        with inside(phones.link.far):
            billed = [metric(phones.sites[0].url, "wire_bytes_total", direction=way) for way in ("out", "in")]
    print(f"{len(calls)} calls for {options.seconds} s, on {sockets} WebSockets in all")
    for number, (running, waiting) in enumerate(shares, 1):
        print(f"gateway {number}: {running:.0%} of a core, and {waiting:.0%} of the time waiting for it")
    for row in status["worst"]:
        if row["kind"] == "trunk":
            print(f"the first gateway's dashboard: carrier {row['carrier']}, loss {row['link_loss'] or 0:.1%}")
    for way, word in ((UP, "up"), (DOWN, "down")):
        mean = wire.kbps(way, started + 4, started + options.seconds)
        most = max(wire.kbps(way, at, at + 4) for at in np.arange(started, started + options.seconds - 3))
        print(f"{word}: {mean:.2f} kbit/s of IP, {mean / len(calls):.2f} a call; {most:.1f} in the busiest 4 s")
        total, (spoken, unplayed, late) = sum(size for _, each, size in wire.capture if each == way), frames[way]
        print(f"  {total} bytes on the link, {billed[way]:.0f} in the first gateway's metrics")
        print(f"  {unplayed / spoken:.2%} of {spoken} frames unplayed; {late / spoken:.2%} came after their time")
    if options.keys:
        report_keys(calls)
    if not options.bytes_only:
        report_speech([script for script, _ in made], scored)


if __name__ == "__main__":
    main()
