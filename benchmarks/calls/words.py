"""Whisper's word errors on what came through a call. Each utterance needs its transcript beside it, as NAME.txt."""

import numpy as np

from benchmarks.calls.scoring import RATE, Script, cut
from contextcodec.model.evaluation.recognisers import score_whisper
from contextcodec.model.evaluation.scores import Pair

_WHISPER, _MARGIN = "openai/whisper-base", int(0.4 * RATE)


def word_errors(script: Script, heard: np.ndarray, delays: list[tuple[float, float]], late_s: float = 0) -> str:
    """`delays` are as from `track`. An utterance's ends are placed by the delay of the speech nearest to them."""
    said = np.array([RATE * (at - delay_ms / 1000) for at, delay_ms in delays])
    shifts = [round(RATE * (delay_ms / 1000 - late_s)) for _, delay_ms in delays]
    errors = words = 0.0
    for (start, end), path in zip(script.spans, script.paths, strict=True):
        first, last = (at + shifts[np.abs(said - at).argmin()] for at in (start, end))
        audio = cut(heard, first - _MARGIN, max(last, first) + _MARGIN)
        score = score_whisper(_WHISPER, "en", Pair(audio, audio, path.with_suffix(".txt").read_text()))["wer"]
        errors, words = errors + score.total, words + score.weight
    return f"{errors / words:.1f} % word errors in {words:.0f} words"
