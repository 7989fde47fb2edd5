"""Replaces modules by the forms in which a bundle runs them."""

import torch
from torch import Tensor, nn

from contextcodec.model.export.factored import FactoredInverse, FactoredTransform
from contextcodec.model.export.integers import ByteLinear, BytePerceptron, ByteTaps
from contextcodec.model.networks.fake_quant import GridLinear, Perceptron
from contextcodec.model.networks.layers import Average, Taps
from contextcodec.model.networks.spectra import InverseTransform, Transform


class AverageInOrder(Average):
    """Rounds as a stream does. The layers in bytes would magnify the least difference, and a file would not match."""

    def forward(self, keep: Tensor, add: Tensor, last: Tensor) -> Tensor:
        values = [last]
        for share, news in zip(keep.split(1, 1), add.split(1, 1), strict=True):
            values.append(share * values[-1] + news)
        return torch.cat(values[1:], 1)


def lower(model: nn.Module) -> None:
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            setattr(parent, name, _lowered(child))


def _lowered(module: nn.Module) -> nn.Module:
    match module:
        case Transform():
            return FactoredTransform(module.window, module.size)
        case InverseTransform():
            return FactoredInverse(module.size)
        case Average():
            return AverageInOrder()
        case GridLinear():
            return ByteLinear(module)
        case Perceptron():
            return BytePerceptron(module)
        case Taps():
            return ByteTaps(module)
    return module
