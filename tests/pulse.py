"""A simulated sound card: a PulseAudio of our own, with null sinks for the microphone and the speaker."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support import best_stoi, read

ONLY_PULSEAUDIO = "pcm.default { type pulse }\n"
"""An ALSA configuration that hides the machine's real sound cards."""


@dataclass
class SoundCard:
    """What is played to the sink `mouth` reaches the default input. The default output is the sink `ear`."""

    env: dict[str, str]
    daemon: subprocess.Popen[bytes]

    @contextmanager
    def saying(self, path: Path, sink: str = "mouth") -> Iterator[subprocess.Popen[bytes]]:
        with self._running(["paplay", "-d", sink, "--latency-msec=200", str(path)]) as player:
            yield player

    def say(self, path: Path, sink: str = "mouth") -> None:
        with self.saying(path, sink) as player:
            player.wait()

    @contextmanager
    def recording(self, path: Path) -> Iterator[None]:
        """The speaker's sound, to a WAV file at 16 kHz."""
        form = ["--rate=16000", "--channels=1", "--file-format=wav", "--latency-msec=50"]
        with self._running(["parecord", "-d", "ear.monitor", *form, str(path)]):
            while not path.exists() or path.stat().st_size < 1000:
                assert self.daemon.poll() is None
                time.sleep(0.02)
            yield

    def returns(self, path: Path, folder: Path) -> bool:
        """Whether this speech comes back to the speaker. On a busy machine sound has gaps, so it may be repeated."""
        for attempt in range(3):
            with self.recording(heard := folder / f"returned{attempt}.wav"):
                self.say(path)
                time.sleep(0.5)
            if best_stoi(read(path), read(heard)) > 0.5:
                return True
        return False

    def use_loudspeaker(self, gain_db: float = -12) -> None:
        """Let the microphone hear the speaker, as a plain copy that is some 60 ms late."""
        self.control(
            "load-module", "module-loopback", "source=ear.monitor", "sink=mouth", "latency_msec=60", "adjust_time=0"
        )
        [copy] = (
            line.split()[0] for line in self.control("list", "short", "sink-inputs").splitlines() if "loopback" in line
        )
        self.control("set-sink-input-volume", copy, f"{10 ** (gain_db / 20):f}")

    def control(self, *arguments: str) -> str:
        return subprocess.check_output(["pactl", *arguments], env=self.env, text=True)

    @contextmanager
    def _running(self, command: list[str]) -> Iterator[subprocess.Popen[bytes]]:
        with subprocess.Popen(command, env=self.env) as process:
            try:
                yield process
            finally:
                process.terminate()


@contextmanager
def stopped(process: subprocess.Popen[str], seconds: float) -> Iterator[None]:
    """The process does not run for at least this long. Unlike a sleeping laptop's, its sound server does."""
    process.send_signal(signal.SIGSTOP)
    end = time.monotonic() + seconds
    try:
        yield
        time.sleep(max(end - time.monotonic(), 0))
    finally:
        process.send_signal(signal.SIGCONT)


@contextmanager
def private_sound_card(rate: int = 48000) -> Iterator[SoundCard]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:  # Short, since it holds a socket.
        home = Path(name)
        (home / "alsa.conf").write_text(ONLY_PULSEAUDIO)
        (home / "daemon.conf").write_text(f"default-sample-rate = {rate}\n")  # Chromium goes by this.
        env = os.environ | dict.fromkeys(["HOME", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME"], name)
        env |= {"ALSA_CONFIG_PATH": f"{home}/alsa.conf", "PULSE_SERVER": f"unix:{home}/socket"}
        env["PULSE_CONFIG"] = f"{home}/daemon.conf"
        modules = [f"module-null-sink sink_name={sink} rate={rate} norewinds=1" for sink in ("ear", "mouth")]
        # Browsers do not take a sink's monitor for a microphone.
        modules.append("module-remap-source source_name=microphone master=mouth.monitor")
        modules.append(f"module-native-protocol-unix socket={home}/socket auth-anonymous=1")
        command = ["pulseaudio", "-n", "--exit-idle-time=-1", *(f"--load={module}" for module in modules)]
        daemon = subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL)
        try:
            while not (home / "socket").exists():
                assert daemon.poll() is None
                time.sleep(0.02)
            card = SoundCard(env, daemon)
            card.control("set-default-source", "microphone")
            card.control("set-default-sink", "ear")
            yield card
        finally:
            daemon.kill()
            daemon.wait()
