"""Terminal calls across satellite and radio links. As root: python -m benchmarks.calls.links LINK SPEECH_FOLDER

The two ends talk in turn for half the time, and then at once. One is beyond the link, and uses TLS.
"""

import argparse
import itertools
import re
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.calls.network import DOWN, UP
from benchmarks.calls.rig import Rig, Terminal, rig
from benchmarks.calls.scoring import RATE, Script, make_script, track

_JOIN_S, _AFTER_S = 8, 14
"""The far end is muted while the near one starts. Afterwards, both wait for the last words."""
_FADE_S = 45


class Link(NamedTuple):
    bitrate: float | None
    round_trip_s: float
    loss: float = 0
    burst: float = 0


LINKS = {
    "clean": Link(9600, 0.6),
    "lossy": Link(9600, 0.6, 0.05),
    "bursty": Link(22000, 1.2, 0.1, 2),
    "dialup": Link(2400, 1.5, 0.03),
    "distant": Link(22000, 1.2, 0.03),
    "loopback": Link(None, 0),
}


def conversation(speech: Path, seconds: float, seed: int) -> tuple[Script, Script, float]:
    """The near and the far end's scripts, and the second from which both talk."""
    turns = [make_script(speech, seconds / 4, seed=seed + end, before_s=0, after_s=0) for end in range(2)]
    both = [make_script(speech, seconds / 2, seed=seed + end, before_s=0, after_s=0) for end in range(2, 4)]
    starts = [_JOIN_S * RATE, _JOIN_S * RATE + len(turns[0].audio)]
    together = starts[1] + len(turns[1].audio)
    length, scripts = together + max(len(part.audio) for part in both) + _AFTER_S * RATE, []
    for end in range(2):
        script = Script(1e-3 * np.random.default_rng(seed + end).standard_normal(length, np.float32), [])
        script.audio[: _JOIN_S * RATE] = script.audio[-_AFTER_S * RATE :] = 0
        for start, part in ((starts[end], turns[end]), (together, both[end])):
            script.audio[start : start + len(part.audio)] = part.audio
            script.spans += [(start + first, start + last) for first, last in part.spans]
            script.paths += part.paths
        scripts.append(script)
    return scripts[0], scripts[1], together / RATE


def converse(setup: Rig, near: Script, far: Script) -> tuple[Terminal, Terminal]:
    started, beyond = time.monotonic(), setup.call("far", far, far=True)
    print(f"the far end joined {beyond.started - started:.1f} s after its command began")
    return setup.call("near", near, far=False), beyond


def _figures(caller: Terminal) -> dict[str, float]:
    """From the summary at a call's end."""
    text = " ".join(line for _, line in caller.lines[-3:]).lower()
    counts = {name: float(count) for count, name in re.findall(r"(\d+) (played|trimmed|concealed|late|shed)", text)}
    return counts | {name: float(count) for name, count in re.findall(r"(spoke|sent|received) ([\d.]+)", text)}


def report(setup: Rig, near: Terminal, far: Terminal, together_s: float, words: bool) -> None:
    heard, wire = {caller: caller.heard() for caller in (near, far)}, setup.hosts.wire
    for name, way, talker, listener in (("up", UP, far, near), ("down", DOWN, near, far)):
        counts, spoken = _figures(listener), _figures(talker)["spoke"]
        start, end = talker.started + together_s, talker.started + talker.script.spans[-1][1] / RATE
        billed, carried = (
            _figures(far)["sent" if way == UP else "received"],
            wire.kbps(way, 0, end + 60) * (end + 60) / 8,
        )
        played, trimmed, late = (100 * counts[outcome] / spoken for outcome in ("played", "trimmed", "late"))
        print(
            f"{name}: {100 - played - trimmed:.2f} % of {spoken:.0f} frames unplayed, {trimmed:.2f} % trimmed and "
            f"{late:.2f} % late; "
            f"{wire.kbps(way, start, end):.2f} kbit/s while both talk, and {wire.kbps(way, talker.started, end):.2f} "
            f"over the call; {billed:.1f} kB shown, and {carried:.1f} offered to the link"
        )
        # Half seconds, since a wait or a trimmed pause shifts the rest of an utterance.
        delays = track(talker.script, heard[listener], late_s := listener.started - talker.started, 10)
        median, worst = np.percentile([delay_ms for _, delay_ms in delays] or [np.nan], [50, 95])
        print(f"  delay: median {median:.0f} ms, 95th percentile {worst:.0f}", flush=True)
        if words and way == DOWN:
            from benchmarks.calls.words import word_errors  # It loads torch.

            print(f"  {word_errors(talker.script, heard[listener], delays, late_s)}")
    states = (re.search(r"auto:(\d+) .*auto:(\w+) (repeats \d)?.*\| (\w+) wire", line) for _, line in far.lines)
    seconds = Counter(" ".join(filter(None, state.groups())) for state in states if state)
    print(f"the far end's seconds: {dict(seconds)}; it rejoined {len(far.times('Rejoined'))} times")


