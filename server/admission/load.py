"""How much of its core the server needs for live audio, and so whether it has room for more. It has no clock."""

import math
import random

from contextcodec.streaming.protocol import Close, SessionError

LIMIT = 0.85
"""The share of the core that live audio may have. The rest lets the server catch up after a stall."""
_MEMORY_S = 1.5
_UNMEASURED_SHARE = 0.01
"""What a stream is taken to cost until the engine has been timed."""
_FIRST_SHARE = 0.25
"""The most room that a first session needs. A model that is too slow for live audio on this core still takes a file."""
_NONE = 1e-6  # What bookings leave behind in floating point.
_MARGIN, _SOCKET_S = 1.15, 30e-6
"""From the engine's best time for a frame to a safe guess at a session's."""
_EVIDENCE = 0.02
"""Steps that took less of the time than this say little about how fast the core is."""
_RETRY_S = (2, 6)


class Load:
    """Measured processor time, plus a guess for the streams that are booked and do not yet show in it.

    The guess is what lets a crowd that arrives at once be counted before it has sent a frame. A stream is one loopback
    session, and other work is booked as a part or a multiple of one.
    """

    def __init__(self, frame_s: float) -> None:
        self.booked = 0.0
        self.behind = False
        """The latest live step started late. The average would take a second to show that."""
        self._frame_s = frame_s
        self._stream_share = _UNMEASURED_SHARE
        # Moving averages, by the second, and then the amounts since the last sample.
        self._busy = self._served = self._step_wall = self._step_cpu = 0.0
        self._spare_s = self._frames = self._step_wall_s = self._step_cpu_s = 0.0

    @property
    def slowdown(self) -> float:
        """Wall time over processor time in the engine's steps. Over 1, something else has the core too."""
        return max((self._step_wall + _EVIDENCE) / (self._step_cpu + _EVIDENCE), 1)

    @property
    def share(self) -> float:
        return max(self._busy + (self.booked - self._served) * self._stream_share, 0) * self.slowdown

    @property
    def capacity(self) -> float:
        """The streams that are booked, and those for which there is room."""
        needed = self._stream_share * self.slowdown
        return max(
            self.booked + (LIMIT - self.share) / (needed if self.booked >= _NONE else min(needed, _FIRST_SHARE)), 0
        )

    @property
    def full(self) -> bool:
        return self.capacity < self.booked + 1

    def calibrate(self, engine_s: float) -> None:
        """Take the engine's time to encode and decode one frame, in a batch."""
        self._stream_share = (engine_s * _MARGIN + _SOCKET_S) / self._frame_s

    def expect(self, share: float) -> None:
        """Count work that is about to begin and has no booking. The guess fades as fast as the real cost shows."""
        self._busy += share

    def count_step(self, wall_s: float, cpu_s: float, live_frames: float) -> None:
        """A step with no live frames only used time that was to spare."""
        self._step_wall_s += wall_s
        self._step_cpu_s += cpu_s
        self._frames += live_frames
        self._spare_s += 0 if live_frames else cpu_s

    def sample(self, wall_s: float, cpu_s: float) -> None:
        """Take the wall time and the loop's processor time since the last sample."""
        self.behind = self.behind and self._frames > 0
        weight = -math.expm1(-wall_s / _MEMORY_S)
        self._busy += weight * ((cpu_s - self._spare_s) / wall_s - self._busy)
        self._served += weight * (self._frames * self._frame_s / wall_s - self._served)
        self._step_wall += weight * (self._step_wall_s / wall_s - self._step_wall)
        self._step_cpu += weight * (self._step_cpu_s / wall_s - self._step_cpu)
        self._spare_s = self._frames = self._step_wall_s = self._step_cpu_s = 0.0


def busy(cause: str) -> SessionError:
    """A refusal. The times to retry differ, so that a crowd does not come back together."""
    return SessionError(Close.BUSY, f"{cause}; retry in {random.randint(*_RETRY_S)} s")
