"""What a new run starts from."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from contextcodec.model.codec import WEIGHTS, Codec, find_weights, read_config
from contextcodec.model.config import Config
from contextcodec.model.training.presets import PRESETS, Preset, preset_for
from contextcodec.streaming.codec.bundle import SHIPPED
from contextcodec.streaming.errors import CodecError


@dataclass(frozen=True)
class Start:
    model: str
    """A preset's name, or where a model's weights are."""
    weights: str | None = None
    """Another model, to take weights from instead."""
    fresh: list[str] = field(default_factory=list)
    """Patterns for the names of weights that start at random."""

    def preset(self) -> Preset:
        return PRESETS.get(self.model) or preset_for(read_config(find_weights(self.model)))

    def codec(self, config: Config) -> Codec:
        """With each starting weight whose name and shape fit. The rest are random."""
        codec, source = Codec(config), self._source()
        own = dict(codec.named_parameters())
        for pattern in self.fresh:
            if not any(fnmatchcase(name, pattern) for name in own):
                raise CodecError(f"no weight has a name like {pattern!r}; they are like {next(reversed(own))!r}")
        if source is None:
            return codec
        trained = Codec.load(source)
        for name, weight in trained.named_parameters():
            if name in own and own[name].shape == weight.shape and not any(fnmatchcase(name, p) for p in self.fresh):
                own[name].data.copy_(weight)
                codec.training_data = trained.training_data
        return codec

    def _source(self) -> Path | None:
        if self.weights is None and self.model in PRESETS:
            return SHIPPED / self.model / WEIGHTS if (SHIPPED / self.model).exists() else None
        return find_weights(self.weights or self.model)
