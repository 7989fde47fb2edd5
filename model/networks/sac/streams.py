"""What both ends of SAC know: the semantic adapter, and the acoustic stream's factorised codebook."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from contextcodec.model.config import SacConfig
from contextcodec.model.networks.coded import Quantised
from contextcodec.model.networks.fake_quant import NORMALISED, SIGNED, GridLinear
from contextcodec.model.networks.layers import ChainState, Module, Stack, norm, recurrence, unstack
from contextcodec.model.networks.sac.tokenizer import Embeddings, nearest


class AdapterState(NamedTuple):
    token: Tensor  # the last that arrived, and a one if any has
    layers: ChainState


class Streams(Module):
    """The waveform networks take one step for each acoustic token. The spectral ones take a frame's tokens together."""

    def __init__(self, config: SacConfig) -> None:
        super().__init__()
        width, self.steps = config.width, config.tokens_per_frame if config.waveform else 1
        coded = config.tokens_per_frame // self.steps * config.codebook_dimensions
        self.embeddings = Embeddings(config.tokenizer)
        self.upsample = GridLinear(self.embeddings().shape[1], 2 * self.steps * width, SIGNED)
        self.adapter = Stack(width, config.adapter_depth)
        self.project = GridLinear(width, coded, NORMALISED)
        self.predict = nn.Linear(width, coded) if config.residual else None
        self.codebook = nn.Parameter(torch.randn(2**config.codebook_bits, config.codebook_dimensions) * 0.8)
        self.expand, self.join = nn.Linear(coded, width), GridLinear(width, width, NORMALISED)

    def initial_state(self, rows: int) -> AdapterState:
        return AdapterState(self.zeros(rows, 1, 2), self.adapter.initial_state(rows))

    def adapt(self, token: Tensor, mode: Tensor, state: AdapterState) -> tuple[Tensor, AdapterState]:
        """The semantic stream at the acoustic rate, [rows, steps, width].

        `token` is [rows, frames], and negative where it is missing. An odd frame's token makes that frame and the
        next, and more if the next token is lost. Before the first, the embedding is zero.
        """
        token, odd = token[..., None].float(), (mode[..., None] % 2).float()
        fresh = odd * (token >= 0).float()
        held = recurrence(1 - fresh, torch.cat([token * fresh, fresh], -1), state.token)
        first, second = self.upsample(self.embeddings()[held[..., 0].long()] * held[..., 1:]).chunk(2, -1)
        x, history = self.adapter(unstack(first * odd + second * (1 - odd), self.steps), state.layers)
        return norm(x), AdapterState(held[:, -1:], history)

    def quantise(self, latent: Tensor, meaning: Tensor) -> tuple[Quantised, Tensor]:
        """The acoustic tokens, [rows, steps, tokens], and the share of the projection that `meaning` left unsaid."""
        wanted = self.project(latent)
        guess = torch.zeros_like(wanted) if self.predict is None else self.predict(meaning)
        vector = norm(wanted - guess.detach())
        with torch.no_grad():
            indices = nearest(vector.unflatten(-1, (-1, self.codebook.shape[1])), self.codebook)
            codes = self.look_up(indices)
        if self.training:
            codes = vector + (codes - vector).detach()
        unsaid = (wanted.detach() - guess).square().mean() / wanted.detach().square().mean()
        return Quantised(vector, indices, codes), unsaid

    def look_up(self, indices: Tensor) -> Tensor:
        return self.codebook[indices].flatten(2)

    def fuse(self, meaning: Tensor, codes: Tensor) -> Tensor:
        """One linear layer over the two streams side by side."""
        fused: Tensor = self.join(meaning) + self.expand(codes)
        return fused
