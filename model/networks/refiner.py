"""Autoregressive refinement over the phases of a block.

Phase 0 is quantised as it is. A later phase is normalised by a mean and a scale, which both ends predict from the
phases that are already restored.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from contextcodec.model.config import MODES, ModelConfig
from contextcodec.model.networks.coded import Quantised
from contextcodec.model.networks.fake_quant import NORMALISED, RECTIFIED, SIGNED, GridLinear
from contextcodec.model.networks.layers import Module, State
from contextcodec.model.networks.phases import by_phase
from contextcodec.model.networks.quantiser import Quantiser


class Refiner(Module, ABC):
    """`mode` is [rows, frames], as for the quantiser."""

    def __init__(self, quantiser: Any, project: nn.Linear, phases: int) -> None:
        super().__init__()
        self.quantiser, self.project = quantiser, project
        self.expand = nn.Linear(project.out_features + MODES, project.in_features, bias=False)
        self.earlier = self.constant((torch.arange(MODES)[:, None] % phases).float())

    @abstractmethod
    def predict(self, last: Tensor, mean: Tensor, spread: Tensor, mode: Tensor, own: State) -> Sequence[Any]:
        """A shift, the log of a scale, and the predictor's next state, from the block's restored phases."""

    def predictor_state(self, rows: int) -> State:
        return []

    def initial_state(self, rows: int) -> State:
        """The block's last restored phase, and the mean and variance of all so far. Then the predictor's own."""
        return [[self.zeros(rows, 1, self.expand.out_features) for _ in range(3)], self.predictor_state(rows)]

    def quantise(self, latent: Tensor, mode: Tensor, state: State) -> tuple[Quantised, State]:
        outputs, (block, own) = by_phase(self._quantise_step, [latent, mode], state)
        return Quantised(*outputs), [[x[:, -1:] for x in block], own]

    def restore(self, codes: Tensor, mode: Tensor, state: State) -> tuple[Tensor, State]:
        """The latent that the codes stand for. Codes of zero give the prediction alone."""
        (restored,), (block, own) = by_phase(self._restore_step, [codes, mode], state)
        return restored, [[x[:, -1:] for x in block], own]

    def _quantise_step(self, latent: Tensor, mode: Tensor, state: State) -> tuple[Sequence[Tensor], State]:
        mean, scale, own = self._normaliser(mode, state)
        vector = self.quantiser.normalise(self.project((latent - mean) / scale), mode)
        with torch.no_grad():
            indices = self.quantiser.search(vector, mode)
            codes = self.quantiser.look_up(indices, mode)
        if self.training:
            codes = vector + (codes - vector).detach()
        return (vector, indices, codes), [self._update(codes, mode, mean, scale, state[0]), own]

    def _restore_step(self, codes: Tensor, mode: Tensor, state: State) -> tuple[Sequence[Tensor], State]:
        mean, scale, own = self._normaliser(mode, state)
        block = self._update(codes, mode, mean, scale, state[0])
        return (block[0],), [block, own]

    def _normaliser(self, mode: Tensor, state: State) -> tuple[Tensor, Tensor, State]:
        (last, mean, variance), own = state
        seen = [last, mean, (variance + 1e-4).sqrt()]
        if last.shape[1] != mode.shape[1]:
            seen = [x.expand(-1, mode.shape[1], -1) for x in seen]
        shift, log_scale, own = self.predict(seen[0], seen[1], seen[2], mode, own)
        predicted = self.earlier[mode].clamp(max=1)
        return shift * predicted, (log_scale * predicted).exp(), own

    def _update(self, codes: Tensor, mode: Tensor, shift: Tensor, scale: Tensor, block: State) -> State:
        _, mean, variance = block
        restored = self.expand(torch.cat([codes, self.quantiser.choice[mode]], -1)) * scale + shift
        # Welford's update. At phase 0 the new phase's share is one, which forgets the block before.
        share = 1 / (self.earlier[mode] + 1)
        rest, miss = 1 - share, restored - mean
        return [restored, rest * mean + share * restored, rest * (variance + share * miss * miss)]


class VectorRefiner(Refiner):
    """The default model's. Its prediction never crosses a block, so neither does the harm of a lost frame."""

    def __init__(self, config: ModelConfig) -> None:
        width, quantiser = config.width, Quantiser(config.phases)
        super().__init__(quantiser, GridLinear(width, quantiser.owned.shape[1], NORMALISED), config.phases)
        self.hidden = GridLinear(3 * width + MODES, width, SIGNED)
        self.shift, self.scale = GridLinear(width, width, RECTIFIED), GridLinear(width, width, RECTIFIED)
        self.shift.weight.data *= 0.1
        self.scale.weight.data *= 0.1

    def predict(self, last: Tensor, mean: Tensor, spread: Tensor, mode: Tensor, own: State) -> Sequence[Any]:
        hidden = self.hidden(torch.cat([last, mean, spread, self.quantiser.choice[mode]], -1))
        return 0.5 * last + self.shift(hidden), self.scale(hidden).tanh(), own
