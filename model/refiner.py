"""Four-phase autoregressive refinement with finite scalar quantisers.

Phase 0 of a block is quantised as it is. A later phase is normalised by a mean and a scale, which both
ends predict from the phases of its block that are already restored. Prediction never crosses a block.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from contextcodec.model.config import LATENT_BITS, LATENT_SYMBOLS, PHASES
from contextcodec.model.layers import Module, State, by_phase


class Refiner(Module):
    """`mode` is [rows, frames], as for the pitch coder. A code is the centre of a quantiser's cell in (-1, 1)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        # A dimension that a mode does not use has one level, whose code is zero.
        bits = [[*phase, *[0] * (LATENT_SYMBOLS - len(phase))] for rate in LATENT_BITS for phase in rate]
        modes = len(bits)
        self.levels = self.constant(2.0 ** torch.tensor(bits))
        self.choice = self.constant(torch.eye(modes))
        self.earlier = self.constant((torch.arange(modes)[:, None] % PHASES).float())
        self.project = nn.Linear(width, modes * LATENT_SYMBOLS)
        self.expand = nn.Linear(modes * (LATENT_SYMBOLS + 1), width, bias=False)
        self.hidden = nn.Linear(3 * width + modes, width)
        self.shift, self.scale = nn.Linear(width, width), nn.Linear(width, width)
        self.shift.weight.data *= 0.1
        self.scale.weight.data *= 0.1

    def initial_state(self, rows: int) -> State:
        """The block's last restored phase, and the mean and variance of all so far."""
        return [self.zeros(rows, 1, self.shift.out_features) for _ in range(3)]

    def quantise(self, latent: Tensor, mode: Tensor, state: State) -> tuple[Tensor, State]:
        """The latent's codes, [rows, frames, LATENT_SYMBOLS]. Gradients pass straight through the rounding."""
        (codes,), state = by_phase(self._quantise_step, [latent, mode], state)
        return codes, state

    def restore(self, codes: Tensor, mode: Tensor, state: State) -> tuple[Tensor, State]:
        """The latent that the codes stand for. Codes of zero give the prediction alone."""
        (restored,), state = by_phase(self._restore_step, [codes, mode], state)
        return restored, state

    def to_indices(self, codes: Tensor, mode: Tensor) -> Tensor:
        levels = self.levels[mode]
        return torch.minimum(((codes + 1) / 2 * levels).floor(), levels - 1)

    def to_codes(self, indices: Tensor, mode: Tensor) -> Tensor:
        return (2 * indices + 1) / self.levels[mode] - 1

    def _quantise_step(self, latent: Tensor, mode: Tensor, state: State) -> tuple[Sequence[Tensor], State]:
        mean, scale = self._predict(mode, state)
        every_mode = self.project((latent - mean) / scale).unflatten(-1, (len(self.choice), LATENT_SYMBOLS))
        bounded = (every_mode * self.choice[mode][..., None]).sum(-2).tanh()
        codes = self.to_codes(self.to_indices(bounded, mode), mode)
        if self.training:
            # Noise in place of rounding, in some rows, gives the encoder an unbiased gradient.
            levels = self.levels[mode]
            noisy = torch.rand_like(bounded[:, :1, :1]) < 0.3
            error = torch.where(noisy, (torch.rand_like(bounded) * 2 - 1) / levels, codes - bounded)
            codes = (bounded + error.detach()) * (levels > 1)
        return (codes,), self._update(codes, mode, mean, scale, state)

    def _restore_step(self, codes: Tensor, mode: Tensor, state: State) -> tuple[Sequence[Tensor], State]:
        state = self._update(codes, mode, *self._predict(mode, state), state)
        return (state[0],), state

    def _predict(self, mode: Tensor, state: State) -> tuple[Tensor, Tensor]:
        last, mean, variance = state
        choice = self.choice[mode]
        seen = torch.cat([last, mean, (variance + 1e-4).sqrt()], -1).expand(-1, choice.shape[1], -1)
        hidden = F.silu(self.hidden(torch.cat([seen, choice], -1)))
        predicted = self.earlier[mode].clamp(max=1)
        return (0.5 * last + self.shift(hidden)) * predicted, (self.scale(hidden).tanh() * predicted).exp()

    def _update(self, codes: Tensor, mode: Tensor, shift: Tensor, scale: Tensor, state: State) -> State:
        _, mean, variance = state
        placed = self.choice[mode][..., None] * F.pad(2 * codes, (0, 1), value=1.0)[..., None, :]
        restored = self.expand(placed.flatten(-2)) * scale + shift
        # Welford's update. At phase 0 the new phase's share is one, which forgets the block before.
        share = 1 / (self.earlier[mode] + 1)
        rest, miss = 1 - share, restored - mean
        return [restored, rest * mean + share * restored, rest * (variance + share * miss * miss)]
