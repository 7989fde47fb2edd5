"""The sample formats of telephone lines. Each stream has its own instance, since G.722 keeps state."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from G722 import G722
from numpy.typing import NDArray

Pcm: TypeAlias = NDArray[np.int16]

NARROW, WIDE = 8000, 16000
PACKET_MS = 20
PACKETS_A_SECOND = 1000 // PACKET_MS


class Format(ABC):
    rate = NARROW
    packet_bytes = 160
    """The size of 20 ms."""

    @abstractmethod
    def decode(self, payload: bytes) -> Pcm: ...

    @abstractmethod
    def encode(self, pcm: Pcm) -> bytes: ...


def _mu_law_levels() -> NDArray[np.int64]:
    code = np.arange(256) ^ 0xFF
    size = ((8 * (code & 15) + 132) << (code >> 4 & 7)) - 132
    levels: NDArray[np.int64] = np.where(code & 0x80, -size, size)
    return levels


def _a_law_levels() -> NDArray[np.int64]:
    code = np.arange(256) ^ 0x55
    segment, step = code >> 4 & 7, 16 * (code & 15) + 8
    return np.where(code & 0x80, 1, -1) * np.where(segment, (step + 256) << np.maximum(segment - 1, 0), step)


class _G711(Format):
    def __init__(self, levels: NDArray[np.int64]) -> None:
        order = np.argsort(levels, kind="stable")
        samples = np.arange(1 << 16).astype(np.int16)  # A negative sample indexes from the end.
        nearest = np.searchsorted((levels[order][:-1] + levels[order][1:]) / 2, samples, "right")
        self._levels, self._codes = levels.astype(np.int16), order[nearest].astype(np.uint8)

    def decode(self, payload: bytes) -> Pcm:
        return self._levels.take(np.frombuffer(payload, np.uint8))

    def encode(self, pcm: Pcm) -> bytes:
        return self._codes.take(pcm).tobytes()


class _G722(Format):
    rate = WIDE

    def __init__(self) -> None:
        self._codec = G722(WIDE, 64000)

    def decode(self, payload: bytes) -> Pcm:
        return np.frombuffer(self._codec.decode(payload), np.int16)

    def encode(self, pcm: Pcm) -> bytes:
        payload: bytes = self._codec.encode(pcm)
        return payload


class Linear(Format):
    """Signed 16 bits, little-endian."""

    def __init__(self, rate: int) -> None:
        self.rate, self.packet_bytes = rate, 2 * rate // PACKETS_A_SECOND

    def decode(self, payload: bytes) -> Pcm:
        return np.frombuffer(payload, "<i2")

    def encode(self, pcm: Pcm) -> bytes:
        return pcm.astype("<i2", copy=False).tobytes()


MU_LAW, A_LAW = _G711(_mu_law_levels()), _G711(_a_law_levels())
CODECS: dict[str, Callable[[], Format]] = {"G722": _G722, "PCMU": lambda: MU_LAW, "PCMA": lambda: A_LAW}
"""By their names in SDP. In all three, a byte is one unit of RTP's timestamp: RFC 3551, section 4.5.2."""
