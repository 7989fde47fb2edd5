"""The encoder and the decoder with the inputs and outputs that `streaming/codec/bundle.py` specifies."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from contextcodec.model.codec import Codec
from contextcodec.model.config import FRAME, PHASES
from contextcodec.model.networks.layers import State

KINDS = {"state": torch.float32, "history": torch.uint8}


class Step(nn.Module):
    """`frames` frames for each row, with the model's nested state as one vector of each of KINDS."""

    def __init__(self, initial: State, frames: int) -> None:
        super().__init__()
        # A model with no history in bytes gets one idle byte, so that every bundle has the same inputs.
        idle = all(leaf.dtype != torch.uint8 for leaf in tree_leaves(initial))
        leaves, self.layout = tree_flatten([initial, [torch.zeros(1, 1, dtype=torch.uint8)] * idle])
        self.frames, self.leaves = frames, [(leaf.dtype, leaf.shape[1:]) for leaf in leaves]
        self.sizes = {kind: [shape.numel() for dtype, shape in self.leaves if dtype == kind] for kind in KINDS.values()}

    def example(self, rows: int) -> dict[str, Tensor]:
        position = {name: torch.zeros(rows, dtype=torch.int32) for name in ("phase", "rate")}
        return position | {name: torch.zeros(rows, self.size(name), dtype=kind) for name, kind in KINDS.items()}

    def size(self, name: str) -> int:
        return sum(self.sizes[KINDS[name]])

    def unpack(self, *vectors: Tensor) -> Any:
        parts = {vector.dtype: iter(vector.split(self.sizes[vector.dtype], 1)) for vector in vectors}
        return tree_unflatten([next(parts[kind]).reshape(-1, *shape) for kind, shape in self.leaves], self.layout)

    def pack(self, state: State) -> list[Tensor]:
        leaves = [leaf.flatten(1) for leaf in tree_leaves(state)]
        return [torch.cat([leaf for leaf in leaves if leaf.dtype == kind], 1) for kind in KINDS.values()]

    def mode(self, phase: Tensor, rate: Tensor) -> Tensor:
        return (rate * PHASES + phase).long()[:, None] + torch.arange(self.frames) % PHASES


class EncoderStep(Step):
    output = "symbols"

    def __init__(self, codec: Codec, frames: int) -> None:
        super().__init__(codec.encoder.initial_state(1), frames)
        self.encoder = codec.encoder

    def example(self, rows: int) -> dict[str, Tensor]:
        return {"audio": torch.zeros(rows * self.frames, FRAME), **super().example(rows)}

    def forward(self, audio: Tensor, phase: Tensor, rate: Tensor, state: Tensor, history: Tensor) -> list[Tensor]:
        audio = audio.reshape(-1, self.frames * FRAME)
        before, idle = self.unpack(state, history)
        symbols, after = self.encoder.encode(audio, self.mode(phase, rate), before)
        return [symbols.flatten(0, 1), *self.pack([after, idle])]


class DecoderStep(Step):
    output = "audio"

    def __init__(self, codec: Codec, frames: int) -> None:
        super().__init__(codec.decoder.initial_state(1), frames)
        self.decoder, self.symbols = codec.decoder, codec.wire.symbols

    def example(self, rows: int) -> dict[str, Tensor]:
        symbols = torch.zeros(rows * self.frames, self.symbols, dtype=torch.int32)
        return {"symbols": symbols, "lost": torch.zeros(len(symbols), dtype=torch.bool), **super().example(rows)}

    def forward(
        self, symbols: Tensor, lost: Tensor, phase: Tensor, rate: Tensor, state: Tensor, history: Tensor
    ) -> list[Tensor]:
        symbols, lost = symbols.reshape(-1, self.frames, symbols.shape[1]), lost.reshape(-1, self.frames)
        before, idle = self.unpack(state, history)
        audio, after = self.decoder.decode(symbols, self.mode(phase, rate), lost, before)
        return [audio.reshape(-1, FRAME), *self.pack([after, idle])]
