"""The models that `train --model` knows by name. docs/design/papers.md gives the reasons for their settings."""

from dataclasses import replace
from typing import NamedTuple

from contextcodec.model.config import Config, ModelConfig, PaperConfig, SacConfig
from contextcodec.model.training.recipe import Recipe


class Preset(NamedTuple):
    config: Config
    recipe: Recipe

    def recipe_on(self, device: str) -> Recipe:
        """On a CPU, a few small batches at the GPU's rate would undo more of a trained model than they teach it."""
        if device == "cuda" or self.config.waveform:
            return self.recipe
        return replace(self.recipe, batch=16, frames=48, learning_rate=1e-4)


_PAPER = Recipe(
    batch=8,
    frames=76,
    learning_rate=2e-4,
    steps=1_000_000,
    warm_up_steps=0,
    decay_from=1.0,
    adamw=True,
    adversary_from=0.0,
    adversary_rate=0.0,
    adversary_head_start=0,
    favour="*",
    degraded=False,
    spectrum=15.0,
    recogniser=0.0,
    phonemes=3.0,
    adversarial=1.0,
    matching=2.0,
)
_SAC = SacConfig(
    width=512,
    decoder_depths=(12,),
    codebook_bits=14,
    waveform=True,
    adapter_depth=4,
    residual=False,
    wait_frames=1,
)
_SAC_RECIPE = replace(_PAPER, commitment=0.25, codebooks=1.0, semantic=10.0, speaker=1.0)

PRESETS = {
    "default": Preset(ModelConfig(), Recipe()),
    "paper": Preset(PaperConfig(), _PAPER),
    "sac": Preset(SacConfig(), Recipe(degraded=False, muted=0.3)),
    "sac-25": Preset(replace(_SAC, tokens_per_second=25), _SAC_RECIPE),
    "sac-50": Preset(_SAC, _SAC_RECIPE),
}


def preset_for(config: Config) -> Preset:
    """For weights from a file: their own configuration, with the recipe of the preset that is most like it."""
    if isinstance(config, SacConfig):
        return Preset(config, PRESETS["sac-50" if config.waveform else "sac"].recipe)
    return Preset(config, PRESETS["paper" if isinstance(config, PaperConfig) else "default"].recipe)
