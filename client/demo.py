"""The terminal demo: speech from a microphone or a file, through a server, to a speaker or a file."""

import asyncio
import shutil
import signal
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path

from contextcodec.client.devices import Microphone, NoDeviceError, Speaker
from contextcodec.client.loopback import LoopbackCall, replay
from contextcodec.client.session import Session
from contextcodec.streaming.arrays import Audio
from contextcodec.streaming.audio_files import read_audio, write_wav
from contextcodec.streaming.bundle import SAMPLE_RATE
from contextcodec.streaming.errors import printable
from contextcodec.streaming.storage import label
from contextcodec.streaming.tasks import Task, check_targets

SAMPLE = Path(__file__).with_name("sample.flac")
"""Synthesised with Piper's en_US-ljspeech-medium voice, which was trained on the public-domain LJ Speech data set."""
DEFAULT_OUTPUT = Path("contextcodec-demo.wav")

_METER_CELLS, _METER_FLOOR_DBFS = 10, -60


@dataclass(frozen=True)
class Ends:
    """Where the speech comes from and goes to. An end with no file is a sound device."""

    source: Path | None = None
    target: Path | None = None
    input_device: str | None = None
    output_device: str | None = None


def _say(text: str) -> None:
    """On standard error, since the audio may be going to standard output."""
    print(printable(text), file=sys.stderr)


def _open_ends(ends: Ends, stack: ExitStack) -> tuple[Microphone | Path, Speaker | Path]:
    try:
        with ExitStack() as devices:
            source = ends.source or devices.enter_context(Microphone(ends.input_device))
            target = ends.target or devices.enter_context(Speaker(ends.output_device))
            stack.push(devices.pop_all())
            return source, target
    except NoDeviceError as error:
        if ends.input_device or ends.output_device:
            raise
        _say(f"No sound device: {error}. Using {'a file' if ends.source else 'the bundled sample'} instead.")
        return ends.source or SAMPLE, ends.target or DEFAULT_OUTPUT


async def run_demo(ends: Ends, connection: AbstractAsyncContextManager[Session], seconds: float | None) -> None:
    """Make the call, until its input ends, `seconds` pass, or Ctrl-C. Each of these hangs up in good order."""
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    with ExitStack() as stack:
        source, target = _open_ends(ends, stack)
        devices = [end for end in (source, target) if not isinstance(end, Path)]
        if isinstance(source, Path) and isinstance(target, Path):
            check_targets([Task(source, target)])
        pieces = (
            replay(stack.enter_context(read_audio(source)), live=bool(devices))
            if isinstance(source, Path)
            else source.pieces()
        )
        play: Callable[[Audio], None] = (
            stack.enter_context(write_wav(target)) if isinstance(target, Path) else target.play
        )

        def hang_up(*_: object) -> None:
            signal.signal(signal.SIGINT, previous)  # A second Ctrl-C does not wait.
            loop.call_soon_threadsafe(stop.set)

        async with connection as session:
            previous = signal.signal(signal.SIGINT, hang_up)
            stack.callback(signal.signal, signal.SIGINT, previous)
            if isinstance(source, Microphone):
                advice = "" if isinstance(target, Path) else " Wear headphones, or the speaker will feed back."
                _say(f"Speak into {source.name!r}.{advice} Ctrl-C hangs up.")
            call = LoopbackCall(session, play)
            display = asyncio.create_task(_show_status(call))
            try:
                await call.run(_limit(pieces, seconds), stop, live=bool(devices))
            finally:
                display.cancel()
                await asyncio.wait([display])
        if isinstance(target, Speaker):
            await target.drain()
    _summarise(call, devices)
    if isinstance(target, Path):
        _say(f"Wrote {label(target, pipe='standard output')}")


async def _limit(pieces: AsyncIterator[Audio], seconds: float | None) -> AsyncIterator[Audio]:
    left = sys.maxsize if seconds is None else round(seconds * SAMPLE_RATE)
    async for piece in pieces:
        yield piece[:left]
        if (left := left - len(piece)) <= 0:
            return


async def _show_status(call: LoopbackCall) -> None:
    """One line that is redrawn on a terminal. A log gets a line each second."""
    terminal = sys.stderr.isatty()
    try:
        while True:
            await asyncio.sleep(0.1 if terminal else 1)
            cells = round(_METER_CELLS * min(1, max(0, 1 - call.level_dbfs / _METER_FLOOR_DBFS)))
            level = "CLIPPING" if call.clipped else f"{call.level_dbfs:.0f} dBFS"
            line = (
                f"[{'#' * cells:{_METER_CELLS}}] {level:>9}  {call.session.ready.bitrate} bit/s "
                f"(wire {call.wire_kbps:.0f} kbit/s)  round trip {call.round_trip_ms:.1f} ms"
            )
            width = shutil.get_terminal_size().columns - 1
            print(f"\r{line[:width]:{width}}" if terminal else f"{line}\n", end="", file=sys.stderr, flush=True)
    finally:
        if terminal:
            print(f"\r{' ' * (shutil.get_terminal_size().columns - 1)}\r", end="", file=sys.stderr)


def _summarise(call: LoopbackCall, devices: list[Microphone | Speaker]) -> None:
    ready, done = call.session.ready, call.session.done
    rate = 1000 * done.payload_bits / (max(done.frames, 1) * ready.frame_ms)
    _say(f"{done.samples / SAMPLE_RATE:.1f} s of speech became {-(-done.payload_bits // 8)} bytes: {rate:.0f} bit/s.")
    _say(f"The wire carried {call.wire_kbps:.0f} kbit/s each way, as a loopback session sends plain samples.")
    _say(f"Delay: {ready.frame_ms + ready.lag_ms} ms in the codec, and {call.round_trip_ms:.1f} ms for the round trip.")
    if devices:
        glitches = sum(device.glitches for device in devices)
        _say(f"Sound device glitches: {glitches}. Frames skipped while the server lagged: {call.frames_skipped}.")
