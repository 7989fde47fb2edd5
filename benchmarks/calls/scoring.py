"""What is said in a call, and how it arrived: utterance by utterance, each aligned by itself, against `roundtrip`."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pystoi
import soundfile
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import fftconvolve

from contextcodec import roundtrip
from contextcodec.streaming.files.audio import AUDIO_SUFFIXES, load_audio

RATE = 16000
_HOP, _WINDOW, _BANDS = 16, 256, 16
_FRAME = 640


@dataclass
class Script:
    audio: np.ndarray
    spans: list[tuple[int, int]]
    """Each utterance's first and last sample."""
    paths: list[Path] = field(default_factory=list)
    """Where each came from."""

    @cached_property
    def reference(self) -> np.ndarray:
        return roundtrip(self.audio)

    def write(self, path: Path) -> Path:
        soundfile.write(path, self.audio, RATE, subtype="FLOAT")
        return path


def make_script(
    folder: Path,
    seconds: float,
    *,
    seed: int = 0,
    before_s: float = 2,
    after_s: float = 2,
    noise_dbfs: float = -60,
    pauses: bool = True,
) -> Script:
    """At least `seconds` of the folder's utterances, a second apart, over the hiss of a room.

    Without `pauses`, every quiet moment is cut out. Then `track` has no blind spot, and a buffer no easy way to shed.
    """
    chance = np.random.default_rng(seed)
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in AUDIO_SUFFIXES)
    if not paths:
        raise SystemExit(f"{folder} holds no speech")
    order, spans = chance.permutation(len(paths)), list[tuple[int, int]]()
    pieces: list[np.ndarray] = [np.zeros(int(before_s * RATE))]
    while (start := sum(map(len, pieces))) < (before_s + seconds) * RATE:
        speech = load_audio(paths[order[len(spans) % len(paths)]])
        if not pauses:
            frames = speech[: len(speech) // _FRAME * _FRAME].reshape(-1, _FRAME)
            speech = frames[frames.std(axis=1) > speech.std() / 4].ravel()
        pieces += [speech, np.zeros(RATE * pauses)]
        spans.append((start, start + len(speech)))
    audio = np.concatenate([*pieces, np.zeros(int(after_s * RATE))])
    audio += 10 ** (noise_dbfs / 20) * chance.standard_normal(len(audio))
    return Script(audio.astype(np.float32), spans, [paths[order[at % len(paths)]] for at in range(len(spans))])


def _bands(audio: np.ndarray) -> np.ndarray:
    """Loudness [milliseconds, bands] up to 4 kHz. Two decodings share this, but not their waveforms."""
    spectra = np.abs(np.fft.rfft(sliding_window_view(audio, _WINDOW)[::_HOP] * np.hanning(_WINDOW))[:, 1:65])
    return np.sqrt(spectra.reshape(len(spectra), _BANDS, -1).mean(axis=2))


def cut(audio: np.ndarray, start: int, end: int) -> np.ndarray:
    """A slice, with silence where it lies outside the audio."""
    piece = np.zeros(end - start, np.float32)
    inside = audio[max(start, 0) : max(end, 0)]
    piece[max(-start, 0) : max(-start, 0) + len(inside)] = inside
    return piece


def locate(piece: np.ndarray, heard: np.ndarray, earliest: int, latest: int) -> tuple[int, float]:
    """The sample of `heard` at which `piece` starts, to a millisecond, and their correlation there."""
    wanted, near = _bands(piece), _bands(cut(heard, earliest, latest + len(piece)))
    wanted -= wanted.mean(axis=0)

    def sums(values: np.ndarray) -> np.ndarray:
        return fftconvolve(values, np.ones((len(wanted), 1)), "valid", axes=0)

    energy = (sums(near**2) - sums(near) ** 2 / len(wanted)).sum(axis=1)
    match = fftconvolve(near, wanted[::-1], "valid", axes=0).sum(axis=1)
    match /= np.sqrt(np.maximum(energy, 1e-6) * (wanted**2).sum())
    return earliest + _HOP * int(match.argmax()), float(match.max())


class Score(NamedTuple):
    start_s: float
    delay_ms: float
    stoi_change: float
    """The call's STOI less that of `roundtrip`."""


def score(
    script: Script, heard: np.ndarray, late_s: float = 0, most_delay_s: float = 4, slowness: float = 1
) -> list[Score]:
    """`heard` is at 16 kHz. It began `late_s` after the script, which took `slowness` times its length to say."""
    scores = []
    for start, end in script.spans:
        undelayed = round(start * slowness - late_s * RATE)
        said, reference = script.audio[start:end], script.reference[start:end]
        found, _ = locate(reference, heard, undelayed, undelayed + int(most_delay_s * RATE))
        change = pystoi.stoi(said, cut(heard, found, found + len(said)), RATE) - pystoi.stoi(said, reference, RATE)
        scores.append(Score(start / RATE, 1000 * (found - undelayed) / RATE, change))
    return scores


def track(script: Script, heard: np.ndarray, late_s: float = 0, most_delay_s: float = 5) -> list[tuple[float, float]]:
    """When each half second of speech was heard, on the script's clock, and its delay in ms, unless it was dropped."""
    points, size = [], RATE // 2
    for start, end in script.spans:
        for at in range(start, end - size, size // 2):
            undelayed, piece = at - round(late_s * RATE), script.reference[at : at + size]
            found, match = locate(piece, heard, undelayed, undelayed + int(most_delay_s * RATE))
            if match > 0.95 and piece.std() > 0.01:
                points.append((found / RATE + late_s, 1000 * (found - undelayed) / RATE))
    return points


def summarise(scores: list[Score]) -> str:
    _, delays, changes = np.array(scores).T
    fifth = max(len(scores) // 5, 1)
    return (
        f"{len(scores)} utterances; STOI against roundtrip {changes.mean():+.4f} (worst {changes.min():+.3f}); "
        f"delay median {np.median(delays):.0f} ms, range {delays.min():.0f} to {delays.max():.0f}, "
        f"last fifth less first {np.median(delays[-fifth:]) - np.median(delays[:fifth]):+.0f}"
    )
