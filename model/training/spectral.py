"""Distances between the spectra of the synthesiser's output and of the target.

The synthesiser's noise enters as its expected power, not as a sample. Any spectral distance punishes
a sample's randomness, and the model then learns to buzz through every fricative.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from contextcodec.model.config import HOP, SAMPLE_RATE
from contextcodec.model.networks.layers import Module
from contextcodec.model.networks.spectra import Transform, mel_bank, triangles, unit_window
from contextcodec.model.networks.synthesiser import BANDS


class Resolution(Module):
    """Power spectra under one window, in frames that are centred on sub-frames."""

    def __init__(self, size: int, length: int, stride: int, bank: Tensor, weight: float) -> None:
        super().__init__()
        self.stride, self.weight = stride, weight
        window = F.pad(unit_window(length), ((size - length) // 2,) * 2)
        self.transform, self.bank = Transform(window, size), self.constant(bank)
        self.spread = self.constant(triangles(BANDS, size).T)
        self.overlap = (F.pad(window**2, (HOP, HOP)).unfold(0, 2 * HOP, HOP) @ torch.hann_window(2 * HOP)).tolist()

    def forward(self, harmonics: Tensor, noise: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        made, true = (
            self.transform.power(x.unfold(-1, self.transform.size, HOP * self.stride)) for x in (harmonics, target)
        )
        noise = F.pad(noise, (0, 0, -1, 1))
        shares = [share * noise[:, i :: self.stride][:, : made.shape[1]] for i, share in enumerate(self.overlap)]
        return made + sum(shares[1:], shares[0]) @ self.spread, true

    def distance(self, made: Tensor, true: Tensor) -> Tensor:
        def loudness(power: Tensor) -> Tensor:
            log = (power @ self.bank + 1e-8).log()
            return (0.2 * log).exp() + 0.012 * log

        return self.weight * ((loudness(made) - loudness(true)).square().mean(-1) + 1e-5).sqrt().mean()


class SpectralLosses(Module):
    def __init__(self) -> None:
        super().__init__()
        self.resolutions: Any = nn.ModuleList([
            Resolution(320, 256, 1, mel_bank(40, 320), 10),
            Resolution(640, 512, 1, mel_bank(80, 640), 10),
            Resolution(960, 960, 2, torch.eye(481)[:, :240], 6),  # single harmonics, up to 4 kHz
        ])  # fmt: skip
        hz = torch.linspace(0, SAMPLE_RATE / 2, 321)[:, None]
        self.third_octaves = self.constant(((3 * torch.log2((hz + 1) / 150)).round() == torch.arange(16)).float())

    def forward(self, harmonics: Tensor, noise: Tensor, target: Tensor) -> dict[str, Tensor]:
        """`harmonics` and `target` are aligned audio; `noise` is power, [rows, sub-frames, BANDS]."""
        powers = [resolution(harmonics, noise, target) for resolution in self.resolutions]
        distances = [resolution.distance(*pair) for resolution, pair in zip(self.resolutions, powers, strict=True)]
        return {"spectrum": torch.stack(distances).sum(), "modulation": self._modulation(*powers[1])}

    def _modulation(self, made: Tensor, true: Tensor) -> Tensor:
        """One less the correlation of band envelopes over a syllable or two, as in STOI, where there is speech."""
        span = min(32, made.shape[1])
        made, true = ((x @ self.third_octaves + 1e-7).sqrt().unfold(1, span, 8) for x in (made, true))
        level = true.square().mean((-1, -2))
        active = level / (level + 1e-3)
        made, true = made - made.mean(-1, keepdim=True), true - true.mean(-1, keepdim=True)
        correlation = (made * true).sum(-1) * ((made.square().sum(-1) + 1e-6) * (true.square().sum(-1) + 1e-6)).rsqrt()
        return ((1 - correlation.mean(-1)) * active).sum() / (active.sum() + 1e-3)
