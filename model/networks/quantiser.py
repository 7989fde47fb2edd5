"""A residual vector quantiser on the unit sphere, with two sets of codebooks for each bit rate.

One set is for phase 0 and one for the predicted phases. The sets' dimensions lie side by side in one
vector, in which a frame leaves all but its own at zero. So one matrix product searches for any mix of modes.
"""

import torch
from torch import Tensor, nn

from contextcodec.model.config import PHASES, ModelConfig
from contextcodec.model.networks.layers import Module
from contextcodec.model.networks.phases import bits_by_mode


class Quantiser(Module):
    """`mode` is [rows, frames]: the index of the bit rate times four, plus the phase."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        bits, sizes = bits_by_mode(config.latent_bits), torch.tensor(config.latent_dimensions).repeat_interleave(2)
        mode, stages, entries = torch.arange(len(bits)), bits.shape[1], 2 ** int(bits.max())
        kind = mode // PHASES * 2 + (mode % config.phases > 0)
        self.sets = self.constant(torch.eye(len(sizes)).repeat_interleave(sizes, 1))
        self.owned = self.constant(self.sets[kind])
        self.size, self.choice = self.constant(sizes[kind, None].float()), self.constant(torch.eye(len(mode)))
        # A stage that a mode does not use has one entry, and costs no bits.
        self.barred = self.constant(1e3 * (torch.arange(entries)[:, None] >= 2 ** bits.T[:, None]))
        self.first_entries = self.constant(torch.arange(stages) * entries)
        self.codebooks = nn.Parameter(torch.randn(stages, entries, self.owned.shape[1]) * 0.1)

    def normalise(self, x: Tensor, mode: Tensor) -> Tensor:
        """The mode's own part of `x`, with a mean square of one."""
        x = x * self.owned[mode]
        return x / ((x * x).sum(-1, keepdim=True) / self.size[mode] + 1e-6).sqrt()

    def score_tables(self) -> Tensor:
        """[stages, dimensions + modes, entries], to multiply a residual and its mode by. The nearest entry wins."""
        penalty = 0.5 * self.codebooks.square() @ self.owned.T + self.barred
        return torch.cat([self.codebooks, -penalty], -1).mT

    def search(self, vector: Tensor, mode: Tensor) -> Tensor:
        """Each stage's entry for what the stages before it left over, [rows, frames, stages]."""
        owned, choice, indices = self.owned[mode], self.choice[mode], []
        for codebook, table in zip(self.codebooks.unbind(), self.score_tables().unbind(), strict=True):
            indices.append((torch.cat([vector, choice], -1) @ table).argmax(-1))
            vector = vector - codebook[indices[-1]] * owned
        return torch.stack(indices, -1)

    def look_up(self, indices: Tensor, mode: Tensor) -> Tensor:
        first, *later = self.entries(indices).unbind(-2)
        return sum(later, first) * self.owned[mode]

    def entries(self, indices: Tensor) -> Tensor:
        """[rows, frames, stages, dimensions], with every set's part."""
        entries = self.codebooks.flatten(0, 1).index_select(0, (indices + self.first_entries).flatten())
        return entries.view(*indices.shape, self.codebooks.shape[2])
