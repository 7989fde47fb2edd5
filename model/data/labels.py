"""Pitch and phoneme labels for a clip of 16 kHz speech, one for every 160th sample."""

import functools
import re
from pathlib import Path

import numpy as np
import pocketsphinx
import pyworld
from numpy.typing import NDArray
from praatio import textgrid
from swift_f0 import SwiftF0

from contextcodec.model.config import HOP, PITCH_ORIGIN_HZ, SAMPLE_RATE
from contextcodec.model.data.shards import UNLABELLED
from contextcodec.streaming.arrays import to_pcm

SILENCE = "SIL"
LABELS_A_SECOND = SAMPLE_RATE // HOP


@functools.cache
def _detector() -> SwiftF0:
    return SwiftF0(threads=1, spin=False)


@functools.cache
def _aligner() -> pocketsphinx.Decoder:
    return pocketsphinx.Decoder(samprate=SAMPLE_RATE, lm=None, bestpath=False, loglevel="FATAL")


def label_pitch(audio: NDArray[np.float32]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Pitch in octaves above 160 Hz, continued through unvoiced stretches, and confidence from 0 to 1."""
    found = _detector().detect(audio, SAMPLE_RATE, 50, 560)
    times = np.arange(len(audio) // HOP) / LABELS_A_SECOND
    sure = found.confidence > 0.5
    if sure.sum() < 2:
        return np.zeros(len(times)), np.zeros(len(times))
    coarse = np.interp(times, found.timestamps[sure], np.log2(found.pitch_hz[sure]))
    confidence = np.interp(times, found.timestamps, found.confidence)
    # SwiftF0 rarely picks the wrong octave, and StoneMask is the more exact once it is near.
    refined = pyworld.stonemask(audio.astype(np.float64), np.where(confidence > 0.3, 2**coarse, 0), times, SAMPLE_RATE)
    refined = np.log2(np.maximum(refined, 1))
    return np.where(abs(refined - coarse) < 0.05, refined, coarse) - np.log2(PITCH_ORIGIN_HZ), confidence


def label_phones(audio: NDArray[np.float32], text: str | None, grid: Path | None) -> list[str]:
    """Phonemes from the TextGrid if there is one, or else by aligning an English transcript."""
    phones = [UNLABELLED] * (len(audio) // HOP)
    for name, start, end in _read_textgrid(grid) if grid else _align(audio, text or ""):
        phones[start:end] = [name] * len(phones[start:end])
    return phones


def _read_textgrid(path: Path) -> list[tuple[str, int, int]]:
    grid = textgrid.openTextgrid(str(path), includeEmptyIntervals=True)
    names = {"": SILENCE, "sil": SILENCE, "sp": SILENCE, "spn": UNLABELLED}
    return [
        (names.get(label, label.rstrip("012")), round(start * LABELS_A_SECOND), round(end * LABELS_A_SECOND))
        for tier in grid.tiers
        if tier.name.lower().endswith("phones")
        for start, end, label in tier.entries
    ]


def _align(audio: NDArray[np.float32], text: str) -> list[tuple[str, int, int]]:
    words = re.findall(r"\w+(?:'\w+)*", text.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))
    aligner = _aligner()
    if not words or not all(aligner.lookup_word(word) for word in words):
        return []
    pcm = to_pcm(audio).tobytes()
    try:
        # The first pass places the words, and the second the phonemes within them.
        for configure in (functools.partial(aligner.set_align_text, " ".join(words)), aligner.set_alignment):
            configure()
            aligner.start_utt()
            aligner.process_raw(pcm, full_utt=True)
            aligner.end_utt()
    except RuntimeError:  # the transcript does not fit the audio
        return []
    return [
        (UNLABELLED if phone.name.startswith("+") else phone.name, phone.start, phone.start + phone.duration)
        for word in aligner.get_alignment() or []
        for phone in word
    ]
