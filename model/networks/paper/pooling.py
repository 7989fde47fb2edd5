"""The causal form of the paper's gates on an average over time."""

import torch
from torch import Tensor, nn

from contextcodec.model.networks.layers import Average, Stateful


class GlobalGate(Stateful):
    """A gate for each channel, from a running average that reaches back about `steps` steps."""

    def __init__(self, width: int, steps: int) -> None:
        super().__init__(1, width)
        self.share, self.average = 1 / steps, Average()
        self.gate = nn.Sequential(nn.Linear(width, width // 8), nn.ReLU(), nn.Linear(width // 8, width), nn.Sigmoid())

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        pooled = self.average(torch.full_like(x[..., :1], 1 - self.share), self.share * x, state)
        return self.gate(pooled), pooled[:, -1:]
