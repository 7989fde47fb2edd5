"""A corpus that is too large for the device, as portions that take turns on it."""

import math
import random
from pathlib import Path

from contextcodec.model.config import HOP, SAMPLE_RATE
from contextcodec.model.data.shards import count_hops, read_phonemes
from contextcodec.model.training.corpus import Corpus
from contextcodec.model.training.recipe import Recipe


class Portions:
    """Each round deals the speakers anew. The step alone decides the portion, so a resumed run gets the same one."""

    def __init__(self, shards: list[Path], recipe: Recipe) -> None:
        self._shards, self._recipe, hops = shards, recipe, sum(map(count_hops, shards))
        self._count = min(math.ceil(hops * HOP / SAMPLE_RATE / 3600 / recipe.portion_hours), len(shards))
        # A corpus that is loaded whole finds its own.
        self._phonemes = {name for path in shards for name in read_phonemes(path)} if self._count > 1 else set()

    def number(self, steps: int) -> int:
        return steps // self._recipe.portion_steps if self._count > 1 else 0

    def load(self, number: int) -> Corpus:
        deal, turn = divmod(number, self._count)
        dealt = random.Random(deal).sample(self._shards, len(self._shards))
        return Corpus(sorted(dealt[turn :: self._count]), self._recipe.favour, self._phonemes)
