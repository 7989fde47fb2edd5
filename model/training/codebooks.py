"""The losses that fit the quantiser's codebooks and the latent to each other."""

import torch
from torch import Tensor, nn

from contextcodec.model.networks.coded import Quantised
from contextcodec.model.networks.quantiser import Quantiser
from contextcodec.model.networks.sac.streams import Streams

REVIVAL = 0.01  # too light to move an entry that is in use, but Adam gives an idle entry a full step all the same
MOST_CROWDING = 0.2  # a trained model has about 0.1, and vectors that all point one way have 1
IDLE_ROUNDS = 12  # an entry is idle once this many tokens for each entry have all passed it by


def codebook_losses(quantiser: Quantiser, latent: Quantised, mode: Tensor) -> dict[str, Tensor]:
    """Mean squared errors: one draws the vectors to their codes, and one draws the codebooks to the vectors."""
    owned = quantiser.owned[mode]
    partial = quantiser.entries(latent.indices).cumsum(-2)
    weight = owned / quantiser.size[mode]
    left = (latent.vector.detach()[..., None, :] - partial) * owned[..., None, :]
    commitment = (latent.vector - partial[..., -1, :].detach()).square() * weight
    fit = left.square().mean(-2) * weight
    given = torch.cat([latent.vector[..., None, :], left[..., :-1, :]], -2).detach()
    revival = _distance_to_data(quantiser, given.flatten(0, 1).transpose(0, 1), owned.flatten(0, 1))
    crowding = _crowding(quantiser.sets, latent.vector.flatten(0, 1))
    return {"commitment": commitment.sum(-1).mean() + crowding, "codebooks": fit.sum(-1).mean() + REVIVAL * revival}


def single_codebook_losses(streams: Streams, latent: Quantised) -> dict[str, Tensor]:
    """The same two, for SAC's one codebook."""
    vectors, entries = latent.vector.flatten(0, 1), streams.look_up(latent.indices).flatten(0, 1)
    commitment = (vectors - entries.detach()).square().mean() + _crowding(torch.ones_like(vectors[:1]), vectors)
    return {"commitment": commitment, "codebooks": (vectors.detach() - entries).square().mean()}


class Revival(nn.Module):
    """SAC's reinitialisation: an entry that has fallen out of use becomes a random vector of the last batch."""

    def __init__(self, entries: int) -> None:
        super().__init__()
        self.idle_rounds = nn.Buffer(torch.zeros(entries))

    def observe(self, latent: Quantised) -> None:
        self.indices, self.vectors = latent.indices.flatten(), latent.vector.detach()

    @torch.no_grad()
    def replace_idle(self, codebook: Tensor) -> None:
        idle, vectors = self.idle_rounds, self.vectors.reshape(len(self.indices), -1)
        idle.add_(len(self.indices) / len(idle)).index_fill_(0, self.indices, 0)
        # The jitter parts entries that drew the same vector.
        drawn = vectors[torch.randint(len(vectors), idle.shape, device=idle.device)] + 0.03 * torch.randn_like(codebook)
        if torch.distributed.is_initialized():
            torch.distributed.all_reduce(idle, torch.distributed.ReduceOp.MIN)
            torch.distributed.broadcast(drawn, 0)
        codebook.copy_(torch.where(idle[:, None] > IDLE_ROUNDS, drawn, codebook))
        idle.mul_(idle <= IDLE_ROUNDS)


def _crowding(sets: Tensor, vectors: Tensor) -> Tensor:
    """How far each set's mean squared cosine between vectors is over the limit.

    Without it, a new encoder finds that one vector for every frame is the easiest to quantise.
    """
    moments = vectors.T @ vectors
    cosines = (sets @ moments.square().sum(1)) / ((sets @ moments.diagonal()).square() + 1)
    return (cosines - MOST_CROWDING).relu().mean()


def _distance_to_data(quantiser: Quantiser, given: Tensor, owned: Tensor) -> Tensor:
    """From each entry to the nearest of what its stage was `given`, [stages, frames, dimensions].

    Without it, an entry that no frame picks never gets a gradient.
    """
    codebooks = quantiser.codebooks
    with torch.no_grad():
        nearness = codebooks @ given.mT - 0.5 * given.square().sum(-1)[:, None]
        target = torch.zeros_like(codebooks)
        for dimensions in quantiser.sets.unbind():
            nearest = nearness.masked_fill(owned @ dimensions == 0, -1e9).argmax(-1, keepdim=True)
            target = target + given.take_along_dim(nearest, 1) * dimensions
    return ((codebooks - target).square() * owned.amax(0)).mean()
