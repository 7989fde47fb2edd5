"""What passes between the parts of any model."""

from typing import NamedTuple

from torch import Tensor

from contextcodec.model.networks.analysis import Tracked
from contextcodec.model.networks.synthesiser import Controls


class Quantised(NamedTuple):
    vector: Tensor
    """What the quantiser was given, [rows, frames, dimensions]."""
    indices: Tensor
    codes: Tensor
    """What the indices stand for. Gradients pass straight through to `vector`."""


class Encoded(NamedTuple):
    side: Tensor
    """The symbols that come before the latent's, such as the pitch's: [rows, frames, any number]."""
    latent: Quantised
    tracked: Tracked | None


class Decoded(NamedTuple):
    sound: Controls | Tensor
    """For the synthesiser, or else the waveform itself, [rows, samples]."""
    features: Tensor
    """What the auxiliary losses act on, [rows, steps, channels]: ContextCodec's context, or SAC's fused streams."""
    fade: Tensor
    """The gain that a gap imposed, [rows, sub-frames or samples, 1]."""


def context_of(latent: Tensor) -> Tensor:
    """ContextCodec's latent is the acoustic head's output, then the context head's."""
    return latent[..., latent.shape[-1] // 2 :]
