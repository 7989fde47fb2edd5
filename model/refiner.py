"""Four-phase autoregressive refinement.

Phase 0 of a block is quantised as it is. A later phase is normalised by a mean and a scale, which both
ends predict from the phases of its block that are already restored. Prediction never crosses a block.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from contextcodec.model.config import MODES, PHASES
from contextcodec.model.grids import NORMALISED, RECTIFIED, SIGNED, GridLinear
from contextcodec.model.layers import Module, State
from contextcodec.model.phases import by_phase
from contextcodec.model.quantiser import Quantiser


class Quantised(NamedTuple):
    vector: Tensor
    """What the quantiser was given, [rows, frames, dimensions]."""
    indices: Tensor
    codes: Tensor
    """What the indices stand for. Gradients pass straight through to `vector`."""


class Refiner(Module):
    """`mode` is [rows, frames], as for the quantiser."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.quantiser = Quantiser()
        dimensions = self.quantiser.owned.shape[1]
        self.earlier = self.constant((torch.arange(MODES)[:, None] % PHASES).float())
        self.project = GridLinear(width, dimensions, NORMALISED)
        self.expand = nn.Linear(dimensions + MODES, width, bias=False)
        self.hidden = GridLinear(3 * width + MODES, width, SIGNED)
        self.shift, self.scale = GridLinear(width, width, RECTIFIED), GridLinear(width, width, RECTIFIED)
        self.shift.weight.data *= 0.1
        self.scale.weight.data *= 0.1

    def initial_state(self, rows: int) -> State:
        """The block's last restored phase, and the mean and variance of all so far."""
        return [self.zeros(rows, 1, self.shift.out_features) for _ in range(3)]

    def quantise(self, latent: Tensor, mode: Tensor, state: State) -> tuple[Quantised, State]:
        outputs, state = by_phase(self._quantise_step, [latent, mode], state)
        return Quantised(*outputs), state

    def restore(self, codes: Tensor, mode: Tensor, state: State) -> tuple[Tensor, State]:
        """The latent that the codes stand for. Codes of zero give the prediction alone."""
        (restored,), state = by_phase(self._restore_step, [codes, mode], state)
        return restored, state

    def _quantise_step(self, latent: Tensor, mode: Tensor, state: State) -> tuple[Sequence[Tensor], State]:
        mean, scale = self._predict(mode, state)
        vector = self.quantiser.normalise(self.project((latent - mean) / scale), mode)
        with torch.no_grad():
            indices = self.quantiser.search(vector, mode)
            codes = self.quantiser.look_up(indices, mode)
        if self.training:
            codes = vector + (codes - vector).detach()
        return (vector, indices, codes), self._update(codes, mode, mean, scale, state)

    def _restore_step(self, codes: Tensor, mode: Tensor, state: State) -> tuple[Sequence[Tensor], State]:
        state = self._update(codes, mode, *self._predict(mode, state), state)
        return (state[0],), state

    def _predict(self, mode: Tensor, state: State) -> tuple[Tensor, Tensor]:
        last, mean, variance = state
        seen = [last, mean, (variance + 1e-4).sqrt()]
        if last.shape[1] != mode.shape[1]:
            seen = [x.expand(-1, mode.shape[1], -1) for x in seen]
        hidden = self.hidden(torch.cat([*seen, self.quantiser.choice[mode]], -1))
        predicted = self.earlier[mode].clamp(max=1)
        return (0.5 * last + self.shift(hidden)) * predicted, (self.scale(hidden).tanh() * predicted).exp()

    def _update(self, codes: Tensor, mode: Tensor, shift: Tensor, scale: Tensor, state: State) -> State:
        _, mean, variance = state
        restored = self.expand(torch.cat([codes, self.quantiser.choice[mode]], -1)) * scale + shift
        # Welford's update. At phase 0 the new phase's share is one, which forgets the block before.
        share = 1 / (self.earlier[mode] + 1)
        rest, miss = 1 - share, restored - mean
        return [restored, rest * mean + share * restored, rest * (variance + share * miss * miss)]
