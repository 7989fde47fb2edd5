"""Passes samples between an audio callback and the event loop, with no lock for the callback to wait on."""

import numpy as np

from contextcodec.streaming.arrays import Audio


class Ring:
    """For one writer and one reader. Each moves only its own count, and only after its copy is complete."""

    def __init__(self, capacity: int) -> None:
        self._samples = np.zeros(capacity, np.float32)
        self._written = self._read = 0

    def __len__(self) -> int:
        return self._written - self._read

    def write(self, audio: Audio) -> int:
        """Append what fits, and return how many samples did."""
        count = min(len(audio), len(self._samples) - len(self))
        head, tail = self._span(self._written, count)
        head[:], tail[:] = audio[: len(head)], audio[len(head) : count]
        self._written += count
        return count

    def read_into(self, audio: Audio) -> int:
        """Fill `audio` with the oldest samples and then silence, and return how many were not silence."""
        count = min(len(audio), len(self))
        head, tail = self._span(self._read, count)
        audio[: len(head)], audio[len(head) : count], audio[count:] = head, tail, 0
        self._read += count
        return count

    def _span(self, position: int, count: int) -> tuple[Audio, Audio]:
        head = self._samples[position % len(self._samples) :][:count]
        return head, self._samples[: count - len(head)]
