"""Key presses: gathered from a line's events and tones, each once, and paced out to a line."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

_ON_WINDOWS, _OFF_WINDOWS = 3, 4
"""Windows are 10 ms apart. These accept a tone or a pause of 40 ms, and neither of 20 ms."""
_EVENT_PATIENCE = 12
"""Frames of 40 ms after which an event whose end was lost is over."""
_SAME_PRESS = 5
"""An event this few frames after its key's tone is the same press."""
_MIN_TICKS, _MAX_TICKS, _GAP_TICKS = 4, 400, 3
"""In ticks of 20 ms. An event's duration cannot count past 8.19 s."""
_MAX_WAITING = 64


class DtmfReader:
    """Calls `on_key` with each key as it goes down, and with an empty string as it comes up."""

    def __init__(self, on_key: Callable[[str], None]) -> None:
        self._on_key = on_key
        self._down = self._candidate = self._toned = ""
        self._hits = self._misses = self._since_event = self._since_tone = 0
        self._has_events = self._pure = False

    def press(self, key: str) -> None:
        """An event begins. Some phones send its tone as well, so from here on tones are only muted."""
        repeat = not self._has_events and key == self._toned and self._since_tone <= _SAME_PRESS
        self._has_events, self._since_event = True, 0
        if not repeat:
            self.lift()
            self._put_down(key)

    def keep(self) -> None:
        """The event goes on."""
        self._since_event = 0

    def lift(self) -> None:
        if self._down:
            self._down = ""
            self._on_key("")

    def frame(self, tones: list[str], pure: list[bool]) -> bool:
        """Take what `find_keys` made of a frame's windows. True says to keep the frame from the codec."""
        self._since_event += 1
        self._since_tone += 1
        mute = bool(self._down or self._candidate or any(tones))
        if self._has_events:
            self._candidate = tones[-1]
            if self._since_event > _EVENT_PATIENCE:
                self.lift()
        elif mute:
            for window in zip(tones, pure, strict=True):
                self._window(*window)
        return mute

    def _window(self, key: str, pure: bool) -> None:
        if key != self._candidate:
            self._candidate, self._hits, self._pure = key, 0, False
        self._hits, self._pure = self._hits + 1, self._pure or pure
        self._misses = 0 if key == self._down else self._misses + 1
        if self._misses >= _OFF_WINDOWS:
            self.lift()
        if self._pure and not self._down and self._hits >= _ON_WINDOWS:
            self._put_down(key)
        if self._down:
            self._toned, self._since_tone = self._down, 0

    def _put_down(self, key: str) -> None:
        self._down, self._misses = key, 0
        self._on_key(key)


class Stroke(NamedTuple):
    """One tick of a press, or of the gap after it."""

    key: str
    ticks: int
    """How long the key has been down, this tick included."""
    ended: bool


class DtmfWriter:
    """Keeps each key down for as long as it was held, but long enough for any receiver, however presses bunch up."""

    def __init__(self) -> None:
        self._waiting: deque[str] = deque()
        self._held = False  # Whether the newest key is still down.
        self._ticks = self._gap = 0

    @property
    def busy(self) -> bool:
        """Whether a finished press has yet to be sent in full."""
        return len(self._waiting) > self._held

    def put(self, key: str) -> None:
        self._held = bool(key) and len(self._waiting) < _MAX_WAITING
        if self._held:
            self._waiting.append(key)

    def tick(self) -> Stroke | None:
        if not self._waiting:
            return None
        held = self._held and len(self._waiting) == 1
        if not self._gap and self._ticks < (_MAX_TICKS if held else _MIN_TICKS):
            self._ticks += 1
        else:
            self._gap += 1
        stroke = Stroke(self._waiting[0], self._ticks, bool(self._gap))
        if self._gap == _GAP_TICKS:
            self._waiting.popleft()
            self._ticks = self._gap = 0
        return stroke
