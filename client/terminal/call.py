"""The terminal call: a room, between a microphone or a file and a speaker or a file."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from contextcodec.client.call import Call
from contextcodec.client.terminal.console import Ends, interrupt_sets, limit, meter, say, status_line
from contextcodec.client.terminal.devices import Microphone, NoDeviceError, Speaker
from contextcodec.client.terminal.host import HostKeys, describe_caller
from contextcodec.client.terminal.keys import has_keys, read_keys
from contextcodec.client.terminal.loopback import replay
from contextcodec.streaming.arrays import Audio
from contextcodec.streaming.call.playout import TICK_SAMPLES
from contextcodec.streaming.call.profiles import PROFILES
from contextcodec.streaming.call.transit import TICK_MS
from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.files.audio import read_audio, write_wav
from contextcodec.streaming.files.folders import Task, check_targets
from contextcodec.streaming.protocol import Via
from contextcodec.streaming.storage import label

_HELD_S = 0.7
"""A terminal reports no key's release, only its repeats, and the first of those can take 660 ms."""
_RATE_WINDOW_S = 4
_TAIL_MS = 600
"""Enough silence to end a talkspurt: its hangover, and the rest of the block."""
_GOODBYE_S = 3
_CARRIERS = {Via.SRTP: "UDP", Via.WEBSOCKET: "WebSocket"}


class Controls:
    def __init__(self, call: Call, bitrates: Sequence[int], stop: asyncio.Event, push_to_talk: bool) -> None:
        talk = "Hold space to talk" if push_to_talk else "m mutes"
        self.help = f"{talk}, b changes the bit rate, p the link profile, h has the host's keys, and q hangs up."
        self._call, self._bitrates, self._stop, self._push_to_talk = call, bitrates, stop, push_to_talk
        self._host = HostKeys(call, say)
        self._release: asyncio.TimerHandle | None = None
        call.set_muted(push_to_talk)

    def press(self, key: str) -> None:
        call = self._call
        if self._host.press(key):
            return
        if key == " " and self._push_to_talk:
            call.set_muted(False)
            if self._release:
                self._release.cancel()
            self._release = asyncio.get_running_loop().call_later(_HELD_S, call.set_muted, True)
        elif key == "m" and not self._push_to_talk:
            call.set_muted(not call.sender.muted)
        elif key == "b":
            rates = [None, *sorted(self._bitrates), None]
            call.connection.fixed_bitrate = rates[rates.index(call.connection.fixed_bitrate) + 1]
        elif key == "p":
            choices = [None, *PROFILES, None]
            call.set_profile(choices[choices.index(call.fixed_profile) + 1])
        elif key == "q":
            self._stop.set()


class Status:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._samples = deque([(time.monotonic(), 0, 0)])

    def describe(self) -> list[str]:
        call, now = self._call, time.monotonic()
        sender, mixer, connection = call.sender, call.mixer, call.connection
        level = f"{'MUTED':22}" if sender.muted else meter(sender.level_dbfs, sender.clipped)
        if not connection.joined:
            return [f"{level}  not connected", "", ""]
        self._samples.append((now, *connection.wire_bytes))
        while len(self._samples) > 2 and now - self._samples[0][0] > _RATE_WINDOW_S:
            self._samples.popleft()
        seconds, sent, received = np.subtract(self._samples[-1], self._samples[0])
        people = [
            f"{'*' * mixer.is_speaking(seat)}{describe_caller(caller)}"
            for seat, caller in sorted(mixer.callers.items(), key=lambda item: not mixer.is_speaking(item[0]))
        ]
        counts = mixer.counts
        unheard = counts["concealed"] + counts["shed"]
        loss = 100 * unheard / max(counts["played"] + counts["trimmed"] + unheard, 1)
        plan, link_loss = connection.plan, connection.link_loss
        before = f", {100 * link_loss[0]:.1f}/{100 * link_loss[1]:.1f}% before repair" if link_loss else ""
        link = (
            f"{'' if connection.fixed_bitrate else 'auto:'}{plan.bitrate} bit/s "
            f"{'' if call.fixed_profile else 'auto:'}{plan.profile.name} {f'repeats {plan.depth} ' * bool(link_loss)}"
            f"rtt {connection.round_trip_ms:.0f} buffer {mixer.delay_ms} ms"
        )
        carrier = (
            f"{_CARRIERS[connection.carrier]} wire {sent / seconds / 125:.1f}/{received / seconds / 125:.1f} kbit/s "
            f"{sum(connection.wire_bytes) / 1000:.0f} kB loss {loss:.1f}%{before}"
        )
        return [f"{level}  {', '.join(people) or 'alone'}", link, carrier]


