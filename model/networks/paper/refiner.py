"""The paper's predictor, and its finite scalar quantisers."""

import torch
from torch import Tensor, nn

from contextcodec.model.config import PHASES, PaperConfig, SymbolBits
from contextcodec.model.networks.convolutions import Conv, Snake
from contextcodec.model.networks.layers import Chain, Module
from contextcodec.model.networks.paper.pooling import GlobalGate
from contextcodec.model.networks.phases import bits_by_mode
from contextcodec.model.networks.refiner import Prediction, Predictors, Refiner

POOLED_BLOCKS = 8


class ScalarQuantiser(Module):
    """One for each bit rate and phase. Their dimensions lie side by side, and a frame leaves all but its own at zero.

    A code is the centre of one of a dimension's equal cells between -1 and 1.
    """

    def __init__(self, rates: SymbolBits) -> None:
        super().__init__()
        bits = bits_by_mode(rates)
        modes, dimensions = bits.shape
        self.levels, self.choice = self.constant(2.0**bits), self.constant(torch.eye(modes))
        self.owned = self.constant(torch.eye(modes).repeat_interleave(dimensions, 1) * (bits.flatten() > 0))
        self.fold = self.constant(torch.eye(dimensions).repeat(modes, 1))

    def normalise(self, x: Tensor, mode: Tensor) -> Tensor:
        return x.tanh() * self.owned[mode]

    def search(self, vector: Tensor, mode: Tensor) -> Tensor:
        levels = self.levels[mode]
        return torch.minimum(((vector @ self.fold + 1) / 2 * levels).floor(), levels - 1).long()

    def look_up(self, indices: Tensor, mode: Tensor) -> Tensor:
        return ((2 * indices.float() + 1) / self.levels[mode] - 1) @ self.fold.T * self.owned[mode]


class ScalarRefiner(Refiner):
    """One predictor serves every phase. Its pooling and convolutions run over that phase of the blocks so far."""

    def __init__(self, config: PaperConfig) -> None:
        width, hidden, quantiser = config.width, config.predictor_width, ScalarQuantiser(config.scalar_bits)
        super().__init__(quantiser, nn.Linear(width, quantiser.owned.shape[1]), config.phases)
        self.gate = GlobalGate(2 * width, POOLED_BLOCKS)
        self.body = Chain(
            *(Conv(2 * width, 2 * width, 3, groups=2 * width), nn.Linear(2 * width, hidden), Snake(hidden)),
            *(Conv(hidden, hidden, 3, groups=hidden), nn.Linear(hidden, hidden), Snake(hidden)),
            nn.Linear(hidden, 2 * width),
        )
        self.body.layers[-1].weight.data *= 0.1

    def predictor_state(self, rows: int) -> Predictors:
        """One for each phase, in the order in which they come next."""
        return [(self.gate.initial_state(rows), self.body.initial_state(rows)) for _ in range(PHASES)]

    def predict(self, last: Tensor, mean: Tensor, spread: Tensor, mode: Tensor, own: Predictors) -> Prediction:
        (pooled, history), *others = own
        seen = torch.cat([mean, spread], -1)
        gate, pooled = self.gate(seen, pooled)
        out, history = self.body(seen * gate, history)
        shift, log_scale = out.chunk(2, -1)
        return shift, log_scale.tanh(), [*others, (pooled, history)]
