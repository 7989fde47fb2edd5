"""The model's Fourier transforms as two matrix products each.

ONNX's DFT operator is slow, and one dense matrix would cost more than the networks. With
size = outer * INNER, sample `INNER * a + b` and bin `p + outer * q`, one step of Cooley and Tukey sums
over `a` and then over `b`. The first product holds the window and the twiddle factors. Input is real, so only
half the values of `p` are needed. Frames lie along the last axis in between, which keeps each product large.
"""

import math

import torch
from torch import Tensor

from contextcodec.model.networks.layers import Module
from contextcodec.model.networks.spectra import Transform

INNER = 16


def _factors(size: int) -> tuple[Tensor, Tensor, Tensor]:
    """The stages, [b, (part, p), a] and [(part, q), (b, part)], and each bin's place (q, p) after them."""
    outer = size // INNER
    b, p, a = torch.arange(INNER), torch.arange(outer // 2 + 1), torch.arange(outer)
    angle = (p[:, None] * (INNER * a + b[:, None, None])).double() * (-2 * math.pi / size)
    first = torch.cat([angle.cos(), angle.sin()], 1)

    # A bin whose `p` is in the upper half is the conjugate of one above the middle of the spectrum.
    k = torch.arange(size // 2 + 1)
    k = torch.where((k % outer > outer // 2), size - k, k)
    q = torch.arange(INNER)
    angle = (q[:, None] * b).double() * (-2 * math.pi / INNER)
    cos, sin, mirror = angle.cos(), angle.sin(), torch.where(2 * q < INNER, 1, -1)[:, None]
    second = torch.cat([torch.stack([cos, -sin], 2).flatten(1), mirror * torch.stack([sin, cos], 2).flatten(1)])
    return first.float(), second.float(), k // outer * len(p) + k % outer


class FactoredTransform(Transform):
    def __init__(self, window: Tensor, size: int) -> None:
        super().__init__(window, size)
        first, second, places = _factors(size)
        samples = torch.arange(len(window)).view(-1, INNER).T
        self.samples, self.places = self.constant(samples), self.constant(places)
        self.first = self.constant(first[..., : samples.shape[1]] * window[samples][:, None])
        self.real, self.imag = map(self.constant, second.chunk(2))

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        real, imag = self._scrambled(frames)
        return self._ordered(real, frames.shape[1]), self._ordered(imag, frames.shape[1])

    def power(self, frames: Tensor) -> Tensor:
        real, imag = self._scrambled(frames)
        return self._ordered(real * real + imag * imag, frames.shape[1])

    def _scrambled(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        half = (self.first @ frames.flatten(0, 1).T[self.samples]).reshape(2 * INNER, -1)
        return self.real @ half, self.imag @ half

    def _ordered(self, values: Tensor, steps: int) -> Tensor:
        by_place = values.reshape(INNER * self.first.shape[1] // 2, -1)
        return by_place[self.places].T.reshape(-1, steps, len(self.places))


class FactoredInverse(Module):
    """The forward transform's transpose. A value of `p` whose mirror image was left out counts twice."""

    def __init__(self, size: int) -> None:
        super().__init__()
        first, second, _ = _factors(size)
        outer = size // INNER
        p = torch.arange(outer // 2 + 1)
        k = (p + outer * torch.arange(INNER)[:, None]).flatten()
        source, weight = torch.minimum(k, size - k), torch.where(2 * p % outer == 0, 1, 2) / size
        self.size, self.source = size, self.constant(torch.cat([source, source + size // 2 + 1]))
        self.first, self.second = self.constant(first.mT * weight.repeat(2)), self.constant(second.T)
        self.samples = self.constant(torch.arange(size).view(INNER, -1).T.flatten())

    def forward(self, real: Tensor, imag: Tensor) -> Tensor:
        whole = torch.cat([real.flatten(0, 1).T, imag.flatten(0, 1).T])[self.source]
        half = self.second @ whole.reshape(self.second.shape[1], -1)
        columns = self.first @ half.reshape(INNER, self.first.shape[2], -1)
        return columns.reshape(self.size, -1)[self.samples].T.reshape(-1, real.shape[1], self.size)
