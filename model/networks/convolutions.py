"""Causal convolutions over [rows, time, channels], for the networks that work on the waveform itself."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from contextcodec.model.networks.layers import Chain, ChainState, Stateful, unstack, with_history


def convolve(
    x: Tensor, history: Tensor, weight: Tensor, bias: Tensor | None, stride: int = 1, dilation: int = 1
) -> tuple[Tensor, Tensor]:
    """`weight` is [outputs, inputs, kernel], and `history` is the kernel's span less the stride."""
    seen, history = with_history(x, history.to(x.dtype))
    groups = x.shape[-1] // weight.shape[1]
    # As an image of one line, channels last: torch's one-dimensional form would copy it to channels first.
    out = F.conv2d(seen[:, None].permute(0, 3, 1, 2), weight[:, :, None], bias, (1, stride), 0, (1, dilation), groups)
    return out.permute(0, 2, 3, 1)[:, 0], history


class Conv(Stateful):
    def __init__(
        self, inputs: int, outputs: int, kernel: int, stride: int = 1, dilation: int = 1, groups: int = 1
    ) -> None:
        super().__init__((kernel - 1) * dilation + 1 - stride, inputs)
        self.stride, self.dilation = stride, dilation
        self.weight = nn.Parameter(torch.randn(outputs, inputs // groups, kernel) * (kernel * inputs / groups) ** -0.5)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        return convolve(x, state, self.weight, self.bias, self.stride, self.dilation)


class Upsample(Conv):
    """A transposed convolution whose kernel is twice its stride: each step and the one before make `factor` steps."""

    def __init__(self, inputs: int, outputs: int, factor: int) -> None:
        super().__init__(inputs, factor * outputs, 2)
        self.factor = factor

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        x, state = super().forward(x, state)
        return unstack(x, self.factor), state


class Snake(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        wave = (self.alpha * x).sin()
        return x + wave * wave * (1 / (self.alpha + 1e-9))


class Residual(Chain):
    """Its last layer starts small, so that a deep network starts close to a shallow one."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__(*layers)
        self.layers[-1].weight.data *= 0.3

    def forward(self, x: Tensor, state: ChainState) -> tuple[Tensor, ChainState]:
        with self.mixed_precision(x):
            change, state = super().forward(x, state)
        return x + change, state
