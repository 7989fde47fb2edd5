"""Calls between terminal clients, in real time. As root: python -m benchmarks.calls.live SCENARIO SPEECH_FOLDER"""

import argparse
import re
import signal
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.calls.network import DOWN, UP
from benchmarks.calls.rig import Rig, Terminal, rig
from benchmarks.calls.scoring import RATE, Script, make_script, score, summarise, track
from contextcodec.streaming.arrays import level_dbfs

THIN = (9600, 0.6)
_NORMAL_MS = 40
"""Delay within this of its median before the first stall is back to normal."""


def _two_way(setup: Rig, speech: Path, seconds: float, *, far: bool, **timing: Any) -> tuple[Terminal, Terminal]:
    """Both talk at once throughout, which is the worst case for the link."""
    return _call(setup, [make_script(speech, seconds, seed=seed, **timing) for seed in (1, 2)], far=far)


def _in_turn(speech: Path, seconds: float) -> list[Script]:
    """One talks and then the other, so that an echo canceller has nothing to remove."""
    first = make_script(speech, seconds / 2, seed=1, before_s=6)
    return [first, make_script(speech, seconds / 2, seed=2, before_s=len(first.audio) / RATE, after_s=6)]


def _call(setup: Rig, scripts: list[Script], *, far: bool) -> tuple[Terminal, Terminal]:
    length = max(len(script.audio) for script in scripts)
    for script in scripts:  # Nobody hangs up on the other's last words.
        hiss = script.audio[: script.spans[0][0]]
        script.audio = np.concatenate([script.audio, np.resize(hiss, length - len(script.audio))])
    return setup.call("near", scripts[0], far=False), setup.call("far", scripts[1], far=far)


def _report(*callers: Terminal) -> None:
    heard = [caller.heard() for caller in callers]
    for name, listener, talker, audio in zip(("to near", "to far"), callers, callers[::-1], heard, strict=True):
        profiles = Counter(found for _, line in listener.lines for found in re.findall(r"auto:([a-z]+)", line))
        print(f"{name}: {summarise(score(talker.script, audio, listener.started - talker.started))}")
        print(f"  {listener.lines[-2][1]} Seconds in each profile: {dict(profiles)}.")


def _sleep_until(moment: float) -> None:
    time.sleep(max(0, moment - time.monotonic()))


def loopback(setup: Rig, speech: Path, seconds: float) -> None:
    _report(*_two_way(setup, speech, seconds, far=False, before_s=4, after_s=4))


def turns(setup: Rig, speech: Path, seconds: float) -> None:
    near, far = _call(setup, _in_turn(speech, seconds), far=False)
    _report(near, far)
    start, end = near.script.spans[0][0], near.script.spans[-1][1] - RATE
    said, returned = (level_dbfs(audio[start:end]) for audio in (near.script.audio, near.heard()))
    print(f"while near talks at {said:.0f} dBFS, it hears {returned:.0f} dBFS")


def thin(setup: Rig, speech: Path, seconds: float, link: tuple[int, float] = THIN) -> None:
    wire = setup.hosts.wire
    wire.shape(*link)
    callers = _two_way(setup, speech, seconds, far=True, before_s=10, after_s=45)
    _report(*callers)
    start = max(caller.started + caller.script.spans[0][0] / RATE for caller in callers)
    ends = [caller.started + caller.script.spans[-1][1] / RATE for caller in callers]
    for name, way in (("up", UP), ("down", DOWN)):
        busiest = max(wire.kbps(way, at, at + 10) for at in np.arange(start, min(ends) - 10))
        print(
            f"{name}: {wire.kbps(way, start, min(ends)):.2f} kbit/s of IP while both talk, {busiest:.2f} in the "
            f"busiest 10 s, and {wire.kbps(way, max(ends) + 2, max(ends) + 32):.2f} in 30 s of silence"
        )


def narrow(setup: Rig, speech: Path, seconds: float) -> None:
    """As thin but with a short round trip, so that only its queue gives it away."""
    thin(setup, speech, seconds, (THIN[0], 0.02))


def stall(setup: Rig, speech: Path, seconds: float, link: tuple[int | None, float] = (None, 0)) -> None:
    setup.hosts.wire.shape(*link)
    near, far = callers = _two_way(setup, speech, seconds, far=True, before_s=8, after_s=6, pauses=False)
    stalls = [far.started + at for at in range(20, int(seconds) - 10, 20)]
    for moment in stalls:
        _sleep_until(moment)
        setup.hosts.wire.stall(2)
    heard = [caller.heard() for caller in callers]
    for name, listener, talker, audio in (("to near", near, far, heard[0]), ("to far", far, near, heard[1])):
        times, delays = np.array(track(talker.script, audio, listener.started - talker.started)).T
        times += talker.started
        normal = np.median(delays[times < stalls[0]])
        print(f"{name}: normal delay {normal:.0f} ms, peak {delays.max():.0f}")
        for end in np.add(stalls, 2):
            # Between the last speech that was heard late and the next that was not, there may be a pause.
            last = times[(times > end) & (times < end + 17) & (delays > normal + _NORMAL_MS)].max(initial=end)
            later = delays[(times > end + 5) & (times < end + 17)]
            print(
                f"  after a stall, late until {last - end:.1f} s and normal at "
                f"{times[times > last].min(initial=np.inf) - end:.1f} s; from 5 s on, at most {later.max():.0f} ms"
            )
        print(f"  {listener.lines[-2][1]}")


