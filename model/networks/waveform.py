"""The stages of the convolutional encoders and decoders that both papers take from DAC and EnCodec."""

from collections.abc import Callable, Sequence

from torch import nn

from contextcodec.model.networks.convolutions import Conv, Residual, Snake, Upsample
from contextcodec.model.networks.layers import Chain

DILATIONS = (1, 3, 9)
INPUT_GAIN = 10  # Speech has an RMS of about 0.05, at which Snake is still a straight line.
Units = Callable[[int], list[nn.Module]]


def snake_units(width: int) -> list[nn.Module]:
    """DAC's, and the activation that follows them."""
    units = [
        Residual(Snake(width), Conv(width, width, 7, dilation=dilation), Snake(width), nn.Linear(width, width))
        for dilation in DILATIONS
    ]
    return [*units, Snake(width)]


def elu_units(width: int) -> list[nn.Module]:
    """EnCodec's, and the activation that follows them."""
    return [Residual(nn.ELU(), Conv(width, width // 2, 3), nn.ELU(), nn.Linear(width // 2, width)), nn.ELU()]


def downsampler(channels: int, strides: Sequence[int], units: Units) -> tuple[Chain, int]:
    """From [rows, samples, 1], doubling the channels at each stride. And the channels that it ends with."""
    first = Conv(1, channels, 7)
    first.weight.data *= INPUT_GAIN
    layers: list[nn.Module] = [first]
    for stride in strides:
        layers += [*units(channels), Conv(channels, 2 * channels, 2 * stride, stride)]
        channels *= 2
    return Chain(*layers), channels


def upsampler(channels: int, stride: int, units: Units) -> Chain:
    """One stage, which halves the channels."""
    return Chain(Upsample(channels, channels // 2, stride), *units(channels // 2))


def to_samples(channels: int) -> Chain:
    last = Conv(channels, 1, 7)
    last.weight.data /= INPUT_GAIN**2
    return Chain(last, nn.Tanh())
