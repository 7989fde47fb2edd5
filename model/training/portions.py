"""A corpus that is too large for the device, as portions that take turns on it."""

import math
import random
from pathlib import Path

import numpy as np

from contextcodec.model.config import HOP, SAMPLE_RATE
from contextcodec.model.training.corpus import Corpus
from contextcodec.model.training.recipe import Recipe


class Portions:
    """Each round deals the speakers anew. The step alone decides the portion, so a resumed run gets the same one."""

    def __init__(self, shards: list[Path], recipe: Recipe) -> None:
        self._shards, self._recipe, hops, names = shards, recipe, 0, set[str]()
        for path in shards:
            with np.load(path) as labels:
                phones = labels["phones"]
            hops += len(phones)
            names.update(np.unique(phones).tolist())
        self._phonemes = names
        self._count = min(math.ceil(hops * HOP / SAMPLE_RATE / 3600 / recipe.portion_hours), len(shards))

    def number(self, steps: int) -> int:
        return steps // self._recipe.portion_steps if self._count > 1 else 0

    def load(self, number: int) -> Corpus:
        deal, turn = divmod(number, self._count)
        dealt = random.Random(deal).sample(self._shards, len(self._shards))
        return Corpus(sorted(dealt[turn :: self._count]), self._recipe.favour, self._phonemes)
