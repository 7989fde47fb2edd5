"""Between a signal of any length and the codec's whole frames."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from contextcodec.streaming.arrays import NO_AUDIO, Audio, from_pcm
from contextcodec.streaming.bundle import Manifest
from contextcodec.streaming.errors import CodecError


def as_audio(samples: ArrayLike) -> Audio:
    """Mono samples from a caller: floats with a full scale of 1, or int16. One column counts as mono."""
    array = np.asarray(samples)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise CodecError(
            f"samples must be an array of one channel, not {type(samples).__name__} of shape {array.shape}"
        )
    if array.dtype == np.int16:
        return from_pcm(array)
    if array.dtype.kind != "f":
        raise CodecError(f"samples must be floats from -1 to 1, or int16, not {array.dtype}")
    with np.errstate(over="ignore"):
        return array.astype(np.float32, copy=False)


def frames_for(samples: int, manifest: Manifest) -> int:
    """How many frames carry a signal to its last sample, which leaves the decoder `lag_samples` late."""
    return -(-(samples + manifest.lag_samples) // manifest.frame_samples) if samples else 0


class Framer:
    """Cuts pieces of a signal into frames [count, frame_samples]."""

    def __init__(self, manifest: Manifest) -> None:
        self.samples = 0
        self._manifest = manifest
        self._rest = NO_AUDIO

    def push(self, audio: Audio) -> Audio:
        self.samples += len(audio)
        joined, size = np.concatenate([self._rest, audio]), self._manifest.frame_samples
        whole = len(joined) - len(joined) % size
        self._rest = joined[whole:].copy()
        return joined[:whole].reshape(-1, size)

    def flush(self) -> Audio:
        """The frames that end the signal, filled with silence."""
        size = self._manifest.frame_samples
        padding = frames_for(self.samples, self._manifest) * size - self.samples
        return np.pad(self._rest, (0, padding)).reshape(-1, size)

    def cut(self, pieces: Iterable[Audio]) -> Iterator[Audio]:
        """A whole signal, end included, as runs of frames."""
        yield from map(self.push, pieces)
        yield self.flush()


class Aligner:
    """Joins decoded frames into a signal that lines up with the encoder's input, sample for sample."""

    def __init__(self, manifest: Manifest) -> None:
        self._position = -manifest.lag_samples

    def push(self, decoded: Audio, length: int | None = None) -> Audio:
        """The next piece of the signal, which stops at `length` samples if that is known."""
        start, self._position = self._position, self._position + decoded.size
        return decoded.reshape(-1)[max(0, -start) : None if length is None else max(0, length - start)]
