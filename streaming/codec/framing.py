"""Between a signal of any length and the codec's whole frames."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from contextcodec.streaming.arrays import Audio, from_pcm
from contextcodec.streaming.codec.bundle import Manifest
from contextcodec.streaming.errors import CodecError

_WILD_LEVEL = 16
"""24 dB past full scale, which hot audio does not reach. In 16-bit units it is -66 dBFS, which speech passes."""
_STRAY_SAMPLES, _STRAY_SHARE = 128, 0.01


class ScaleCheck:
    """Tells one stream's spikes from samples on another scale, wherever the stream is cut into pieces.

    It is a leaky bucket, which each wild sample fills by one and every sample drains by `_STRAY_SHARE`.
    """

    def __init__(self) -> None:
        self._level = 0.0

    def push(self, samples: NDArray[np.floating]) -> None:
        level, drained = self._level, 0
        wild = np.abs(samples) > _WILD_LEVEL
        if np.count_nonzero(wild):
            for at in map(int, np.flatnonzero(wild & np.isfinite(samples))):
                level, drained = max(level - _STRAY_SHARE * (at - drained), 0) + 1, at
                if level > _STRAY_SAMPLES:
                    raise CodecError(
                        f"samples must be floats from -1 to 1, or int16, but these floats reach {samples[at]:.6g}: "
                        "divide them by their full scale, which is 32768 for 16 bits"
                    )
        self._level = max(level - _STRAY_SHARE * (len(samples) - drained), 0)


def as_audio(samples: ArrayLike, scale: ScaleCheck | None = None) -> Audio:
    """Mono samples from a caller: floats with a full scale of 1, or int16. One column counts as mono.

    The pieces of one stream share a `scale`.
    """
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
    (scale or ScaleCheck()).push(array)
    with np.errstate(over="ignore"):
        return array.astype(np.float32, copy=False)


def frames_for(samples: int, manifest: Manifest) -> int:
    """How many frames carry a signal to its last sample, which leaves the decoder `lag_samples` late."""
    return -(-(samples + manifest.lag_samples) // manifest.frame_samples) if samples else 0


class ByteFramer:
    """Cuts pieces of a signal into whole packets of frames, as bytes: for one frame, numpy costs more than the work."""

    def __init__(self, manifest: Manifest, sample_bytes: int, packet_frames: int = 1) -> None:
        self.samples = 0
        self.frame_bytes = sample_bytes * manifest.frame_samples
        self._manifest, self._sample_bytes = manifest, sample_bytes
        self._packet_bytes = packet_frames * self.frame_bytes
        self._rest = b""

    def push(self, piece: bytes) -> bytes:
        self.samples += len(piece) // self._sample_bytes
        joined = self._rest + piece
        whole = len(joined) - len(joined) % self._packet_bytes
        self._rest = joined[whole:]
        return joined[:whole]

    def flush(self) -> bytes:
        """The frames that end the signal, filled with silence."""
        padding = frames_for(self.samples, self._manifest) * self.frame_bytes - self.samples * self._sample_bytes
        return self._rest + bytes(padding)


class Framer:
    """The same for arrays. It gives frames [count, frame_samples]."""

    def __init__(self, manifest: Manifest) -> None:
        self._framer, self._frame_samples = ByteFramer(manifest, np.float32().nbytes), manifest.frame_samples

    @property
    def samples(self) -> int:
        return self._framer.samples

    def push(self, audio: Audio) -> Audio:
        return self._frames(self._framer.push(np.asarray(audio, np.float32).tobytes()))

    def flush(self) -> Audio:
        return self._frames(self._framer.flush())

    def _frames(self, data: bytes) -> Audio:
        return np.frombuffer(bytearray(data), np.float32).reshape(-1, self._frame_samples)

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
        end = None if length is None else max(0, length - self._position)
        return decoded.reshape(-1)[self.skip(decoded.size) : end]

    def skip(self, samples: int) -> int:
        """Count so many decoded samples. Returns where among them the signal starts, which may be past their end."""
        start, self._position = self._position, self._position + samples
        return max(0, -start)
