"""`contextcodec serve` in a process of its own, on a core of its own."""

import os
import re
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import psutil

from contextcodec.server.admission.auth import SECRET_VARIABLE
from contextcodec.streaming.errors import CodecError

COMMAND = (sys.executable, "-m", "contextcodec")
_START_TIMEOUT_S = 60
_NO_CAP = "10000"


@dataclass(frozen=True)
class ServerProcess:
    url: str
    ready_s: float
    """From launch until `/readyz` said so."""
    process: psutil.Process

    @property
    def cpu_s(self) -> float:
        return float(sum(self.process.cpu_times()[:2]))

    @property
    def memory_mb(self) -> float:
        return float(self.process.memory_info().rss) / 1e6


@contextmanager
def server_process(model: str, command: Sequence[str] = COMMAND) -> Iterator[ServerProcess]:
    """It has default settings, except that it asks for no token, and only its load limits its clients."""
    caps = ["--max-sessions", _NO_CAP, "--max-callers", _NO_CAP]
    options = ["serve", "--port", "0", "--model", model, "--no-token", *caps]
    env = {name: value for name, value in os.environ.items() if not name.startswith("CONTEXTCODEC_")}
    env[SECRET_VARIABLE] = secrets.token_hex()
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder) / "log").open("w") as errors:
        started = time.perf_counter()
        with subprocess.Popen([*command, *options], env=env, stdin=subprocess.DEVNULL, stderr=errors) as child:
            try:
                with _apart_from(child.pid):
                    while not (url := _ready_url(log)):
                        if child.poll() is not None or time.perf_counter() - started > _START_TIMEOUT_S:
                            raise CodecError(f"the server did not start: {log.read_text().strip()[-300:]}")
                        time.sleep(0.01)
                    yield ServerProcess(url, round(time.perf_counter() - started, 2), psutil.Process(child.pid))
            finally:
                child.kill()


def is_ready(url: str) -> bool:
    with suppress(OSError), closing(HTTPConnection(url.removeprefix("ws://"), timeout=_START_TIMEOUT_S)) as connection:
        connection.request("GET", "/readyz")
        return connection.getresponse().status == 200
    return False


def _ready_url(log: Path) -> str | None:
    found = re.search(r"ws://[\d.]+:\d+(?=\D)", log.read_text())
    return found[0] if found and is_ready(found[0]) else None


@contextmanager
def _apart_from(pid: int) -> Iterator[None]:
    """Gives that process one core, and this one the others. Only Linux can be told."""
    if sys.platform != "linux":
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(pid, {max(cores)})
    os.sched_setaffinity(0, cores - {max(cores)} or cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
