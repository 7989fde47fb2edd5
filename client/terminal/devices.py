"""The microphone and the speaker, through PortAudio. Each runs at its own rate, and is 16 kHz to its user."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any, Literal, Self

import numpy as np

from contextcodec.client.terminal.ring import Ring
from contextcodec.streaming.arrays import Audio, level_dbfs
from contextcodec.streaming.codec.bundle import SAMPLE_RATE
from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.resampling import Resampler

_RING_S = 0.4
"""The most audio that waits in either direction. More is dropped and counted."""
_CUSHION_S = 0.04
"""Silence put before audio that finds the speaker idle, so that the next frame may be this late."""
_SHED_ABOVE_S, _PAUSE_DBFS = 0.12, -45
"""With more than this waiting, after a stall or from clock drift, the speaker skips pauses to catch up."""
STOPPED_S = 2
"""A gap this long means that the process was stopped, and not just busy."""
_LOOKS, _LOOK_S = 10, 0.5
"""A device is gone after this many waits in a row. Time in which this process did not run uses up only one."""
_LEAST_LATENCY_S = 0.03
"""ALSA's low latency is 9 ms, but a callback may wait 5 ms for the interpreter each time that it wants it."""
_AHEAD_S, _BLOCKS_REMEMBERED = 0.01, 200
"""A speaker that pulls keeps ready what covers 19 in 20 of its recent requests, and this much more."""


class NoDeviceError(CodecError):
    """This machine cannot record, or cannot play."""


def _portaudio() -> Any:
    try:
        import sounddevice
    except OSError as error:
        raise NoDeviceError("PortAudio is not installed (on Debian and Ubuntu: apt install libportaudio2)") from error
    except Exception as error:  # A PortAudioError, whose class a failed import does not leave behind.
        raise NoDeviceError(f"PortAudio did not start ({error})") from error
    return sounddevice


def list_devices() -> str:
    return str(_portaudio().query_devices()) or "There is no sound device."


class _Device(ABC):
    def __init__(self, kind: Literal["input", "output"], choice: str | None) -> None:
        """`choice` is a number from `list_devices`, part of a name, or None for the system's default."""
        portaudio = _portaudio()
        try:
            info = portaudio.query_devices(int(choice) if choice and choice.isdecimal() else choice, kind)
            self.name: str = info["name"]
            self._rate = int(info["default_samplerate"])
            self._ring = Ring(int(_RING_S * self._rate))
            latency = max(info[f"default_low_{kind}_latency"], _LEAST_LATENCY_S)
            self._stream = (portaudio.InputStream if kind == "input" else portaudio.OutputStream)(
                self._rate, device=info["index"], channels=1, dtype="float32", latency=latency, callback=self._callback
            )
        except (portaudio.PortAudioError, ValueError) as error:
            if choice is None:
                raise NoDeviceError(f"there is no usable sound {kind}") from error
            raise CodecError(f"cannot use {choice!r} for {kind}: {' '.join(str(error).split())}") from error
        self._called = asyncio.Event()
        self._loop: asyncio.AbstractEventLoop | None = None
        self.glitches = 0
        """How often audio was dropped or ran out, here or in PortAudio."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stream.close()

    @property
    def delay_s(self) -> float:
        """What PortAudio reports, and what waits here."""
        return float(self._stream.latency) + len(self._ring) / self._rate

    def _start(self) -> None:
        try:
            self._stream.start()
        except _portaudio().PortAudioError as error:
            raise CodecError(f"cannot start {self.name}: {error}") from error

    def _check_running(self) -> None:
        if not self._stream.active:
            raise CodecError(f"the sound device {self.name} stopped: was it unplugged?")

    async def _next_callback(self) -> None:
        self._loop = asyncio.get_running_loop()
        for _ in range(_LOOKS):
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_S):
                    await self._called.wait()
                self._called.clear()
                return
        raise CodecError(f"the sound device {self.name} gives no audio: was it unplugged?")

    def _wake(self) -> None:
        if self._loop:
            self._loop.call_soon_threadsafe(self._called.set)

    @abstractmethod
    def _callback(self, block: Audio, count: int, times: object, status: object) -> None: ...


class Microphone(_Device):
    def __init__(self, choice: str | None = None) -> None:
        super().__init__("input", choice)

    async def pieces(self) -> AsyncIterator[Audio]:
        """Audio as it is captured, without end."""
        resampler = Resampler(self._rate, SAMPLE_RATE)
        self._start()
        read_at = time.monotonic()
        while True:
            await self._next_callback()
            stale = time.monotonic() - read_at > STOPPED_S
            if stale:  # A sound server keeps what was said meanwhile, which was not meant for the call.
                self._stream.abort()
            audio = np.empty(len(self._ring), np.float32)
            self._ring.read_into(audio)
            if stale:
                self._start()
            read_at = time.monotonic()
            yield resampler.push(audio[:0] if stale else audio)

    def _callback(self, block: Audio, count: int, times: object, status: object) -> None:
        self.glitches += self._ring.write(block[:, 0]) < count or bool(status)
        self._wake()


class Speaker(_Device):
    def __init__(self, choice: str | None = None) -> None:
        super().__init__("output", choice)
        self._resampler = Resampler(SAMPLE_RATE, self._rate)
        self._cushion = np.zeros(int(_CUSHION_S * self._rate), np.float32)
        self._playing = self._pulling = False
        self._blocks = deque([0], maxlen=_BLOCKS_REMEMBERED)
        self._asked = 0
        self._start()

    def play(self, audio: Audio) -> None:
        self._check_running()
        waiting_s = len(self._ring) / self._rate
        if waiting_s > _SHED_ABOVE_S and level_dbfs(audio) < _PAUSE_DBFS:
            return
        if not waiting_s:
            self.glitches += self._playing
            self._ring.write(self._cushion)
        resampled, self._playing = self._resampler.push(audio), True
        self.glitches += self._ring.write(resampled) < len(resampled)

    async def pull(self, render: Callable[[], Audio]) -> None:
        """Play what `render` gives, without end, asking for it as late as is safe. The device's clock sets the pace."""
        asked = self._asked
        while True:
            await self._next_callback()
            # Some hosts call several times in a row, so a request is all that was taken since the last look.
            self._blocks.append(self._asked - asked)
            asked += self._blocks[-1]
            usual = sorted(self._blocks)[len(self._blocks) * 19 // 20]
            while len(self._ring) < min(usual + _AHEAD_S * self._rate, _RING_S / 2 * self._rate):
                self._ring.write(self._resampler.push(render()))
            self._playing = self._pulling = True

    async def drain(self) -> None:
        """Wait until all that was given has been played."""
        self._ring.write(self._resampler.flush())
        await asyncio.sleep(self.delay_s + _CUSHION_S)

    def _callback(self, block: Audio, count: int, times: object, status: object) -> None:
        short = self._ring.read_into(block[:, 0]) < count
        self.glitches += (self._playing and bool(status)) or (self._pulling and short)
        self._asked += count
        self._wake()
