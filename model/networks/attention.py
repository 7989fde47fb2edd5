"""Causal attention over a bounded window, and the Transformer layer of ContextCodec's context head."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from contextcodec.model.networks.layers import Module, with_history

ROTARY_BASE = 10000


class Cache(NamedTuple):
    keys: Tensor
    values: Tensor
    real: Tensor  # a one for each step that has been


class Window(Module):
    """Each step attends to the last `steps`, itself included, with rotary positions.

    The cache holds keys as they came, and positions count from its start. So no number grows with the stream.
    """

    def __init__(self, width: int, heads: int, steps: int) -> None:
        super().__init__()
        self.heads, self.steps = heads, steps
        self.turns = self.constant(ROTARY_BASE ** -torch.arange(0, 1, 2 * heads / width))

    def initial_state(self, rows: int) -> Cache:
        width = 2 * self.heads * len(self.turns)
        return Cache(*(self.zeros(rows, self.steps - 1, size) for size in (width, width, 1)))

    def forward(self, query: Tensor, key: Tensor, value: Tensor, state: Cache) -> tuple[Tensor, Cache]:
        news = key, value, torch.ones_like(key[..., :1])
        (key, value, real), kept = zip(*map(with_history, news, state), strict=True)
        place = torch.arange(key.shape[1], device=key.device)
        age = place[self.steps - 1 :, None] - place
        barred = 1e4 * ((age < 0) | (age >= self.steps)).float() + 1e4 * (1 - real.mT)
        angle = place[:, None].float() * self.turns
        query, key, value = (x.unflatten(-1, (self.heads, -1)).transpose(1, 2) for x in (query, key, value))
        scores = _rotated(query, angle[self.steps - 1 :]) @ _rotated(key, angle).mT * key.shape[-1] ** -0.5
        return ((scores - barred[:, None]).softmax(-1) @ value).transpose(1, 2).flatten(2), Cache(*kept)


def _rotated(x: Tensor, angle: Tensor) -> Tensor:
    (first, second), cos, sin = x.chunk(2, -1), angle.cos(), angle.sin()
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


class TransformerLayer(Module):
    def __init__(self, width: int, heads: int, steps: int) -> None:
        super().__init__()
        self.window = Window(width, heads, steps)
        self.split = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.norm, self.up, self.down = nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def initial_state(self, rows: int) -> Cache:
        return self.window.initial_state(rows)

    def forward(self, x: Tensor, state: Cache) -> tuple[Tensor, Cache]:
        query, key, value = self.split(x).chunk(3, -1)
        seen, state = self.window(query, key, value, state)
        x = x + self.merge(seen)
        return x + self.down(F.gelu(self.up(self.norm(x)))), state
