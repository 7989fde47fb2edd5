"""A real server behind TLS, and real `contextcodec call` processes on either side of the link."""

import os
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.calls.network import HUB, Hosts, hosts, tls_proxy
from benchmarks.calls.scoring import Script
from contextcodec.server.admission.auth import access_token

PORT = 8000
COMMAND = [sys.executable, "-m", "contextcodec"]


class Program:
    """A process, and the time at which it wrote each line to standard error."""

    def __init__(self, command: Sequence[str | Path], env: dict[str, str]) -> None:
        self.lines: list[tuple[float, str]] = []
        self.process = subprocess.Popen(
            command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _read(self) -> None:
        for line in self.process.stderr or ():
            self.lines.append((time.monotonic(), line.rstrip()))

    def times(self, text: str) -> list[float]:
        return [when for when, line in self.lines if text in line]

    def wait_for(self, text: str, timeout_s: float = 60) -> float:
        deadline = time.monotonic() + timeout_s
        while self._reader.is_alive() and time.monotonic() < deadline and not self.times(text):
            time.sleep(0.01)
        if not self.times(text):
            raise SystemExit(f"never saw {text!r} after {self.lines[-3:]}")
        return self.times(text)[0]

    def stop(self, number: int = signal.SIGKILL) -> None:
        self.process.send_signal(number)
        self.process.wait()
        self._reader.join()


class Terminal(Program):
    """A caller whose microphone is a script and whose speaker is a file. Both start as it joins."""

    def __init__(self, command: Sequence[str], env: dict[str, str], script: Script, stem: Path) -> None:
        self.script, self._output = script, stem.with_suffix(".heard.wav")
        files: list[str | Path] = ["--input", script.write(stem.with_suffix(".wav")), "--output", self._output]
        super().__init__([*command, "--name", stem.name, *files], env)

    @property
    def started(self) -> float:
        return self.wait_for("Joined")

    def heard(self) -> np.ndarray:
        """Waits for the call to end."""
        if self.process.wait():
            raise SystemExit(f"the call failed: {self.lines[-3:]}")
        self._reader.join()
        return soundfile.read(self._output, dtype="float32")[0]


class Rig:
    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.hosts: Hosts = stack.enter_context(hosts())
        self.certificate = stack.enter_context(tls_proxy(self.folder, self.hosts.hub, PORT))
        secret = secrets.token_hex()
        self.env = os.environ | {"CONTEXTCODEC_SECRET": secret, "SSL_CERT_FILE": str(self.certificate), "no_proxy": HUB}
        self.extra_env: dict[str, dict[str, str]] = {}
        """By a caller's name."""
        self.room = secrets.token_hex(16)
        self.link = f"https://{HUB}/#room={self.room}&token={access_token(secret)}"
        self.local_link = f"http://127.0.0.1:{PORT}/#room={self.room}&token={access_token(secret)}"
        """On the hub, past the proxy."""
        self.server = self.serve()

    def serve(self) -> Program:
        server = Program([*self.hosts.hub, *COMMAND, "serve", "--port", str(PORT)], self.env)
        self._stack.callback(server.stop)
        server.wait_for("Listening")
        return server

    def call(self, name: str, script: Script, *options: str, far: bool) -> Terminal:
        """From beyond the link and through TLS, or else on the hub's loopback."""
        prefix, link = (self.hosts.far, self.link) if far else (self.hosts.hub, self.local_link)
        env = self.env | self.extra_env.get(name, {})
        caller = Terminal([*prefix, *COMMAND, "call", link, *options], env, script, self.folder / name)
        self._stack.callback(caller.stop)
        return caller


@contextmanager
def rig() -> Iterator[Rig]:
    with ExitStack() as stack:
        yield Rig(stack)
