"""Every setting of a training run."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeVar

from contextcodec.model.config import PHASES, Config
from contextcodec.streaming.errors import CodecError

MOST_FRAMES = 748  # the recogniser hears at most 30 s
SomeConfig = TypeVar("SomeConfig", bound=Config)


@dataclass(frozen=True)
class Recipe:
    """The defaults are for the default model on a GPU."""

    batch: int = 80
    frames: int = 104
    learning_rate: float = 9e-4
    steps: int = 0
    """The length of the run. With 0 it is set by the clock."""
    warm_up_steps: int = 200
    decay_from: float = 0.0
    """The share of the run after which the learning rate falls in a line, to nearly nothing."""
    adamw: bool = False
    """In place of SOAP, with the papers' settings."""
    adversary_from: float = 0.8
    """The share of the run after which the discriminators join."""
    adversary_rate: float = 4e-4
    """Their peak learning rate, which falls to no less than a quarter. With 0 they have the codec's."""
    adversary_head_start: int = 300
    """The steps over which the codec comes to heed them."""
    favour: str = "libri-*"
    """Speakers whose shards match this pattern are drawn twice as often. These are the cleanest."""
    portion_hours: float = 50.0
    portion_steps: int = 10_000
    """A corpus of more hours than that is split into portions, each of which has the device for this many steps."""
    degraded: bool = True
    """Half of each batch may get a room, noise, a telephone line or clipping."""
    muted: float = 0.0
    """SAC: the share of clips that are decoded without their acoustic stream."""
    recognised: float = 1.0
    """The share of clips that the recogniser hears, the muted ones first. It costs more than the codec."""
    seed: int = 0

    # The weight of each loss. A model ignores those that it has no use for.
    spectrum: float = 1.0
    modulation: float = 0.8
    recogniser: float = 0.9
    phonemes: float = 0.2
    distillation: float = 0.0
    commitment: float = 1.5
    codebooks: float = 0.4
    pitch: float = 0.9
    voicing: float = 0.05
    tracker: float = 0.05
    adversarial: float = 0.15
    matching: float = 0.15
    semantic: float = 0.1
    speaker: float = 0.05
    unsaid: float = 0.1

    def __post_init__(self) -> None:
        if self.batch < 2 or self.frames % PHASES or not 2 * PHASES <= self.frames <= MOST_FRAMES:
            raise CodecError(f"batch must be 2 or more, and frames a multiple of {PHASES} from 8 to {MOST_FRAMES}")
        if not (self.portion_hours and self.portion_steps):
            raise CodecError("portion_hours and portion_steps must be over 0")
        if max(self.decay_from, self.muted, self.recognised) > 1:
            raise CodecError("decay_from, muted and recognised are shares, from 0 to 1")

    @classmethod
    def stored(cls, fields: dict[str, Any]) -> "Recipe":
        """A checkpoint's. Where it lacks the discriminators' settings, `adamw` stands for the papers'."""
        implied: dict[str, Any] = {"adversary_rate": 0.0, "adversary_head_start": 0} if fields["adamw"] else {}
        return cls(**implied | fields)

    def rate(self, step: int, progress: float) -> float:
        """The share of the learning rate to use. `progress` is the share of the run that is done."""
        falling = max(1 - progress, 0) / (1 - self.decay_from) + 0.01 if self.decay_from < 1 else 1
        return min(step / max(self.warm_up_steps, 1), 1, falling)


def apply(settings: list[str], config: SomeConfig, recipe: Recipe) -> tuple[SomeConfig, Recipe]:
    """With each `name=value` given to the one that has that name."""
    known = asdict(recipe) | asdict(config)
    changes = {}
    for name, _, text in (setting.partition("=") for setting in settings):
        if name not in known:
            raise CodecError(f"this model has no setting {name!r}; it has {', '.join(known)}")
        changes[name] = _parse(name, text, known[name], least=0 if hasattr(recipe, name) else 1)
    ours, theirs = ({name: changes[name] for name in changes if hasattr(owner, name)} for owner in (config, recipe))
    return replace(config, **ours), replace(recipe, **theirs)


def _parse(name: str, text: str, example: Any, least: int, separators: str = ",/+") -> Any:
    """Each level of a table has its own separator: `8+8/8+6,9+9/9+4` is two rates of two phases of two symbols."""
    if isinstance(example, str):
        return text
    if isinstance(example, tuple):
        return tuple(_parse(name, part, example[0], least, separators[1:]) for part in text.split(separators[0]))
    if isinstance(example, bool):
        if text.lower() not in ("true", "false"):
            raise CodecError(f"{name} must be true or false, not {text!r}")
        return text.lower() == "true"
    try:
        value = type(example)(text)
    except ValueError:
        raise CodecError(f"{name} must be a number like {example}, not {text!r}") from None
    if not least <= value < math.inf:
        raise CodecError(f"{name} must be finite, and {least} or more")
    return value
