"""Reads audio as people save it, as mono at the codec's rate, and writes WAV. Both work in constant memory."""

import itertools
import wave
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from contextcodec.streaming.arrays import Audio, sanitise, to_pcm
from contextcodec.streaming.codec.bundle import SAMPLE_RATE
from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.files.ffmpeg import RAW_FORMATS, Block, check_length, decode, resample_pieces
from contextcodec.streaming.storage import label, open_input, open_output

_SUFFIXES = (
    ".wav .wave .w64 .rf64 .flac .ogg .oga .opus .spx .mp3 .mp2 .aif .aiff .aifc .caf .au .sph .m4a .m4b .mp4 .aac "
    ".webm .weba .mka .wma .amr .awb .3gp .3ga .ac3 .ape .wv .dss .ds2 .silk .raw .pcm .vox .g726 .ilbc"
)
AUDIO_SUFFIXES = frozenset([*_SUFFIXES.split(), *RAW_FORMATS])
"""Names that promise audio. In a folder, such a file that cannot be read is reported, not passed over."""

MIN_RATE, MAX_RATE = 4000, 384000
_SMALL_OFFSET = 0.01
"""The encoder removes a DC offset, but would hear a larger one than this as a thump at each end of the file."""
_STRAY_SHARE = 0.001
"""Up to this share of samples past full scale are glitches, and are clipped. More are the recording's level."""


class _Survey:
    """Finds the channels' weights and the offset that give mono within full scale."""

    def __init__(self) -> None:
        self._count = 0
        self._sums = self._covariance = np.zeros(1)
        self._overloads = np.zeros(130, np.int64)  # How many samples need 0, 1, 2... halvings to be within full scale.

    def add(self, samples: Audio) -> None:
        self._count += len(samples)
        levels = np.abs(samples)
        halvings = np.ceil(np.log2(levels[levels > 1])).astype(np.intp)
        self._overloads += np.bincount(halvings, minlength=len(self._overloads))
        channels = np.ascontiguousarray(np.clip(samples, -1, 1).T, np.float64)
        self._sums = self._sums + channels.sum(axis=1)
        channels -= channels.mean(axis=1, keepdims=True)
        self._covariance = self._covariance + np.einsum("as,bs->ab", channels, channels)

    def mix(self, blocks: Iterable[Block]) -> Iterator[Audio]:
        halvings = np.count_nonzero(self._overloads[:0:-1].cumsum() > _STRAY_SHARE * self._count * len(self._sums))
        weights = _downmix(self._covariance) * 0.5**halvings
        offset = float(weights @ self._sums / self._count)
        offset = offset if abs(offset) > _SMALL_OFFSET else 0
        for block in blocks:
            yield sanitise(np.einsum("sc,c->s", block.samples, weights.astype(np.float32)) - offset)


def _downmix(covariance: NDArray[np.float64]) -> NDArray[np.float64]:
    """Add the channels in phase with the loudest, and keep its level.

    A plain mean would halve speech that is on one channel, and cancel speech that is in opposite phase.
    """
    energies = covariance.diagonal()
    loudest = (energies >= 0.99 * energies.max()).argmax()  # The first of equals, whichever rounding favours.
    signs = np.where(covariance[loudest] < 0, -1.0, 1.0)
    energy, mixed_energy = energies[loudest], signs @ covariance @ signs
    scale: float = np.sqrt(energy / mixed_energy) if mixed_energy > 0 else 1 / len(signs)
    return signs * scale


def _rate_and_channels(block: Block) -> tuple[int, int]:
    return block.rate, block.samples.shape[1]


def _survey(blocks: Iterable[Block], name: str) -> dict[tuple[int, int], _Survey]:
    """Read the whole recording, with a survey for each rate and number of channels that it has."""
    surveys: dict[tuple[int, int], _Survey] = defaultdict(_Survey)
    counts: dict[int, int] = defaultdict(int)
    for block in blocks:
        if not MIN_RATE <= block.rate <= MAX_RATE:
            raise CodecError(f"{name} is sampled at {block.rate} Hz; the limits are {MIN_RATE} and {MAX_RATE} Hz")
        counts[block.rate] += len(block.samples)
        check_length(sum(count / rate for rate, count in counts.items()), name)
        surveys[_rate_and_channels(block)].add(block.samples)
    if not surveys:
        raise CodecError(f"{name} holds no audio")
    return surveys


def _mono(blocks: Iterable[Block], surveys: dict[tuple[int, int], _Survey]) -> Iterator[Audio]:
    for (rate, channels), run in itertools.groupby(blocks, _rate_and_channels):
        yield from resample_pieces(surveys[rate, channels].mix(run), rate, SAMPLE_RATE)


@contextmanager
def read_audio(source: Path) -> Iterator[Iterator[Audio]]:
    """The file as mono at 16 kHz, up to a second at a time. It is checked to its end before the block is entered."""
    name = label(source)
    with (
        open_input(source) as file,
        closing(decode(file, name, source.suffix)) as first_pass,
        closing(decode(file, name, source.suffix)) as second_pass,
    ):
        yield _mono(second_pass, _survey(first_pass, name))


def load_audio(source: Path) -> Audio:
    """All that `read_audio` gives, for a recording that fits in memory."""
    with read_audio(source) as pieces:
        return np.concatenate(list(pieces))


def is_audio(path: Path) -> bool:
    """Whether a file in a folder is meant as audio: its suffix says so, or its first two blocks can be decoded."""
    if path.suffix.lower() in AUDIO_SUFFIXES:
        return True
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file, closing(decode(file, str(path))) as blocks:
            return bool(list(itertools.islice(blocks, 2)))
    except (CodecError, OSError):
        return False


@contextmanager
def write_wav(target: Path) -> Iterator[Callable[[Audio], None]]:
    """A function that appends to a 16-bit mono WAV file, which appears if the block succeeds."""
    if target.suffix.lower() in (AUDIO_SUFFIXES | {".ccx"}) - {".wav", ".wave"}:
        raise CodecError(f"{target}: the output is WAV, so name it .wav")
    with open_output(target) as file, wave.open(file, "wb") as writer:
        writer.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        yield lambda audio: writer.writeframesraw(to_pcm(audio).tobytes())
