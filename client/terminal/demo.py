"""The terminal demo: speech from a microphone or a file, through a server, to a speaker or a file."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, ExitStack
from functools import partial
from pathlib import Path
from typing import TypeAlias

from contextcodec.client.session import Session
from contextcodec.client.terminal.console import Ends, interrupt_sets, limit, meter, say, status_line
from contextcodec.client.terminal.devices import Microphone, NoDeviceError, Speaker
from contextcodec.client.terminal.loopback import LoopbackCall, replay
from contextcodec.streaming.arrays import Audio
from contextcodec.streaming.codec.bundle import SAMPLE_RATE
from contextcodec.streaming.files.audio import read_audio, write_wav
from contextcodec.streaming.files.folders import Task, check_targets
from contextcodec.streaming.protocol import Close, SessionError
from contextcodec.streaming.storage import label

SAMPLE = Path(__file__).with_name("sample.flac")
"""Synthesised with Piper's en_US-ljspeech-medium voice, which was trained on the public-domain LJ Speech data set."""
DEFAULT_OUTPUT = Path("contextcodec-demo.wav")
_REJOINS, _REJOIN_S = 60, 0.5

Connect: TypeAlias = Callable[[], AbstractAsyncContextManager[Session]]


class _Lasting(AsyncIterator[Audio]):
    """Pieces that outlast a session. A generator would end with the first reader that is cancelled."""

    def __init__(self, pieces: AsyncIterator[Audio]) -> None:
        self._pieces = pieces
        self._next: asyncio.Future[Audio | None] | None = None

    async def __anext__(self) -> Audio:
        self._next = self._next or asyncio.ensure_future(anext(self._pieces, None))
        piece, self._next = await asyncio.shield(self._next), None
        if piece is None:
            raise StopAsyncIteration
        return piece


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
        say(f"No sound device: {error}. Using {'a file' if ends.source else 'the bundled sample'} instead.")
        return ends.source or SAMPLE, ends.target or DEFAULT_OUTPUT


async def run_demo(ends: Ends, connect: Connect, seconds: float | None) -> None:
    """Make the call, until its input ends, `seconds` pass, or Ctrl-C. Each of these hangs up in good order."""
    stop = asyncio.Event()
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

        pieces, call, tries = _Lasting(limit(pieces, seconds)), None, 0
        while True:
            try:
                async with connect() as session:
                    if not call:
                        stack.enter_context(interrupt_sets(stop))
                        _greet(source, target)
                    tries = 0
                    call = LoopbackCall(session, play, lambda: target.delay_s if isinstance(target, Speaker) else 0)
                    async with status_line(partial(_describe, call)):
                        await call.run(pieces, stop, live=bool(devices))
                break
            except SessionError as error:
                # Once a live call has been dropped, as after a laptop's sleep, any failure may pass.
                dropped = tries or (call and devices and error.code in (Close.TIMEOUT, Close.VANISHED))
                if not dropped or tries == _REJOINS or stop.is_set():
                    raise
                if not tries:
                    say(f"The link is down ({error}). Trying again.")
                tries += 1
                await asyncio.sleep(_REJOIN_S)
        if isinstance(target, Speaker):
            await target.drain()
    _summarise(call, devices)
    if isinstance(target, Path):
        say(f"Wrote {label(target, pipe='standard output')}")


def _greet(source: Microphone | Path, target: Speaker | Path) -> None:
    if isinstance(source, Microphone):
        advice = "" if isinstance(target, Path) else " Wear headphones, or the speaker will feed back."
        say(f"Speak into {source.name!r}.{advice} Ctrl-C hangs up.")


def _describe(call: LoopbackCall) -> list[str]:
    rates = f"{call.session.ready.bitrate} bit/s (wire {call.wire_kbps:.0f} kbit/s)"
    return [f"{meter(call.level_dbfs, call.clipped)}  {rates}  round trip {call.round_trip_ms:.1f} ms"]


def _summarise(call: LoopbackCall, devices: list[Microphone | Speaker]) -> None:
    ready, done = call.session.ready, call.session.done
    rate = 1000 * done.payload_bits / (max(done.frames, 1) * ready.frame_ms)
    say(f"{done.samples / SAMPLE_RATE:.1f} s of speech became {-(-done.payload_bits // 8)} bytes: {rate:.0f} bit/s.")
    say(f"The wire carried {call.wire_kbps:.0f} kbit/s each way, as a loopback session sends plain samples.")
    say(f"Delay: {ready.frame_ms + ready.lag_ms} ms in the codec, and {call.round_trip_ms:.1f} ms for the round trip.")
    if devices:
        glitches = sum(device.glitches for device in devices)
        say(f"Sound device glitches: {glitches}. Frames skipped while the server lagged: {call.frames_skipped}.")
