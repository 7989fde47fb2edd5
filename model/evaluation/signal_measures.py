"""The measures that compare two waveforms, and the alignment that they need."""

import warnings

import numpy as np
import pesq
import pystoi
from scipy import signal

from contextcodec.model.evaluation.conditions import LINE_RATE
from contextcodec.model.evaluation.scores import Pair, Score, Scores, UnscorableError
from contextcodec.streaming.arrays import Audio
from contextcodec.streaming.codec.bundle import SAMPLE_RATE
from contextcodec.streaming.files.ffmpeg import resample

_MAX_DELAY = SAMPLE_RATE // 10
_ENVELOPE_WINDOW = np.hanning(161)


def align(reference: Audio, decoded: Audio) -> Audio:
    """Remove up to 100 ms of delay, and match the lengths. Envelopes are compared: a vocoder does not keep phase."""
    envelopes = [np.sqrt(np.convolve(audio**2, _ENVELOPE_WINDOW, "same")) for audio in (decoded, reference)]
    match = signal.correlate(*(envelope - envelope.mean() for envelope in envelopes), method="fft")
    delay = int(match[len(reference) - 1 :][:_MAX_DELAY].argmax())
    return np.pad(decoded[delay:], (0, len(reference)))[: len(reference)]


def score_pesq(pair: Pair) -> Scores:
    if not pair.decoded.any():
        raise UnscorableError("came out of the codec as silence")
    try:
        if pair.narrowband:
            lines = (resample(audio, SAMPLE_RATE, LINE_RATE) for audio in (pair.reference, pair.decoded))
            return {"pesq_nb": Score(pesq.pesq(LINE_RATE, *lines, "nb"))}
        return {"pesq": Score(pesq.pesq(SAMPLE_RATE, pair.reference, pair.decoded, "wb"))}
    except pesq.NoUtterancesError as error:
        raise UnscorableError("has too little speech for PESQ") from error


def score_stoi(pair: Pair) -> Scores:
    with warnings.catch_warnings():
        # Left alone, it warns and returns 0.00001, which would pass for a score.
        warnings.filterwarnings("error", "Not enough STFT frames")
        try:
            return {"stoi": Score(float(pystoi.stoi(pair.reference, pair.decoded, SAMPLE_RATE)))}
        except RuntimeWarning as error:
            raise UnscorableError("has too little speech for STOI") from error


def peak_dbfs(audio: Audio) -> Score:
    return Score(float(20 * np.log10(max(np.abs(audio).max(), 1e-5))))
