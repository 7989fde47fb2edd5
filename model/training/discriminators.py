"""The discriminators. Each makes an `image` of audio, and from that each layer's features and then its scores."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from contextcodec.model.networks.layers import Module
from contextcodec.model.networks.spectra import Transform, unit_window

INPUT_GAIN = 2  # DAC scales each clip to a peak of 0.8, which is about this on speech at -26 dBFS.
PERIODS = (2, 3, 5, 7, 11)
STFT_SIZES = (512, 1024, 2048)
DAC_BANDS = (0, 0.1, 0.25, 0.5, 0.75, 1)


class Layer(NamedTuple):
    """The pairs are over time, then over frequency or the period."""

    channels: int
    kernel: tuple[int, int] = (3, 3)
    stride: tuple[int, int] = (1, 1)
    dilation: int = 1


class Convolutions(nn.ModuleList):
    def __init__(self, inputs: int, layers: Sequence[Layer], slope: float, normalised: bool = True) -> None:
        super().__init__()
        self.slope = slope
        for channels, (tall, wide), stride, dilation in layers:
            padding = (tall - 1) // 2 * dilation, (wide - 1) // 2
            conv = nn.Conv2d(inputs, channels, (tall, wide), stride, padding, (dilation, 1))
            self.append(weight_norm(conv) if normalised else conv)
            inputs = channels

    def forward(self, x: Tensor, learn: bool) -> list[Tensor]:
        """Each layer's output, before its activation. Gradients reach the weights only when it should `learn`."""
        outputs: list[Tensor] = []
        layer: Any
        for layer in self:
            weight, bias = (w if learn else w.detach() for w in (layer.weight, layer.bias))
            x = F.leaky_relu(outputs[-1], self.slope) if outputs else x
            outputs.append(F.conv2d(x, weight, bias, layer.stride, layer.padding, layer.dilation))
        return outputs


class Magnitudes(Module):
    """For the synthesiser, which does not keep the waveform's phase."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.transform = Transform(unit_window(size), size)
        # Convolutions cannot tell where in the spectrum they are, so two of their inputs say.
        place = torch.linspace(0, 1, size // 2).sqrt() * torch.pi
        self.place = self.constant(torch.stack([place.cos(), place.sin()], -1))
        first = Layer(48, (4, 8), (2, 4))
        hidden = [first, Layer(96, stride=(2, 2)), Layer(128, stride=(1, 2)), Layer(128, stride=(2, 1))]
        self.layers = Convolutions(4, [*hidden, Layer(1)], 0.2, normalised=False)
        for number in range(len(hidden)):
            nn.init.kaiming_normal_(self.layers.get_parameter(f"{number}.weight"), 0.2)

    def image(self, audio: Tensor) -> Tensor:
        size = self.transform.size
        log = (self.transform.power(audio.unfold(-1, size, size // 4))[..., :-1, None] + 1e-8).log()
        planes = [log / 4 + 2.7, (0.2 * log).exp() * 4 - 0.7, self.place.expand(*log.shape[:2], -1, -1)]
        return torch.cat(planes, -1).permute(0, 3, 1, 2)

    def forward(self, x: Tensor, learn: bool) -> list[Tensor]:
        return self.layers.forward(x, learn)


class Periods(Module):
    """HiFi-GAN's: the waveform folded into lines of `period` samples."""

    def __init__(self, period: int, channels: int) -> None:
        super().__init__()
        self.period = period
        strided = [Layer(channels * factor, (5, 1), (3, 1)) for factor in (1, 4, 16, 32)]
        self.layers = Convolutions(1, [*strided, Layer(32 * channels, (5, 1)), Layer(1, (3, 1))], 0.1)

    def image(self, audio: Tensor) -> Tensor:
        return F.pad(audio * INPUT_GAIN, (0, -audio.shape[1] % self.period)).view(len(audio), 1, -1, self.period)

    def forward(self, x: Tensor, learn: bool) -> list[Tensor]:
        return self.layers.forward(x, learn)


class ComplexSpectra(Module):
    """Real and imaginary parts. Each band, between shares of the spectrum, has hidden layers of its own."""

    def __init__(self, window: Tensor, edges: Sequence[float], hidden: Sequence[Layer], slope: float) -> None:
        super().__init__()
        self.transform, self.slope = Transform(window, len(window)), slope
        self.sizes = [high - low for low, high in pairwise(int(edge * (len(window) // 2 + 1)) for edge in edges)]
        self.bands: Any = nn.ModuleList(Convolutions(2, hidden, slope) for _ in self.sizes)
        self.score = Convolutions(hidden[-1].channels, [Layer(1)], slope)

    def image(self, audio: Tensor) -> Tensor:
        size = self.transform.size
        return torch.stack(self.transform(audio.unfold(-1, size, size // 4) * INPUT_GAIN), -1).permute(0, 3, 1, 2)

    def forward(self, x: Tensor, learn: bool) -> list[Tensor]:
        bands = [layers(band, learn) for layers, band in zip(self.bands, x.split(self.sizes, -1), strict=True)]
        joined = F.leaky_relu(torch.cat([features[-1] for features in bands], -1), self.slope)
        return [features for band in bands for features in band] + self.score.forward(joined, learn)


def of_magnitudes() -> list[nn.Module]:
    return [Magnitudes(size) for size in (128, 384, 1024)]


def of_dac(channels: int) -> list[nn.Module]:
    """Multi-period, and multi-band STFT. DAC's have 32 channels."""
    hidden = [Layer(channels, (3, 9)), *[Layer(channels, (3, 9), (1, 2))] * 3, Layer(channels)]
    spectra = [ComplexSpectra(torch.hann_window(size), DAC_BANDS, hidden, 0.1) for size in STFT_SIZES]
    return [*(Periods(period, channels) for period in PERIODS), *spectra]


def of_sac(channels: int) -> list[nn.Module]:
    """Multi-period, and EnCodec's multi-scale STFT, which is dilated in time. EnCodec's have 32 channels."""
    hidden = [Layer(channels, (3, 9)), *(Layer(channels, (3, 9), (1, 2), 2**i) for i in range(3)), Layer(channels)]
    spectra = [ComplexSpectra(unit_window(size), (0, 1), hidden, 0.2) for size in STFT_SIZES]
    return [*(Periods(period, channels) for period in PERIODS), *spectra]
