"""How every decoder fades out when frames stop coming."""

import torch
from torch import Tensor

from contextcodec.model.networks.layers import Stateful, recurrence, unstack


class Fade(Stateful):
    """Two lost frames play at full level. After them the level halves with each frame, in `steps` steps."""

    def __init__(self, steps: int) -> None:
        super().__init__(steps=1, channels=1)
        self.ramp = self.constant(0.5 ** (torch.arange(1 - steps, 1) / steps) - 1)

    def forward(self, lost: Tensor, presence: Tensor) -> tuple[Tensor, Tensor]:
        """From ones where frames are lost, [rows, frames, 1], to gains, [rows, frames * steps, 1]."""
        presence = recurrence(0.5 * lost, 1 - lost, presence)
        gain = (4 * presence * (1 + lost * self.ramp)).clamp(1e-6, 1.0)
        return unstack(gain, len(self.ramp)), presence[:, -1:]
