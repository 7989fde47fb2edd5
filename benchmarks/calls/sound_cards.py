"""Two terminal callers on loopback, through PortAudio and PulseAudio, timed from capture callback to playback callback.

python -m benchmarks.calls.sound_cards SPEECH_FOLDER [--rate 48000] [--seconds 60]
"""

import argparse
import os
import secrets
import signal
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr

from benchmarks.calls.rig import COMMAND, Program
from benchmarks.calls.scoring import RATE, Script, locate, make_script, score
from tests.pulse import private_sound_card


def tapped_call(rate: int, target: Path, link: str) -> None:
    """`contextcodec call`, with each callback's samples and time kept. ALSA's plug-in would always choose 44.1 kHz."""
    import sounddevice

    from contextcodec.client.terminal.devices import Microphone, Speaker
    from contextcodec.commands.main import app

    blocks: dict[Any, list[tuple[float, np.ndarray]]] = {Microphone: [], Speaker: []}
    for kind, kept in blocks.items():

        def callback(
            self: Any, block: np.ndarray, *rest: Any, original: Any = kind._callback, kept: Any = kept
        ) -> None:
            now = time.monotonic()
            original(self, block, *rest)
            kept.append((now, block[:, 0].copy()))

        kind._callback = callback
    query = sounddevice.query_devices
    sounddevice.query_devices = lambda *choice: {**query(*choice), "default_samplerate": rate}
    app(["call", link], standalone_mode=False)
    arrays = {}
    for kind, kept in blocks.items():
        arrays[kind.__name__] = soxr.resample(np.concatenate([block for _, block in kept]), rate, RATE)
        arrays[f"{kind.__name__} ends"] = np.cumsum([len(block) for _, block in kept]) * RATE / rate
        arrays[f"{kind.__name__} times"] = np.array([now for now, _ in kept])
    np.savez(target, **arrays)


def _callback_times(script: Script, tap: dict[str, np.ndarray], kind: str) -> np.ndarray:
    """When the callback ran that held each hundredth sample of each utterance."""
    times = []
    for start, end in script.spans:
        found, _ = locate(script.reference[start:end], tap[kind], start, start + 10 * RATE)
        places = np.arange(found, found + end - start, 100)
        times.append(tap[f"{kind} times"][np.searchsorted(tap[f"{kind} ends"], places, "right")])
    return np.concatenate(times)


def measure(speech: Path, rate: int, seconds: float, folder: Path) -> None:
    scripts = [make_script(speech, seconds, seed=seed, before_s=3) for seed in (1, 2)]
    with ExitStack() as stack:
        server = Program(
            [*COMMAND, "serve", "--port", "0", "--no-token"], os.environ | {"CONTEXTCODEC_SECRET": secrets.token_hex()}
        )
        stack.callback(server.stop)
        server.wait_for("Listening")
        link = f"{server.lines[0][1].split()[2]}/#room={secrets.token_hex(16)}"
        cards, callers = [stack.enter_context(private_sound_card(rate)) for _ in scripts], []
        for index, card in enumerate(cards):
            tap = ["--rate", str(rate), "--tap", f"{folder}/{index}.npz", link]
            callers.append(Program([sys.executable, "-m", __spec__.name, speech, *tap], card.env))
            stack.callback(callers[-1].stop)
        for caller in callers:
            caller.wait_for("is here")
        players = []
        for index, (card, script) in enumerate(zip(cards, scripts, strict=True)):
            stack.enter_context(card.recording(folder / f"{index}.heard.wav"))
            players.append(stack.enter_context(card.saying(script.write(folder / f"{index}.wav"))))
        for player in players:
            player.wait()
        for caller in callers:
            caller.stop(signal.SIGINT)
    taps = [dict(np.load(folder / f"{index}.npz")) for index in range(2)]
    for talker, script in enumerate(scripts):
        heard = soundfile.read(folder / f"{1 - talker}.heard.wav", dtype="float32")[0]
        changes = [result.stoi_change for result in score(script, heard, late_s=1)]
        delays = _callback_times(script, taps[1 - talker], "Speaker") - _callback_times(
            script, taps[talker], "Microphone"
        )
        print(
            f"{rate} Hz: {len(changes)} utterances; STOI against roundtrip {np.mean(changes):+.4f} "
            f"(worst {min(changes):+.3f}); callback to callback, median {1000 * np.median(delays):.0f} ms"
        )
        print(f"  {callers[1 - talker].lines[-1][1]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path)
    parser.add_argument("--rate", type=int, default=48000)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--tap", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.tap:
        tapped_call(arguments.rate, *arguments.tap)
        return
    with tempfile.TemporaryDirectory() as folder:
        measure(arguments.speech, arguments.rate, arguments.seconds, Path(folder))


if __name__ == "__main__":
    main()
