"""A peak limiter that adds no delay.

The synthesiser's pulses have higher peaks than the speech that they stand for, so loud speech would pass full scale.
The gain dips for a millisecond or two around each such peak. A gain that is held from one pulse to the next flattens
the syllables, which costs about 0.1 PESQ more on speech at -16 dBFS.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from contextcodec.model.config import HOP
from contextcodec.model.networks.layers import Stateful, delayed
from contextcodec.model.networks.spectra import interpolation

CEILING = 0.9
"""It leaves room for what the look-ahead misses, and for the peaks between samples that resampling brings out."""
RAMP = 10
"""The gain is set at knots that are this many samples apart, and runs in a line between them."""


class Limiter(Stateful):
    """Audio that stays under CEILING passes unchanged."""

    def __init__(self) -> None:
        super().__init__(steps=1, channels=1)
        self.ramps = self.constant(interpolation(torch.arange(HOP) / RAMP, HOP // RAMP + 1).T)

    def forward(self, audio: Tensor, ahead: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Both are [rows, hops, HOP]. `ahead` is the hop after, which is complete but for a window that starts at 0.

        So its first samples are known well enough to turn the gain down before them.
        """
        peaks = F.max_pool1d(torch.cat([audio, ahead[..., :RAMP]], -1).abs(), 2 * RAMP, RAMP)
        cuts = 1 - CEILING / peaks.clamp(min=CEILING)
        first, state = delayed(cuts[..., -1:], state)
        return audio * (1 - torch.cat([first, cuts], -1) @ self.ramps), state
