"""Fourier transforms and frequency bands. A spectrum is a pair of real tensors, since ONNX has no complex numbers."""

import torch
from torch import Tensor

from contextcodec.model.config import SAMPLE_RATE
from contextcodec.model.networks.layers import Module


def interpolation(places: Tensor, knots: int) -> Tensor:
    """[places, knots] weights that interpolate linearly between knots at 0, 1, 2 and so on."""
    return (1 - (places[:, None] - torch.arange(knots)).abs()).clamp(min=0)


def triangles(bands: int, size: int) -> Tensor:
    """[bins, bands] weights that interpolate linearly on the mel scale; each row sums to one."""
    mel = torch.log1p(torch.linspace(0, SAMPLE_RATE / 2, size // 2 + 1) / 700)
    return interpolation(mel / mel[-1] * (bands - 1), bands)


def mel_bank(bands: int, size: int) -> Tensor:
    """[bins, bands] weights that average the bins of each band."""
    bank = triangles(bands, size)
    return bank / bank.sum(0)


def unit_window(length: int) -> Tensor:
    """A Hann window under which white noise of unit variance has a power of one in every bin."""
    window = torch.hann_window(length)
    return window / window.square().sum().sqrt()


class Transform(Module):
    """The `size // 2 + 1` bins of windowed frames, which are padded with zeros to `size`."""

    def __init__(self, window: Tensor, size: int) -> None:
        super().__init__()
        self.window, self.size = self.constant(window), size

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        parts = torch.view_as_real(torch.fft.rfft(frames * self.window, self.size))
        return parts[..., 0], parts[..., 1]

    def power(self, frames: Tensor) -> Tensor:
        real, imag = self.forward(frames)
        return real * real + imag * imag


class InverseTransform(Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, real: Tensor, imag: Tensor) -> Tensor:
        frames: Tensor = torch.fft.irfft(torch.view_as_complex(torch.stack([real, imag], -1)), self.size)
        return frames
