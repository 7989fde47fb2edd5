"""Compares what a recogniser heard with a transcript, in any script."""

import functools
import unicodedata

import jiwer
import opencc

from contextcodec.model.evaluation.scores import Score, UnscorableError

UNSPACED = frozenset({"bo", "ja", "km", "lo", "my", "th", "yue", "zh"})
"""Whisper's languages that are written without spaces between words."""
_converter = functools.cache(opencc.OpenCC)


def plain_units(text: str, language: str) -> list[str]:
    """Words, or characters where there are no spaces, without case or punctuation.

    Whisper's own normaliser for these languages turns combining marks into spaces, which cuts Hindi and Thai apart.
    """
    if language in ("zh", "yue"):
        text = _converter("t2s").convert(text)  # Whisper writes in either script, as it pleases.
    letters = unicodedata.normalize("NFKC", text).casefold()
    words = "".join(letter if unicodedata.category(letter)[0] in "LMN" else " " for letter in letters).split()
    return list("".join(words)) if language in UNSPACED else words


def error_rate(said: list[str], heard: list[str]) -> Score:
    """Substitutions, deletions and insertions, in percent of the units said."""
    if not said:
        raise UnscorableError("has a transcript with no words in it")
    edits = jiwer.process_words(" ".join(said), " ".join(heard))
    return Score(100 * (edits.substitutions + edits.deletions + edits.insertions), len(said))
