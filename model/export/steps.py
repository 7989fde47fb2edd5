"""The encoder and the decoder with the inputs and outputs that `streaming/bundle.py` specifies."""

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from contextcodec.model.config import FRAME, LATENT_SYMBOLS, PHASES
from contextcodec.model.decoder import Decoder
from contextcodec.model.encoder import Encoder
from contextcodec.model.layers import State

KINDS = {"state": torch.float32, "history": torch.uint8}


class Step(nn.Module):
    """`frames` frames for each row, with the model's nested state as one vector of each of KINDS."""

    def __init__(self, initial: State, frames: int) -> None:
        super().__init__()
        leaves, self.layout = tree_flatten(initial)
        self.frames, self.leaves = frames, [(leaf.dtype, leaf.shape[1:]) for leaf in leaves]
        self.sizes = {kind: [shape.numel() for dtype, shape in self.leaves if dtype == kind] for kind in KINDS.values()}

    def example(self, rows: int) -> dict[str, Tensor]:
        position = {name: torch.zeros(rows, dtype=torch.int32) for name in ("phase", "rate")}
        return position | {name: torch.zeros(rows, self.size(name), dtype=kind) for name, kind in KINDS.items()}

    def size(self, name: str) -> int:
        return sum(self.sizes[KINDS[name]])

    def unpack(self, *vectors: Tensor) -> State:
        parts = {vector.dtype: iter(vector.split(self.sizes[vector.dtype], 1)) for vector in vectors}
        return tree_unflatten([next(parts[kind]).reshape(-1, *shape) for kind, shape in self.leaves], self.layout)

    def pack(self, state: State) -> list[Tensor]:
        leaves = [leaf.flatten(1) for leaf in tree_leaves(state)]
        return [torch.cat([leaf for leaf in leaves if leaf.dtype == kind], 1) for kind in KINDS.values()]

    def mode(self, phase: Tensor, rate: Tensor) -> Tensor:
        return (rate * PHASES + phase).long()[:, None] + torch.arange(self.frames) % PHASES


class EncoderStep(Step):
    output = "symbols"

    def __init__(self, encoder: Encoder, frames: int) -> None:
        super().__init__(encoder.initial_state(1), frames)
        self.encoder = encoder

    def example(self, rows: int) -> dict[str, Tensor]:
        return {"audio": torch.zeros(rows * self.frames, FRAME), **super().example(rows)}

    def forward(self, audio: Tensor, phase: Tensor, rate: Tensor, state: Tensor, history: Tensor) -> list[Tensor]:
        audio = audio.reshape(-1, self.frames * FRAME)
        symbols, after = self.encoder.encode(audio, self.mode(phase, rate), self.unpack(state, history))
        return [symbols.flatten(0, 1), *self.pack(after)]


class DecoderStep(Step):
    output = "audio"

    def __init__(self, decoder: Decoder, frames: int) -> None:
        super().__init__(decoder.initial_state(1), frames)
        self.decoder = decoder

    def example(self, rows: int) -> dict[str, Tensor]:
        symbols = torch.zeros(rows * self.frames, 1 + LATENT_SYMBOLS, dtype=torch.int32)
        return {"symbols": symbols, "lost": torch.zeros(len(symbols), dtype=torch.bool), **super().example(rows)}

    def forward(
        self, symbols: Tensor, lost: Tensor, phase: Tensor, rate: Tensor, state: Tensor, history: Tensor
    ) -> list[Tensor]:
        symbols, lost = symbols.reshape(-1, self.frames, symbols.shape[1]), lost.reshape(-1, self.frames)
        audio, after = self.decoder.decode(symbols, self.mode(phase, rate), lost, self.unpack(state, history))
        return [audio.reshape(-1, FRAME), *self.pack(after)]
