"""Calls in real browsers. As root: python -m benchmarks.calls.browsers SCENARIO SPEECH_FOLDER

The scenarios of `live`, and the links of `links`, run with a browser as the caller called far.
"""

import argparse
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.calls import links, live
from benchmarks.calls.rig import Rig, Terminal
from benchmarks.calls.scoring import RATE, Script, make_script, score, summarise
from benchmarks.calls.tabs import Tab, callback_delays
from tests.web.browser import PROGRAMS

_BEYOND_THE_LINK = (live.thin, live.narrow, live.stall, live.thin_stall, live.mute)


class BrowserRig(Rig):
    """The page is loaded first, as by a caller who had a good link before the thin one."""

    def __init__(self, stack: ExitStack, name: str, rate: int, *, far: bool) -> None:
        super().__init__(stack)
        self.tab = Tab(stack, self, name, rate, far=far, tap=False)

    def call(self, name: str, script: Script, *options: str, far: bool) -> Terminal | Tab:  # type: ignore[override]
        if name != "far":
            return super().call(name, script, *options, far=far)
        self.tab.join()
        self.tab.say(script)
        if (silent_s := np.flatnonzero(script.audio)[0] / RATE) > 2:
            self.tab.browser.run(f"(mute.click(), setTimeout(() => mute.click(), {1000 * (silent_s - 1)}))")
        return self.tab


def across(setup: BrowserRig, arguments: argparse.Namespace) -> None:
    """A conversation of `links`. Its figures leave out the page's download."""
    wire = setup.hosts.wire
    if arguments.guest:
        Rig.call(setup, "host", Script(np.zeros(30 * RATE, np.float32), []), far=False).wait_for("Joined")
    wire.shape(*links.LINKS[arguments.scenario])
    wire.blocks_udp = arguments.no_udp
    wire.capture.clear()
    if arguments.event:
        links.outage(setup, arguments.speech, arguments.event)
        return
    near, far, together_s = links.conversation(arguments.speech, arguments.seconds or 300, arguments.seed)
    callers = links.converse(setup, near, far)
    links.report(setup, *callers, together_s, words=False)
    print(f"the page: {setup.tab.lines[-3][1]}")


def pair(stack: ExitStack, speech: Path, seconds: float, rate: int) -> None:
    """Chromium and Firefox on loopback. They talk in turn."""
    setup = Rig(stack)
    tabs = [Tab(stack, setup, name, rate, far=False) for name in PROGRAMS]
    for tab in tabs:
        tab.join()
    for seed, tab in enumerate(tabs, 1):
        tab.say(make_script(speech, seconds, seed=seed, before_s=5 if seed == 1 else 1, after_s=1))
        tab.player.wait()
    for tab in tabs:
        tab.hang_up()
    for tab in tabs:
        tab.fetch_taps()
    for talker, listener in (tabs, tabs[::-1]):
        median, high = np.percentile(callback_delays(talker, listener), [50, 95])
        print(
            f"{talker.name} to {listener.name}: {summarise(score(talker.script, listener.heard_since(talker.started)))}"
        )
        print(f"  from callback to callback: median {median:.0f} ms, 95th percentile {high:.0f}")
        print(f"  {listener.lines[-3][1]}")


def main() -> None:
    by_name = {scenario.__name__: scenario for scenario in live.SCENARIOS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=[*(by_name | links.LINKS), "pair"])
    parser.add_argument("speech", type=Path)
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--browser", choices=PROGRAMS, default="chromium")
    parser.add_argument("--rate", type=int, default=48000, help="of the sound cards")
    parser.add_argument("--loudspeaker", action="store_true", help="the microphone hears the speaker; not for pair")
    on_links = parser.add_argument_group("on the links of `links`")
    on_links.add_argument("--seed", type=int, default=0)
    on_links.add_argument("--no-udp", action="store_true")
    on_links.add_argument("--event", choices=["fade", "block", "readdress"])
    on_links.add_argument(
        "--guest", action="store_true", help="the room is not empty, so WebTransport opens in mid-call"
    )
    arguments = parser.parse_args()
    with ExitStack() as stack:
        if arguments.scenario == "pair":
            pair(stack, arguments.speech, arguments.seconds or 60, arguments.rate)
        elif arguments.scenario not in by_name:
            across(BrowserRig(stack, arguments.browser, arguments.rate, far=True), arguments)
        else:
            scenario = by_name[arguments.scenario]
            setup = BrowserRig(stack, arguments.browser, arguments.rate, far=scenario in _BEYOND_THE_LINK)
            if arguments.loudspeaker:
                setup.tab.card.use_loudspeaker()
            scenario(setup, arguments.speech, arguments.seconds or live.SCENARIOS[scenario])


if __name__ == "__main__":
    main()
