"""What the terminal's programs share: their ends, their status line and Ctrl-C."""

import asyncio
import shutil
import signal
import sys
import unicodedata
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from contextcodec.streaming.arrays import Audio
from contextcodec.streaming.codec.bundle import SAMPLE_RATE
from contextcodec.streaming.errors import CodecError, printable

_METER_CELLS, _METER_FLOOR_DBFS = 10, -60
_ERASE_BELOW, _LINE_UP = "\r\x1b[J", "\x1b[A"  # ECMA-48, sections 8.3.39 and 8.3.22.


@dataclass(frozen=True)
class Ends:
    """Where the speech comes from and goes to. An end with no file is a sound device."""

    source: Path | None = None
    target: Path | None = None
    input_device: str | None = None
    output_device: str | None = None

    def __post_init__(self) -> None:
        if (self.source and self.input_device) or (self.target and self.output_device):
            raise CodecError("give a file or a device for each end of the call, not both")


def say(text: str) -> None:
    """On standard error, since the audio may be going to standard output."""
    _erase()
    print(printable(text), file=sys.stderr, flush=True)


def meter(level_dbfs: float, clipped: bool) -> str:
    cells = round(_METER_CELLS * min(1, max(0, 1 - level_dbfs / _METER_FLOOR_DBFS)))
    return f"[{'#' * cells:{_METER_CELLS}}] {'CLIPPING' if clipped else f'{level_dbfs:.0f} dBFS':>9}"


def _erase() -> None:
    if sys.stderr.isatty():
        print(_ERASE_BELOW, end="", file=sys.stderr, flush=True)


def _fit(line: str, columns: int) -> str:
    """Cut or padded to a width. A line that wrapped could not be redrawn."""
    for index, letter in enumerate(line):
        width = 2 if unicodedata.east_asian_width(letter) in "WF" else 1
        if width > columns:
            return line[:index]
        columns -= width
    return line + " " * columns


@asynccontextmanager
async def status_line(describe: Callable[[], list[str]]) -> AsyncIterator[None]:
    """Lines that are redrawn on a terminal. A log gets them as one line each second."""

    async def show() -> None:
        terminal = sys.stderr.isatty()
        while True:
            await asyncio.sleep(0.1 if terminal else 1)
            lines, columns = [printable(line) for line in describe()], shutil.get_terminal_size().columns - 1
            if terminal:
                text = "\r" + "\n".join(_fit(line, columns) for line in lines) + _LINE_UP * (len(lines) - 1)
            else:
                text = " | ".join(filter(None, lines)) + "\n"
            print(text, end="", file=sys.stderr, flush=True)

    display = asyncio.create_task(show())
    try:
        yield
    finally:
        display.cancel()
        await asyncio.wait([display])
        _erase()


@contextmanager
def interrupt_sets(stop: asyncio.Event) -> Iterator[None]:
    """The first Ctrl-C sets `stop`. A second does not wait."""
    loop = asyncio.get_running_loop()

    def interrupted(*_: object) -> None:
        signal.signal(signal.SIGINT, previous)
        loop.call_soon_threadsafe(stop.set)

    previous = signal.signal(signal.SIGINT, interrupted)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


async def limit(pieces: AsyncIterator[Audio], seconds: float | None) -> AsyncIterator[Audio]:
    left = sys.maxsize if seconds is None else round(seconds * SAMPLE_RATE)
    async for piece in pieces:
        yield piece[:left]
        if (left := left - len(piece)) <= 0:
            return
