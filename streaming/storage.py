"""Opens files and pipes alike: input that can be read twice, and output that appears whole or not at all."""

import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import IO

from contextcodec.streaming.errors import CodecError

PIPE = Path("-")
_STOP_SIGNALS = ("SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU", "SIGBREAK")


def label(path: Path, pipe: str = "standard input") -> str:
    return pipe if path == PIPE else str(path)


@contextmanager
def on_signals(handler: Callable[[int], object], *also: signal.Signals) -> Iterator[None]:
    """Call `handler` for each signal that would end the process. One that is ignored, as under `nohup`, stays so."""
    numbers = [*also, *(number for number in signal.Signals if number.name in _STOP_SIGNALS)]
    before = {number: signal.getsignal(number) for number in numbers if signal.getsignal(number) != signal.SIG_IGN}
    try:
        for number in before:
            signal.signal(number, lambda number, _frame: handler(number))
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def exit_on_signals() -> AbstractContextManager[None]:
    """Turn a signal into an exception, so that unfinished files are removed."""

    def stop(number: int) -> None:
        # A terminal that closes sends SIGHUP twice, and the second must not cut the clearing up short.
        if signal.Signals(number).name == "SIGHUP":
            signal.signal(number, signal.SIG_IGN)
        sys.exit(128 + number)

    return on_signals(stop)


@contextmanager
def open_input(source: Path) -> Iterator[IO[bytes]]:
    """A file that can seek. A pipe is first copied to a temporary one."""
    if source != PIPE and source.is_file():
        with source.open("rb") as file:
            yield file
        return
    with nullcontext(sys.stdin.buffer) if source == PIPE else source.open("rb") as pipe:
        if pipe.isatty():
            raise CodecError(f"{label(source)} is a terminal: pipe a file in, or name one")
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(pipe, copy)
            copy.seek(0)
            yield copy


@contextmanager
def open_output(target: Path) -> Iterator[IO[bytes]]:
    """A file that can seek, whose contents reach `target` only if the block succeeds."""
    if target == PIPE or (target.exists() and not target.is_file()):
        # A device or a named pipe must be written to, never replaced.
        with nullcontext(sys.stdout.buffer) if target == PIPE else target.open("wb") as pipe:
            if pipe.isatty():
                raise CodecError("the output is a terminal: redirect it, or name a file")
            with tempfile.TemporaryFile() as copy:
                yield copy
                copy.seek(0)
                shutil.copyfileobj(copy, pipe)
                pipe.flush()
        return
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".contextcodec-{os.urandom(6).hex()}.part")
    try:
        with partial.open("xb+") as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
        partial.replace(target)
    except OSError as error:
        if error.filename in (None, str(partial)):
            error.filename = str(target)
        raise
    finally:
        partial.unlink(missing_ok=True)
