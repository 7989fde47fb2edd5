"""The 256 values that the input of a large layer may take, so that a bundle can run it in bytes.

The grids are fixed, and the networks are trained to live within them. So export needs no calibration,
and no stream's scale depends on another's.
"""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor, nn


@dataclass(frozen=True)
class Grid:
    """Byte `b` stands for `(b - zero) * step`."""

    step: float
    zero: int

    def hold(self, x: Tensor, rounded: bool) -> Tensor:
        """Within the grid's range. Gradients pass straight through the rounding."""
        x = x.clamp(-self.zero * self.step, (255 - self.zero) * self.step)
        return x + ((x / self.step).round() * self.step - x).detach() if rounded else x


SIGNED = Grid(1 / 32, 128)
NORMALISED = Grid(1 / 20, 128)
RECTIFIED = Grid(1 / 32, 0)
"""It has no negative values, so it is also the networks' activation function."""


class GridLinear(nn.Linear):
    """It rounds only in training. Otherwise it is the float32 reference that a bundle is measured against."""

    def __init__(self, inputs: int, outputs: int, grid: Grid) -> None:
        super().__init__(inputs, outputs)
        self.grid = grid

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(self.grid.hold(x, self.training), self.weight, self.bias)


class Perceptron(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.up, self.down = GridLinear(width, hidden, SIGNED), GridLinear(hidden, width, RECTIFIED)
        self.down.weight.data *= 0.3

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = self.down(self.up(x))
        return out