def outage(setup: Rig, speech: Path, event: str) -> None:
    """Both talk without a pause, so that the first speech to be heard again shows."""
    scripts = [make_script(speech, 110, seed=seed, before_s=_JOIN_S, after_s=0, pauses=False) for seed in (1, 2)]
    length = max(len(script.audio) for script in scripts) + _AFTER_S * RATE
    for script in scripts:
        script.audio = np.pad(script.audio[_JOIN_S * RATE :], (_JOIN_S * RATE, length - len(script.audio)))
    near, far = converse(setup, *scripts)
    time.sleep(30 + 10 * np.random.default_rng().random())
    wire, began = setup.hosts.wire, time.monotonic()
    ended = began + _FADE_S * (event == "fade")
    wire.fade(ended - began)
    wire.blocks_udp = event == "block"
    if event == "readdress":
        setup.hosts.readdress()
    time.sleep(_FADE_S)
    wire.blocks_udp = False
    heard = {caller: caller.heard() for caller in (near, far)}
    for name, talker, listener in (("up", far, near), ("down", near, far)):
        times, delays = np.array(track(talker.script, heard[listener], listener.started - talker.started, 12)).T
        times += talker.started
        said_later = times - delays / 1000 > began
        if not said_later.any():
            raise SystemExit(f"{name}: no speech was heard at its own pace after the {event}")
        first, counts = times[said_later].min(), _figures(listener)
        unplayed = _figures(talker)["spoke"] - counts["played"] - counts["trimmed"]
        print(
            f"{name}: {unplayed:.0f} frames unplayed; speech is heard at its own pace {first - ended:.1f} s after the "
            f"{event}; the delay is "
            f"{np.median(delays[~said_later]):.0f} ms before, {delays[said_later][0]:.0f} then, and "
            f"{np.median(delays[-20:]):.0f} at the end"
        )
    carriers = [(when, found[1]) for when, line in far.lines if (found := re.search(r"\| (\w+) wire", line))]
    changes = [
        f"{now[1]} at {now[0] - began:.0f} s" for before, now in itertools.pairwise(carriers) if now[1] != before[1]
    ]
    print(f"changes of carrier: {changes}; the near end saw {len(near.times('has left'))} leave")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("link", choices=LINKS)
    parser.add_argument("speech", type=Path)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--seed", type=int, default=0, help="of the speech; the losses differ each time")
    parser.add_argument("--no-udp", action="store_true", help="the link blocks UDP throughout")
    parser.add_argument("--words", action="store_true", help="count word errors on the downlink; needs transcripts")
    parser.add_argument("--event", choices=["fade", "block", "readdress"], help="time the recovery from this instead")
    arguments = parser.parse_args()
    with rig() as setup:
        setup.hosts.wire.shape(*LINKS[arguments.link])
        setup.hosts.wire.blocks_udp = arguments.no_udp
        if arguments.event:
            outage(setup, arguments.speech, arguments.event)
        else:
            near, far, together_s = conversation(arguments.speech, arguments.seconds, arguments.seed)
            report(setup, *converse(setup, near, far), together_s, arguments.words)


if __name__ == "__main__":
    main()
