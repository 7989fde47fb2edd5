"""Spectrogram discriminators, against the smoothness that spectral distances leave in speech.

They see magnitudes only, since the synthesiser does not keep the waveform's phase.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from contextcodec.model.layers import Module
from contextcodec.model.spectra import Transform, unit_window

SIZES = (128, 384, 1024)
# Output channels, kernel and stride, over time and frequency.
LAYERS = ((48, (4, 8), (2, 4)), (96, (3, 3), (2, 2)), (128, (3, 3), (1, 2)), (128, (3, 3), (2, 1)))


class Discriminator(Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.transform = Transform(unit_window(size), size)
        # Convolutions cannot tell where in the spectrum they are, so two of their inputs say.
        place = torch.linspace(0, 1, size // 2).sqrt() * torch.pi
        self.place = self.constant(torch.stack([place.cos(), place.sin()], -1))
        inputs = [4, *(channels for channels, _, _ in LAYERS)]
        self.layers: Any = nn.ModuleList(
            nn.Conv2d(before, channels, kernel, stride, ((kernel[0] - 1) // 2, (kernel[1] - 1) // 2))
            for before, (channels, kernel, stride) in zip(inputs, [*LAYERS, (1, (3, 3), (1, 1))], strict=True)
        )
        for hidden in range(len(LAYERS)):
            nn.init.kaiming_normal_(self.layers.get_parameter(f"{hidden}.weight"), 0.2)

    def image(self, audio: Tensor) -> Tensor:
        size = self.transform.size
        log = (self.transform.power(audio.unfold(-1, size, size // 4))[..., :-1, None] + 1e-8).log()
        planes = [log / 4 + 2.7, (0.2 * log).exp() * 4 - 0.7, self.place.expand(*log.shape[:2], -1, -1)]
        return torch.cat(planes, -1).permute(0, 3, 1, 2)

    def forward(self, x: Tensor, learn: bool) -> list[Tensor]:
        """Each layer's features, then the scores. Gradients reach the weights only when it should `learn`."""
        outputs = []
        for layer in self.layers:
            weight, bias = (w if learn else w.detach() for w in (layer.weight, layer.bias))
            outputs.append(F.conv2d(x, weight, bias, layer.stride, layer.padding))
            x = F.leaky_relu(outputs[-1], 0.2)
        return outputs


class Adversary(Module):
    """Least-squares losses for both sides, arranged so that one backward pass trains each by its own."""

    def __init__(self) -> None:
        super().__init__()
        self.discriminators: Any = nn.ModuleList(Discriminator(size) for size in SIZES)

    def forward(self, made: Tensor, true: Tensor, bf16: bool) -> dict[str, Tensor]:
        critic, adversarial, matching = [], [], []
        for judge in self.discriminators:
            fake, real = judge.image(made), judge.image(true)
            with torch.autocast(made.device.type, torch.bfloat16, enabled=bf16):
                both, fooled = judge(torch.cat([fake.detach(), real]), learn=True), judge(fake, learn=False)
            fake_score, real_score = both[-1].float().chunk(2)
            critic.append(fake_score.square().mean() + (1 - real_score).square().mean())
            adversarial.append((1 - fooled[-1].float()).square().mean())
            for features, pair in zip(fooled[1:-1], both[1:-1], strict=True):
                wanted = pair.detach()[len(made) :].float()
                matching.append((features.float() - wanted).abs().mean() / wanted.abs().mean())
        losses = {"critic": critic, "adversarial": adversarial, "matching": matching}
        return {name: torch.stack(values).mean() for name, values in losses.items()}
