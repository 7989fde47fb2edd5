"""The large layers in bytes, on ONNX Runtime's own operators. They compute nothing in torch."""

from typing import Any

import torch
from torch import Tensor
from torch.onnx.ops import symbolic

from contextcodec.model.networks.fake_quant import NORMALISED, SIGNED, Grid, GridLinear, Perceptron
from contextcodec.model.networks.layers import Module, Taps, with_history

# Without VNNI, x86 adds each pair of products in 16 bits, which weights of seven bits cannot overflow.
LARGEST_WEIGHT, LARGEST_TAP = 63, 127


def _bytes(weight: Tensor, largest: int) -> tuple[Tensor, Tensor]:
    """[inputs, outputs] as integers, and the step of each output."""
    step = weight.detach().abs().amax(0).clamp(min=1e-8) / largest
    return (weight.detach() / step).round().to(torch.int8), step


class ByteGrid(Module):
    def __init__(self, grid: Grid) -> None:
        super().__init__()
        self.step = self.constant(torch.tensor(grid.step))
        self.zero = self.constant(torch.tensor(grid.zero, dtype=torch.uint8))

    def forward(self, x: Tensor) -> Tensor:
        if x.dtype == torch.uint8:
            return x
        return symbolic("QuantizeLinear", [x, self.step, self.zero], dtype=torch.uint8, shape=x.shape)


class ByteLinear(Module):
    def __init__(self, layer: GridLinear) -> None:
        super().__init__()
        self.grid, self.bias, self.out_features = ByteGrid(layer.grid), layer.bias, layer.out_features
        self.weight, self.step = map(self.constant, _bytes(layer.weight.T, LARGEST_WEIGHT))

    def forward(self, x: Tensor) -> Tensor:
        inputs = [self.grid(x), self.weight, self.grid.step, self.step, self.grid.zero, None, self.bias]
        shape = *x.shape[:-1], self.out_features
        return symbolic("com.microsoft::MatMulIntegerToFloat", inputs, dtype=torch.float32, shape=shape, version=1)


class BytePerceptron(Module):
    """The first product rounds straight to the second's grid, so the hidden layer is never in floating point."""

    def __init__(self, perceptron: Perceptron) -> None:
        super().__init__()
        self.up, self.down = ByteLinear(perceptron.up), ByteLinear(perceptron.down)
        self.bias = self.constant((self.up.bias.detach() / (self.up.step * self.up.grid.step)).round().int())
        self.zeros_of_weight = self.constant(torch.zeros(len(self.bias), dtype=torch.int8))

    def forward(self, x: Tensor) -> Tensor:
        up, source, target = self.up, self.up.grid, self.down.grid
        rows = source(x).flatten(0, 1)
        inputs = [rows, source.step, source.zero, up.weight, up.step, self.zeros_of_weight, self.bias]
        shape = rows.shape[0], up.out_features
        hidden = symbolic(
            "com.microsoft::QGemm", [*inputs, target.step, target.zero], dtype=torch.uint8, shape=shape, version=1
        )
        return self.down(hidden).view(x.shape)


class ByteTaps(Module):
    """Its history is in bytes too, and so is its output, which goes straight to a `BytePerceptron`."""

    def __init__(self, taps: Taps) -> None:
        super().__init__()
        self.source, self.target = ByteGrid(NORMALISED), ByteGrid(SIGNED)
        weight, step = _bytes(taps.weight, LARGEST_TAP)
        self.weight, self.step = self.constant(weight.T[:, None]), self.constant(step)
        self.zero = self.constant(torch.zeros((), dtype=torch.int8))

    def initial_state(self, rows: int) -> Tensor:
        return self.source.zero.expand(rows, self.weight.shape[2] - 1, len(self.weight))

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        source, target = self.source, self.target
        seen, state = with_history(source(x), state)
        inputs = [seen, source.step, source.zero, self.weight, self.step, self.zero, target.step, target.zero]
        options: dict[str, Any] = {"group": len(self.weight), "channels_last": 1}
        mixed = symbolic("com.microsoft::QLinearConv", inputs, options, dtype=torch.uint8, shape=x.shape, version=1)
        return mixed, state