def thin_stall(setup: Rig, speech: Path, seconds: float) -> None:
    stall(setup, speech, seconds, THIN)


def mute(setup: Rig, speech: Path, seconds: float) -> None:
    """Both ends give digital silence, which is what muting gives the encoder. The proxy cuts idle sockets at 30 s."""
    gap, scripts = int(seconds * RATE), _in_turn(speech, 20)
    length = max(len(words.audio) for words in scripts)
    callers = []
    for name, words in zip(("near", "far"), scripts, strict=True):
        audio = np.pad(words.audio, (gap, length - len(words.audio)))
        callers.append(setup.call(name, Script(audio, [(a + gap, b + gap) for a, b in words.spans]), far=True))
    _report(*callers)
    print(f"after {seconds:.0f} s of mute: {sum(len(caller.times('link is down')) for caller in callers)} drops")


def restart(setup: Rig, speech: Path, seconds: float) -> None:
    callers = _two_way(setup, speech, seconds, far=False, pauses=False)
    events = []
    for index, at in enumerate(range(8, int(seconds) - 5, 8)):
        _sleep_until(callers[1].started + at)
        number, stopped = (signal.SIGINT, signal.SIGKILL)[index % 2], time.monotonic()
        setup.server.stop(number)
        setup.server = setup.serve()
        events.append((number.name, stopped, setup.server.wait_for("Listening")))
    heard = [caller.heard() for caller in callers]
    spoken = [
        np.array(track(talker.script, audio, listener.started - talker.started, 0.5))[:, 0] + talker.started
        for listener, talker, audio in zip(callers, callers[::-1], heard, strict=True)
    ]
    for name, stopped, listening in events:
        rejoined = max(min(when for when in caller.times("Rejoined") if when > stopped) for caller in callers)
        sound = max(times[times > listening].min() for times in spoken)
        print(
            f"{name}: from the signal, listening in {listening - stopped:.2f} s, both rejoined in "
            f"{rejoined - stopped:.2f} s, and speech heard both ways in {sound - stopped:.2f} s"
        )


def drift(setup: Rig, speech: Path, seconds: float) -> None:
    """Two talkers take turns, with clocks that libfaketime makes fast and slow. The far caller listens to both."""
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    if not library:
        raise SystemExit("this scenario needs libfaketime")
    whole, speeds, callers = make_script(speech, seconds, before_s=10, after_s=8), {"fast": 1.001, "slow": 0.999}, {}
    hiss = whole.audio[: whole.spans[0][0]]
    for turn, (name, speed) in enumerate(speeds.items()):
        script = Script(np.resize(hiss, round(speed * len(whole.audio))), [])
        for start, end in whole.spans[turn::2]:
            script.spans.append((at := round(speed * start), at + end - start))
            script.audio[at : at + end - start] = whole.audio[start:end]
        setup.extra_env[name] = {"LD_PRELOAD": str(library), "FAKETIME": f"+0 x{speed}"}
        callers[name] = setup.call(name, script, far=False)
    callers["far"] = setup.call("far", Script(np.resize(hiss[::-1], len(whole.audio)), []), far=False)
    for (name, listener), audio in zip(callers.items(), [caller.heard() for caller in callers.values()], strict=True):
        for other in sorted(speeds.keys() - {name}):
            talker, slowness = callers[other], speeds.get(name, 1) / speeds[other]
            scores = score(talker.script, audio, listener.started - talker.started, 1.5, slowness)
            print(f"{other} to {name}: {summarise(scores)}")
        print(f"  {listener.lines[-2][1]}")


def deaf(setup: Rig, speech: Path, seconds: float) -> None:
    """A third caller's process is frozen, so its socket stays open and is never read."""
    frozen = setup.call("frozen", make_script(speech, 1, before_s=seconds + 10), far=False)
    frozen.wait_for("Joined")
    callers = _call(setup, _in_turn(speech, seconds), far=False)
    _sleep_until(callers[1].started + 4)
    frozen.process.send_signal(signal.SIGSTOP)
    since = time.monotonic()
    _report(*callers)
    print(f"the frozen caller was closed after {setup.server.wait_for('close=timeout') - since:.0f} s")


SCENARIOS = {
    loopback: 60,
    turns: 60,
    thin: 300,
    narrow: 90,
    stall: 100,
    thin_stall: 100,
    mute: 90,
    restart: 40,
    drift: 1800,
    deaf: 60,
}


def main() -> None:
    by_name = {scenario.__name__: scenario for scenario in SCENARIOS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=by_name)
    parser.add_argument("speech", type=Path)
    parser.add_argument("--seconds", type=float)
    arguments = parser.parse_args()
    scenario = by_name[arguments.scenario]
    with rig() as setup:
        scenario(setup, arguments.speech, arguments.seconds or SCENARIOS[scenario])


if __name__ == "__main__":
    main()
