"""Every setting of a training run."""

import math
from dataclasses import asdict, dataclass, replace

from contextcodec.model.config import PHASES
from contextcodec.streaming.errors import CodecError

MOST_FRAMES = 748  # the recogniser hears at most 30 s


@dataclass(frozen=True)
class Recipe:
    """The defaults are for a GPU, and are those with which the shipped model finished its training."""

    batch: int = 80
    frames: int = 104
    learning_rate: float = 9e-4
    decay_from: float = 0.0
    """The share of the run after which the learning rate falls in a line, to nearly nothing."""
    adversary_from: float = 0.8
    """The share of the run after which the discriminators join."""
    favour: str = "libri-*"
    """Speakers whose shards match this pattern are drawn twice as often. These are the cleanest."""

    # The weight of each loss.
    spectrum: float = 1.0
    modulation: float = 0.8
    recogniser: float = 0.9
    phonemes: float = 0.01
    commitment: float = 1.5
    codebooks: float = 0.4
    pitch: float = 0.9
    voicing: float = 0.05
    tracker: float = 0.05
    adversarial: float = 0.15
    matching: float = 0.15

    def changed(self, settings: list[str]) -> "Recipe":
        """With each `name=value` applied."""
        recipe, known = self, asdict(self)
        for name, _, text in (setting.partition("=") for setting in settings):
            if name not in known:
                raise CodecError(f"the recipe has no setting {name!r}; it has {', '.join(known)}")
            try:
                value = type(known[name])(text)
            except ValueError:
                raise CodecError(f"{name} must be a number like {known[name]}, not {text!r}") from None
            if not isinstance(value, str) and not 0 <= value < math.inf:
                raise CodecError(f"{name} must be finite and not negative")
            recipe = replace(recipe, **{name: value})
        if recipe.batch < 2 or recipe.frames % PHASES or not 2 * PHASES <= recipe.frames <= MOST_FRAMES:
            raise CodecError(f"batch must be 2 or more, and frames a multiple of {PHASES} from 8 to {MOST_FRAMES}")
        if recipe.decay_from >= 1:
            raise CodecError("decay_from must be under 1")
        return recipe


# Few and small batches: at the GPU's learning rate, they would undo more of a trained model than they teach it.
CPU_RECIPE = Recipe(batch=16, frames=48, learning_rate=1e-4)
