"""The model's Fourier transforms as two matrix products each, for export.

ONNX's DFT operator is slow, and one dense matrix would cost about as much as the networks. With
size = outer * inner, sample `inner * a + b` and bin `p + outer * q`, one step of Cooley and Tukey sums
over `a` and then over `b`. Input is real, so only half the values of `p` are needed. Frames lie along
the last axis in between, which keeps each product large.
"""

import math

import torch
from torch import Tensor, nn

from contextcodec.model.layers import Module
from contextcodec.model.spectra import InverseTransform, Transform

INNER = 16


def _factors(size: int) -> tuple[Tensor, Tensor, Tensor]:
    """The two stages, and where each bin's real part and then each one's imaginary part lies after them."""
    outer, bins = size // INNER, size // 2 + 1
    p, a = torch.arange(outer // 2 + 1)[:, None], torch.arange(outer)
    angle = (p * a).double() * (-2 * math.pi / outer)
    first = torch.stack([angle.cos(), angle.sin()], 1).flatten(0, 1)

    k = p + outer * torch.arange(INNER)
    angle = (k[..., None] * torch.arange(INNER)).double() * (-2 * math.pi / size)
    cos, sin = angle.cos(), angle.sin()
    mirror = torch.where(k < bins, 1, -1)[..., None]  # a bin above the middle is the conjugate of one below
    second = torch.cat([torch.cat([cos, -sin], 2), mirror * torch.cat([sin, cos], 2)], 1)

    bin_at = torch.minimum(k, size - k).flatten()
    place = (bin_at == torch.arange(bins)[:, None]).int().argmax(1)
    real = place // INNER * 2 * INNER + place % INNER
    return first.float(), second.float(), torch.cat([real, real + INNER])


class FactoredTransform(Transform):
    def __init__(self, window: Tensor, size: int) -> None:
        super().__init__(window, size)
        first, second, order = _factors(size)
        self.first = self.constant(first[:, : len(window) // INNER])
        self.second, self.order = self.constant(second), self.constant(order)

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        columns = (frames * self.window).flatten(0, 1).T
        half = self.first @ columns.reshape(self.first.shape[1], -1)
        whole = self.second @ half.reshape(len(self.second), 2 * INNER, -1)
        real, imag = whole.flatten(0, 1).index_select(0, self.order).chunk(2)
        shape = -1, frames.shape[1], self.size // 2 + 1
        return real.T.reshape(shape), imag.T.reshape(shape)


class FactoredInverse(Module):
    """The forward transform's transpose, with each bin weighted by how often it occurs in a whole spectrum."""

    def __init__(self, size: int) -> None:
        super().__init__()
        first, second, order = _factors(size)
        bins, places = size // 2 + 1, len(second) * 2 * INNER
        occurrences = torch.cat([torch.ones(1), torch.full((bins - 2,), 2.0), torch.ones(1)]).repeat(2)
        weight = torch.zeros(places).index_put((order,), occurrences / size)
        self.size, self.first = size, self.constant(first.T)
        self.second = self.constant((second * weight.view(len(second), -1, 1)).mT)
        self.order = self.constant(torch.zeros(places, dtype=torch.long).index_put((order,), torch.arange(2 * bins)))

    def forward(self, real: Tensor, imag: Tensor) -> Tensor:
        whole = torch.cat([real, imag], -1).flatten(0, 1).T.index_select(0, self.order)
        half = self.second @ whole.reshape(len(self.second), 2 * INNER, -1)
        columns = self.first @ half.reshape(self.first.shape[1], -1)
        return columns.reshape(self.size, -1).T.reshape(-1, real.shape[1], self.size)


def factor_transforms(model: nn.Module) -> None:
    """Replace every transform within `model`."""
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, Transform):
                setattr(parent, name, FactoredTransform(child.window, child.size))
            elif isinstance(child, InverseTransform):
                setattr(parent, name, FactoredInverse(child.size))
