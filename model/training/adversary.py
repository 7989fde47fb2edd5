"""Least-squares adversarial losses, and feature matching, for any discriminators."""

from typing import Any

import torch
from torch import Tensor, nn

from contextcodec.model.networks.layers import Module


class Adversary(Module):
    """Both sides' losses, arranged so that one backward pass trains each by its own.

    The papers' weights are for losses that are `summed` over discriminators and layers. Otherwise they are averaged,
    and each layer but the first is matched against its own size.
    """

    def __init__(self, discriminators: list[nn.Module], summed: bool = False) -> None:
        super().__init__()
        self.discriminators: Any = nn.ModuleList(discriminators)
        self.summed = summed

    def forward(self, made: Tensor, true: Tensor, bf16: bool) -> dict[str, Tensor]:
        critic, adversarial, matching = [], [], []
        for judge in self.discriminators:
            fake, real = judge.image(made), judge.image(true)
            with torch.autocast(made.device.type, torch.bfloat16, enabled=bf16):
                both, fooled = judge(torch.cat([fake.detach(), real]), learn=True), judge(fake, learn=False)
            fake_score, real_score = both[-1].float().chunk(2)
            critic.append(fake_score.square().mean() + (1 - real_score).square().mean())
            adversarial.append((1 - fooled[-1].float()).square().mean())
            for features, pair in list(zip(fooled, both, strict=True))[0 if self.summed else 1 : -1]:
                wanted = pair.detach()[len(made) :].float()
                matching.append((features.float() - wanted).abs().mean() / (1 if self.summed else wanted.abs().mean()))
        losses = {"critic": critic, "adversarial": adversarial, "matching": matching}
        combine = torch.sum if self.summed else torch.mean
        return {name: combine(torch.stack(values)) for name, values in losses.items()}
