"""Callers with a sound card each: a real browser on the page, or the terminal client."""

import base64
import ctypes
import dataclasses
import json
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import soxr

from benchmarks.calls.rig import Program, Rig
from benchmarks.calls.scoring import RATE, Script, cut, track
from tests.pulse import private_sound_card
from tests.web import page
from tests.web.browser import launch

_CLONE_NEWNET = 0x40000000
_SETTLING_S = 6
"""A browser that has just started is still busy with itself."""
_EARLY_S = 0.3
"""Recordings are searched from this long before a sound can be in them, since their starts are known only roughly."""
_LINES = """
    const Original = Worker, shares = [];
    let [before, reports, played, ever, saidAt] = [null, 0, 0, false, null];
    window.lines = [];
    window.Worker = class extends Original {
        constructor(...terms) {
            super(...terms);
            this.addEventListener("message", ({ data }) => {
                const { type, state, profile, bitrate, carrier, counts, codecShare } = data;
                if (type !== "call") return;
                window.report = data;
                saidAt ??= Date.now();
                const say = (line) => lines.push([Date.now(), line]);
                if (state !== before && state === "joined") say(ever ? "Rejoined" : "Joined");
                if (state !== before && before === "joined") say("The link is down");
                [before, ever] = [state, ever || state === "joined"];
                if (++reports % 125 === 0) {
                    // The share covers the last 10 s, and counts if nearly all of them were decoded as well.
                    if (counts.played - played > 200) shares.push(100 * codecShare);
                    played = counts.played;
                }
                const share = shares.sort((a, b) => a - b)[shares.length >> 1]?.toFixed(1);
                if (Date.now() < saidAt + 1000) return;
                saidAt += 1000;
                const link = `auto:${bitrate} bit/s auto:${profile} | ${carrier} wire`;
                say(`${link}, codec ${share} % of a core, ${JSON.stringify(counts)}`);
            });
        }
    };
"""
"""Logs a call as the terminal client does: a line a second, and one for each change of the link."""
_SUMMARY = """(({ counts, sent, received }) => [
    `Spoke ${counts.spoken} frames. Sent ${sent.bytes / 1000} kB and received ${received.bytes / 1000} kB.`,
    `Frames: ${Object.entries(counts).map(([name, count]) => `${count} ${name}`).join(", ")}.`,
].forEach((line) => lines.push([Date.now(), line])))(report)"""
"""Ends that log as the terminal client does."""
_TAP = """
    const Node = AudioWorkletNode, open = AudioContext.prototype.createMediaStreamSource;
    let microphone;
    AudioContext.prototype.createMediaStreamSource = function (stream) {
        return (microphone = open.call(this, stream));
    };
    window.tapped = [];
    window.AudioWorkletNode = class extends Node {
        constructor(context, ...terms) {
            super(context, ...terms);
            context.audioWorklet.addModule("assets/tap.js").then(() => {
                const mono = { channelCount: 1, channelCountMode: "explicit", outputChannelCount: [1] };
                const tap = new Node(context, "tap", { numberOfInputs: 2, ...mono });
                tap.port.onmessage = ({ data }) => tapped.push(data);
                microphone.connect(tap, 0, 0);
                this.connect(tap, 0, 1);
                tap.connect(context.destination);
                window.deviceRate = context.sampleRate;
            });
        }
    };
"""


@contextmanager
def _on_host(prefix: list[str]) -> Iterator[None]:
    """What this thread starts or connects to meanwhile is in that host's network namespace."""
    setns = ctypes.CDLL(None).setns
    with Path("/proc/thread-self/ns/net").open() as own, Path("/run/netns", prefix[-1]).open() as other:
        if setns(other.fileno(), _CLONE_NEWNET):
            raise SystemExit("cannot enter the network namespace")
        try:
            yield
        finally:
            setns(own.fileno(), _CLONE_NEWNET)


