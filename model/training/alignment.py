"""ContextCodec's phoneme alignment: symmetric InfoNCE between the restored context and a table of phonemes."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from contextcodec.model.networks.layers import Module
from contextcodec.model.training.corpus import NO_PHONE, PHONES

TEMPERATURE = 0.07


class Alignment(Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.randn(PHONES, width) * 0.3)

    def forward(self, context: Tensor, phones: Tensor) -> Tensor:
        """`context` is [frames, width] and `phones` is [frames]. Unlabelled frames are masked out.

        Every other labelled frame is a negative. Frames with one phoneme share an embedding, so the
        frames-by-frames matrix reduces exactly to frames by phonemes, weighted by counts.
        """
        labelled = (phones != NO_PHONE).float()
        chosen = (phones[:, None] == torch.arange(PHONES, device=phones.device)).float()
        cosine = F.normalize(context, dim=-1) @ F.normalize(self.table, dim=-1).T
        similarity = (cosine / TEMPERATURE).exp()
        by_frame = (similarity * chosen.sum(0)).sum(1).clamp(min=1e-12).log()
        by_phoneme = (similarity * labelled[:, None]).sum(0).clamp(min=1e-12).log()
        losses = by_frame * labelled / 2 + (chosen * (by_phoneme / 2 - cosine / TEMPERATURE)).sum(1)
        return losses.sum() / labelled.sum().clamp(min=1)
