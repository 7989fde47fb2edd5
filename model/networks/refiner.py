"""Autoregressive refinement over the phases of a block.

Phase 0 is quantised as it is. A later phase is normalised by a mean and a scale, which both ends predict from the
phases that are already restored.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from contextcodec.model.config import ModelConfig
from contextcodec.model.networks.coded import Quantised
from contextcodec.model.networks.fake_quant import NORMALISED, RECTIFIED, SIGNED, GridLinear
from contextcodec.model.networks.layers import ChainState, Module
from contextcodec.model.networks.phases import by_phase
from contextcodec.model.networks.quantiser import Quantiser

Predictors: TypeAlias = list[tuple[Tensor, ChainState]]
"""What a predictor keeps from one block to the next: a running average and its layers' state, for each phase."""


class RefinerState(NamedTuple):
    """The block's last restored phase, and the mean and variance of all so far."""

    last: Tensor
    mean: Tensor
    variance: Tensor
    predictors: Predictors

    def of_last_block(self) -> "RefinerState":
        return RefinerState(self.last[:, -1:], self.mean[:, -1:], self.variance[:, -1:], self.predictors)


Prediction: TypeAlias = tuple[Tensor, Tensor, Predictors]
"""A shift, a scale or its log, and the predictor's next state."""


class Refiner(Module, ABC):
    """`mode` is [rows, frames], as for the quantiser."""

    def __init__(self, quantiser: Any, project: nn.Linear, phases: int) -> None:
        super().__init__()
        self.quantiser, self.project, modes = quantiser, project, len(quantiser.choice)
        self.expand = nn.Linear(project.out_features + modes, project.in_features, bias=False)
        self.earlier = self.constant((torch.arange(modes)[:, None] % phases).float())

    @abstractmethod
    def predict(self, last: Tensor, mean: Tensor, spread: Tensor, mode: Tensor, own: Predictors) -> Prediction:
        """From the block's restored phases. It gives the log of the scale."""

    def predictor_state(self, rows: int) -> Predictors:
        return []

    def initial_state(self, rows: int) -> RefinerState:
        last, mean, variance = (self.zeros(rows, 1, self.expand.out_features) for _ in range(3))
        return RefinerState(last, mean, variance, self.predictor_state(rows))

    def quantise(self, latent: Tensor, mode: Tensor, state: RefinerState) -> tuple[Quantised, RefinerState]:
        outputs, state = by_phase(self._quantise_step, [latent, mode], state)
        return Quantised(*outputs), state.of_last_block()

    def restore(self, codes: Tensor, mode: Tensor, state: RefinerState) -> tuple[Tensor, RefinerState]:
        """The latent that the codes stand for. Codes of zero give the prediction alone."""
        (restored,), state = by_phase(self._restore_step, [codes, mode], state)
        return restored, state.of_last_block()

    def _quantise_step(
        self, latent: Tensor, mode: Tensor, state: RefinerState
    ) -> tuple[Sequence[Tensor], RefinerState]:
        mean, scale, own = self._normaliser(mode, state)
        vector = self.quantiser.normalise(self.project((latent - mean) / scale), mode)
        with torch.no_grad():
            indices = self.quantiser.search(vector, mode)
            codes = self.quantiser.look_up(indices, mode)
        if self.training:
            codes = vector + (codes - vector).detach()
        return (vector, indices, codes), self._update(codes, mode, (mean, scale, own), state)

    def _restore_step(self, codes: Tensor, mode: Tensor, state: RefinerState) -> tuple[Sequence[Tensor], RefinerState]:
        state = self._update(codes, mode, self._normaliser(mode, state), state)
        return (state.last,), state

    def _normaliser(self, mode: Tensor, state: RefinerState) -> Prediction:
        seen = [state.last, state.mean, (state.variance + 1e-4).sqrt()]
        if state.last.shape[1] != mode.shape[1]:
            seen = [x.expand(-1, mode.shape[1], -1) for x in seen]
        shift, log_scale, own = self.predict(seen[0], seen[1], seen[2], mode, state.predictors)
        predicted = self.earlier[mode].clamp(max=1)
        return shift * predicted, (log_scale * predicted).exp(), own

    def _update(self, codes: Tensor, mode: Tensor, prediction: Prediction, state: RefinerState) -> RefinerState:
        (shift, scale, own), mean, variance = prediction, state.mean, state.variance
        restored = self.expand(torch.cat([codes, self.quantiser.choice[mode]], -1)) * scale + shift
        # Welford's update. At phase 0 the new phase's share is one, which forgets the block before.
        share = 1 / (self.earlier[mode] + 1)
        rest, miss = 1 - share, restored - mean
        return RefinerState(restored, rest * mean + share * restored, rest * (variance + share * miss * miss), own)


class VectorRefiner(Refiner):
    """The default model's. Its prediction never crosses a block, so neither does the harm of a lost frame."""

    def __init__(self, config: ModelConfig) -> None:
        width, quantiser = config.width, Quantiser(config)
        super().__init__(quantiser, GridLinear(width, quantiser.owned.shape[1], NORMALISED), config.phases)
        self.hidden = GridLinear(3 * width + config.wire().modes, width, SIGNED)
        self.shift, self.scale = GridLinear(width, width, RECTIFIED), GridLinear(width, width, RECTIFIED)
        self.shift.weight.data *= 0.1
        self.scale.weight.data *= 0.1

    def predict(self, last: Tensor, mean: Tensor, spread: Tensor, mode: Tensor, own: Predictors) -> Prediction:
        hidden = self.hidden(torch.cat([last, mean, spread, self.quantiser.choice[mode]], -1))
        return 0.5 * last + self.shift(hidden), self.scale(hidden).tanh(), own
