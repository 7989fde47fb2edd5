"""Reads audio as people save it, as mono at the codec's rate, and writes WAV. Both work in constant memory."""

import os
import wave
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from contextcodec.streaming.arrays import Audio, sanitise, to_pcm
from contextcodec.streaming.bundle import SAMPLE_RATE
from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.storage import label, open_input, open_output

READABLE_SUFFIXES = ".wav .wave .w64 .rf64 .flac .ogg .oga .opus .mp3 .aif .aiff .aifc .caf .au .sph"
OTHER_SUFFIXES = ".m4a .mp4 .aac .webm .wma .amr .3gp"
AUDIO_SUFFIXES = frozenset(f"{READABLE_SUFFIXES} {OTHER_SUFFIXES}".split())
"""What counts as audio in a folder. A kind that cannot be read is reported there, not passed over."""

MIN_RATE, MAX_RATE = 4000, 384000
MAX_HOURS = 24
_CONVERT = "convert it with `ffmpeg -i IN OUT.wav`"
_TAG_BYTES = 2048
_UNKNOWN_LENGTH = 2**63 - 1
_SMALL_OFFSET = 0.01
"""The encoder removes a DC offset, but would hear a larger one than this as a thump at each end of the file."""
_STRAY_SHARE = 0.001
"""Up to this share of samples past full scale are glitches, and are clipped. More are the recording's level."""


class _ForwardReader(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """Stop soundfile seeking after each read, which breaks up MP3, and fails on FLAC that came from a pipe."""
        return False


class _Recording:
    """An open audio file, which can be read any number of times."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._descriptor, self.name = file.fileno(), name
        with self._open() as reader:
            self.rate: int = reader.samplerate
            self.channels: int = reader.channels
            if not MIN_RATE <= self.rate <= MAX_RATE:
                raise CodecError(f"{name} is sampled at {self.rate} Hz; the limits are {MIN_RATE} and {MAX_RATE} Hz")
            if reader.frames != _UNKNOWN_LENGTH:
                self.check_length(reader.frames)

    def check_length(self, samples: int) -> None:
        if samples > MAX_HOURS * 3600 * self.rate:
            raise CodecError(f"{self.name} is longer than the limit of {MAX_HOURS} hours")

    def blocks(self) -> Iterator[Audio]:
        """A second at a time, as [samples, channels], with silence for whatever is not a number."""
        with self._open() as reader:
            try:
                while len(block := reader.read(self.rate, dtype="float32", always_2d=True)):
                    block[~np.isfinite(block)] = 0
                    yield block
            except soundfile.LibsndfileError as error:
                raise CodecError(f"{self.name} is damaged or cut short ({error.error_string})") from error
            # libsndfile stops without a word after the first of joined files, and at its guess of an MP3's length.
            unread = os.fstat(self._descriptor).st_size - os.lseek(self._descriptor, 0, os.SEEK_CUR)
            if reader.format in ("MP3", "OGG") and unread > _TAG_BYTES:
                raise CodecError(f"{self.name} does not state its full length, so its end would be lost; {_CONVERT}")

    def _open(self) -> Any:
        if not os.fstat(self._descriptor).st_size:
            raise CodecError(f"{self.name} is empty")
        os.lseek(self._descriptor, 0, os.SEEK_SET)
        try:
            # libsndfile closes the descriptor when it fails to open, whatever it is told. So it gets its own.
            return _ForwardReader(os.dup(self._descriptor))
        except soundfile.LibsndfileError as error:
            raise CodecError(f"{self.name} is not WAV, FLAC, Ogg, Opus, MP3, AIFF or CAF audio; {_CONVERT}") from error


def _survey(recording: _Recording) -> tuple[Audio, float]:
    """Read the whole recording, to find the channels' weights and the offset that give mono within full scale."""
    count, sums = 0, np.zeros(recording.channels)
    covariance = np.zeros((recording.channels, recording.channels))
    overloads = np.zeros(130, np.int64)  # How many samples need 0, 1, 2... halvings to come within full scale.
    for block in recording.blocks():
        count += len(block)
        recording.check_length(count)
        levels = np.abs(block)
        overloads += np.bincount(np.ceil(np.log2(levels[levels > 1])).astype(np.intp), minlength=len(overloads))
        channels = np.ascontiguousarray(np.clip(block, -1, 1).T, np.float64)
        sums += channels.sum(axis=1)
        channels -= channels.mean(axis=1, keepdims=True)
        covariance += np.einsum("as,bs->ab", channels, channels)
    if not count:
        raise CodecError(f"{recording.name} holds no audio")
    halvings = np.count_nonzero(overloads[:0:-1].cumsum() > _STRAY_SHARE * count * recording.channels)
    weights = _downmix(covariance) * 0.5**halvings
    offset = float(weights @ sums / count)
    return weights.astype(np.float32), offset if abs(offset) > _SMALL_OFFSET else 0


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


def _mono(recording: _Recording, weights: Audio, offset: float) -> Iterator[Audio]:
    blocks = (sanitise(np.einsum("sc,c->s", block, weights) - offset) for block in recording.blocks())
    if recording.rate == SAMPLE_RATE:
        yield from blocks
        return
    resampler, count = soxr.ResampleStream(recording.rate, SAMPLE_RATE, 1), 0
    for block in blocks:
        piece = resampler.resample_chunk(block)
        count += len(piece)
        yield piece
    tail = resampler.resample_chunk(np.zeros(0, np.float32), last=True)
    # A recording shorter than one of our samples is still not empty.
    yield tail if count or len(tail) else np.zeros(1, np.float32)


@contextmanager
def read_audio(source: Path) -> Iterator[Iterator[Audio]]:
    """The file as mono at 16 kHz, about a second at a time. It is checked to its end before the block is entered."""
    with open_input(source) as file:
        recording = _Recording(file, label(source))
        yield _mono(recording, *_survey(recording))


@contextmanager
def write_wav(target: Path) -> Iterator[Callable[[Audio], None]]:
    """A function that appends to a 16-bit mono WAV file, which appears if the block succeeds."""
    if target.suffix.lower() in (AUDIO_SUFFIXES | {".ccx"}) - {".wav", ".wave"}:
        raise CodecError(f"{target}: the output is WAV, so name it .wav")
    with open_output(target) as file, wave.open(file, "wb") as writer:
        writer.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        yield lambda audio: writer.writeframesraw(to_pcm(audio).tobytes())
