"""Callers' names: shown as text, and never two alike in a room."""

import itertools
import unicodedata
from collections.abc import Iterable

from contextcodec.streaming.errors import printable

_JOINERS = "\u200c\u200d"  # Invisible, but Persian, Indic scripts and emoji are spelt with them.


def distinct_name(wanted: str, others: Iterable[str]) -> str:
    """A second Ann is "Ann (2)"."""
    name = "".join(letter if letter in _JOINERS else printable(letter) for letter in wanted).strip() or "Guest"
    taken = {_look(other) for other in others}
    choices = itertools.chain([name], (f"{name} ({number})" for number in itertools.count(2)))
    return next(choice for choice in choices if _look(choice) not in taken)


def _look(name: str) -> str:
    """Case, width, spaces and invisible marks do not tell two names apart."""
    letters = unicodedata.normalize("NFKC", name).casefold()
    return "".join(letter for letter in letters if unicodedata.category(letter) not in ("Zs", "Cf", "Mn"))