class Tapped(NamedTuple):
    """Sound as it passed a browser's audio callback."""

    audio: np.ndarray
    times: np.ndarray
    """For each millisecond of it, the callback's `time.monotonic()`."""

    def passages(self, script: Script, started: float, most_delay_s: float) -> dict[int, np.ndarray]:
        """The times at which each half second of the script passed, by its place in the script."""
        # Counted from the script's start, so that earlier gaps in the callbacks do not matter.
        skip_ms = max(0, int(np.searchsorted(self.times, started - _EARLY_S)))
        points = track(script, self.audio[skip_ms * RATE // 1000 :], 0, most_delay_s + 2 * _EARLY_S)
        return {round(1000 * at - delay): self.times[skip_ms + round(1000 * at) :][:500] for at, delay in points}


class Seat:
    """A caller's sound card. Its speaker is recorded from the start."""

    def __init__(self, stack: ExitStack, setup: Rig, name: str, rate: int) -> None:
        self.name, self._stack = f"{name} at {rate} Hz", stack
        self.card = stack.enter_context(private_sound_card(rate))
        self._stem = setup.folder / f"{name}-{id(self)}"
        self._recorder = stack.enter_context(ExitStack())
        self._recorder.enter_context(self.card.recording(self._stem.with_suffix(".heard.wav")))
        self._recording_since = time.monotonic()

    def say(self, script: Script) -> None:
        """Start to play a script into the microphone."""
        self.script, path = script, script.write(self._stem.with_suffix(".wav"))
        self.started = time.monotonic()
        self.player = self._stack.enter_context(self.card.saying(path))

    def hang_up(self) -> None:
        self._recorder.close()

    def heard_since(self, moment: float) -> np.ndarray:
        """After `hang_up`: what the speaker played from then on, to within some tens of milliseconds."""
        heard = soundfile.read(self._stem.with_suffix(".heard.wav"), dtype="float32")[0]
        return cut(heard, round((moment - self._recording_since) * RATE), len(heard))


class Tab(Seat):
    """The page with its default settings, loaded and ready to join."""

    def __init__(self, stack: ExitStack, setup: Rig, name: str, rate: int, *, far: bool, tap: bool = True) -> None:
        super().__init__(stack, setup, name, rate)
        with _on_host(setup.hosts.far if far else setup.hosts.hub):
            self.browser = browser = stack.enter_context(launch(name, self.card.env))
        for script in (_LINES, _TAP * tap):
            browser.preload(script)
        page.visit(browser, setup.link if far else setup.local_link, name=name)
        time.sleep(_SETTLING_S)
        if tap:
            self._offer_tap()

    def _offer_tap(self) -> None:
        browser = self.browser
        # The page's policy admits only its own origin's scripts, so the tap comes from its service worker's cache.
        browser.wait("navigator.serviceWorker.controller?.state === 'activated'")
        source = json.dumps(Path(__file__).with_name("tap.js").read_text())
        response = f"new Response({source}, {{headers: {{'Content-Type': 'text/javascript'}}}})"
        browser.run(f"(await caches.open('tap')).put('assets/tap.js', {response})")

    def join(self) -> None:
        self.browser.click("#join")
        self.browser.wait_for("#link-state", "Connected")
        # Run as root, Chromium undoes the priority that `nice` gave it.
        if (priority := os.getpriority(os.PRIO_PROCESS, 0)) < 0:
            os.setpriority(os.PRIO_PGRP, self.browser.pid, priority)

    def hang_up(self) -> None:
        if self.browser.run("!room.hidden"):
            self.browser.click("#leave")
            self.browser.run(_SUMMARY)
        super().hang_up()

    # As a `Terminal`, for the scenarios that the two share.

    def heard(self) -> np.ndarray:
        self.player.wait()
        self.hang_up()
        return self.heard_since(self.started)

    @property
    def lines(self) -> list[tuple[float, str]]:
        return [(when / 1000 - time.time() + time.monotonic(), line) for when, line in self.browser.run("lines")]

    times = Program.times

    def fetch_taps(self) -> None:
        """After `hang_up`. Sets `microphone` and `speaker`."""
        rate, pieces = self.browser.run("deviceRate"), self.browser.run("tapped.length")

        def fetch(index: int, kind: type) -> np.ndarray:
            joined = "new Blob(tapped.slice({}, {}).map(piece => piece[{}]))"
            encoded = (f"(await {joined.format(at, at + 20, index)}.bytes()).toBase64()" for at in range(0, pieces, 20))
            return np.frombuffer(b"".join(base64.b64decode(self.browser.run(part)) for part in encoded), kind)

        stamps = fetch(0, np.float64) / 1000 - time.time() + time.monotonic()
        tracks = [fetch(index, np.int16) / np.float32(16384) for index in (1, 2)]
        block = len(tracks[0]) // len(stamps)
        times = stamps[np.arange(len(tracks[0]) * 1000 // rate) * rate // 1000 // block]
        self.microphone, self.speaker = (Tapped(soxr.resample(audio, rate, RATE), times) for audio in tracks)
        self.name = f"{self.name.partition(' ')[0]} at {rate} Hz"


def callback_delays(talker: Tab, listener: Tab) -> list[float]:
    """For each half second of speech, the ms from the capture callback to the playback callback."""
    uncoded = dataclasses.replace(talker.script)
    uncoded.reference = uncoded.audio
    said = talker.microphone.passages(uncoded, talker.started, 0.5)
    heard = listener.speaker.passages(talker.script, talker.started, 1.5)
    both = [at for at in said if len(heard.get(at, ())) == len(said[at])]
    return [1000 * np.mean(heard[at] - said[at]) for at in both]
