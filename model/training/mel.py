"""DAC's multi-scale mel distance (Kumar et al., 2023), for the decoders that make a waveform."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from contextcodec.model.networks.layers import Module
from contextcodec.model.networks.spectra import Transform, mel_bank

SCALES = [(32 << i, 5 << i) for i in range(7)]  # samples in a window, and bands


class Scale(Module):
    def __init__(self, size: int, bands: int) -> None:
        super().__init__()
        self.transform, self.bank = Transform(torch.hann_window(size), size), self.constant(mel_bank(bands, size))

    def forward(self, audio: Tensor) -> Tensor:
        size = self.transform.size
        power = self.transform.power(F.pad(audio, (size // 2, size // 2)).unfold(-1, size, size // 4))
        return ((power + 1e-8).sqrt() @ self.bank).log10()


class MelLoss(Module):
    def __init__(self) -> None:
        super().__init__()
        self.scales: Any = nn.ModuleList(Scale(*scale) for scale in SCALES)

    def forward(self, made: Tensor, true: Tensor) -> Tensor:
        return torch.stack([F.l1_loss(scale(made), scale(true)) for scale in self.scales]).sum()