async def run_call(call: Call, ends: Ends, bitrates: Sequence[int], seconds: float | None, push_to_talk: bool) -> None:
    """Talk until the input ends, `seconds` pass, or the user hangs up."""
    if push_to_talk and not has_keys():
        raise CodecError("push-to-talk needs a terminal's keyboard, on Linux or macOS")
    if ends.source and ends.target:
        check_targets([Task(ends.source, ends.target)])
    stop = asyncio.Event()
    controls = Controls(call, bitrates, stop, push_to_talk)
    with ExitStack() as stack:
        try:
            microphone = None if ends.source else stack.enter_context(Microphone(ends.input_device))
            speaker = None if ends.target else stack.enter_context(Speaker(ends.output_device))
        except NoDeviceError as error:
            raise CodecError(f"{error}: call with --input FILE and --output FILE instead") from error
        if microphone:
            pieces = microphone.pieces()
            advice = " Wear headphones, or the others will hear their echo." if speaker and not push_to_talk else ""
            say(f"Speak into {microphone.name!r}.{advice}")
        elif ends.source:
            pieces = replay(stack.enter_context(read_audio(ends.source)), live=True)
        write = stack.enter_context(write_wav(ends.target)) if ends.target else None
        stack.enter_context(interrupt_sets(stop))
        if has_keys():
            stack.enter_context(read_keys(controls.press))
            say(controls.help)

        async def listen() -> None:
            await call.started.wait()
            if speaker:
                await speaker.pull(call.mixer.tick)
            elif write:
                await _record(call, write)

        failure = await _converse(call, _talk(call, limit(pieces, seconds)), listen(), stop.wait())
        # What was recorded before a failure is kept.
        if failure and not call.started.is_set():
            raise failure
    _summarise(call, sum(device.glitches for device in (microphone, speaker) if device))
    if ends.target:
        say(f"Wrote {label(ends.target, pipe='standard output')}")
    if failure:
        raise failure


async def _converse(call: Call, *jobs: Coroutine[Any, Any, object]) -> BaseException | None:
    """Stay in the room until the first of the jobs ends. Returns any failure."""
    connection = asyncio.create_task(call.connection.run())
    tasks = [connection, *map(asyncio.create_task, jobs)]
    try:
        async with status_line(Status(call).describe):
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        if call.connection.joined:
            call.hang_up()
            await asyncio.wait([connection], timeout=_GOODBYE_S)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return next(filter(None, (task.exception() for task in done)), None)


async def _talk(call: Call, pieces: AsyncIterator[Audio]) -> None:
    await call.started.wait()
    async for piece in pieces:
        call.capture(piece)
    # Long enough for the last word to leave, and in the echo room to come back.
    tail_ms = _TAIL_MS + round(call.connection.round_trip_ms) + call.mixer.delay_ms
    async for piece in replay(itertools.repeat(np.zeros(TICK_SAMPLES, np.float32), tail_ms // TICK_MS), live=True):
        call.capture(piece)


async def _record(call: Call, write: Callable[[Audio], None]) -> None:
    """Take the mix at the pace of a speaker."""
    async for audio in replay((call.mixer.tick() for _ in itertools.count()), live=True):
        write(audio)


def _summarise(call: Call, glitches: int) -> None:
    counts, (sent, received) = call.mixer.counts, call.connection.wire_bytes
    spoken = call.connection.frames_spoken
    say(f"Spoke {spoken} frames. Sent {sent / 1000:.1f} kB and received {received / 1000:.1f} kB, with headers.")
    say(
        f"Frames: {counts['played']} played, {counts['trimmed']} trimmed, {counts['concealed']} concealed, "
        f"{counts['late']} late, {counts['shed']} shed, {call.connection.frames_skipped} not sent. "
        f"Sound device glitches: {glitches}."
    )
