"""The context-guided decoder: an enhancer, then upsampling stages into each of which the context is injected."""

import math
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from contextcodec.model.config import FRAME, PaperConfig
from contextcodec.model.networks.coded import Decoded, context_of
from contextcodec.model.networks.convolutions import Conv, Snake
from contextcodec.model.networks.decoder import BaseDecoder
from contextcodec.model.networks.fade import Fade
from contextcodec.model.networks.layers import Chain, ChainState, Module, delayed
from contextcodec.model.networks.paper.encoder import STRIDES
from contextcodec.model.networks.paper.pooling import GlobalGate
from contextcodec.model.networks.refiner import Refiner, RefinerState
from contextcodec.model.networks.waveform import snake_units, to_samples, upsampler

POOLED_FRAMES = 32

InjectionState: TypeAlias = tuple[Tensor, ChainState]


class EnhancerState(NamedTuple):
    gate: Tensor
    local: ChainState
    fuse: ChainState


class NetworkState(NamedTuple):
    refiner: RefinerState
    enhancer: EnhancerState
    last: ChainState
    presence: Tensor
    stages: list[ChainState]
    injections: list[InjectionState]


class Enhancer(Module):
    """The context modulates the acoustic half along a global path and a local one, which are then fused."""

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.gate = GlobalGate(width, POOLED_FRAMES)
        self.local = Chain(Conv(width, width, 3), Snake(width), nn.Linear(width, width))
        self.fuse = Chain(nn.Linear(2 * width, outputs), Snake(outputs), Conv(outputs, outputs, 3), Snake(outputs))

    def initial_state(self, rows: int) -> EnhancerState:
        return EnhancerState(self.gate.initial_state(rows), *(x.initial_state(rows) for x in (self.local, self.fuse)))

    def forward(self, latent: Tensor, state: EnhancerState) -> tuple[Tensor, EnhancerState]:
        acoustic, context = latent.chunk(2, -1)
        gate, pooled = self.gate(context, state.gate)
        residual, local = self.local(context, state.local)
        x, fuse = self.fuse(torch.cat([acoustic * gate, acoustic + residual], -1), state.fuse)
        return x, EnhancerState(pooled, local, fuse)


class Injection(Module):
    """Into a stage with `steps` steps a frame. Over a frame, the context glides from the last frame's to its own."""

    def __init__(self, width: int, context: int, steps: int) -> None:
        super().__init__()
        self.project, self.gate = nn.Linear(context, width), nn.Linear(width, width)
        self.fuse = Chain(Conv(2 * width, width, 3), Snake(width), nn.Linear(width, width))
        self.glide = self.constant(torch.arange(1, steps + 1)[:, None] / steps)

    def initial_state(self, rows: int) -> InjectionState:
        return self.zeros(rows, 1, self.gate.in_features), self.fuse.initial_state(rows)

    def forward(self, x: Tensor, context: Tensor, state: InjectionState) -> tuple[Tensor, InjectionState]:
        now = self.project(context)  # Before the interpolation it gives the same, and costs less.
        before, last = delayed(now, state[0])
        guide = (before[:, :, None] + (now - before)[:, :, None] * self.glide).flatten(1, 2)
        fused, history = self.fuse(torch.cat([x, guide], -1), state[1])
        return x + self.gate(guide).sigmoid() * fused, (last, history)


class PaperDecoder(BaseDecoder[NetworkState]):
    def __init__(self, config: PaperConfig, refiner: Refiner) -> None:
        super().__init__()
        channels, context, strides = config.decoder_channels, config.width // 2, STRIDES[::-1]
        self.refiner, self.enhancer, self.fade = refiner, Enhancer(context, channels), Fade(FRAME)
        self.stages: Any = nn.ModuleList(upsampler(channels >> i, s, snake_units) for i, s in enumerate(strides))
        self.injections: Any = nn.ModuleList(
            Injection(channels >> i, context, math.prod(strides[:i]))
            for i in range(1, len(strides) + 1)
            if config.injection
        )
        self.last = to_samples(channels >> len(strides))

    def network_state(self, rows: int) -> NetworkState:
        stages, injections = ([part.initial_state(rows) for part in parts] for parts in (self.stages, self.injections))
        refiner, enhancer = self.refiner.initial_state(rows), self.enhancer.initial_state(rows)
        last, presence = self.last.initial_state(rows), self.fade.initial_state(rows)
        return NetworkState(refiner, enhancer, last, presence, stages, injections)

    def forward(
        self, side: Tensor, codes: Tensor, mode: Tensor, lost: Tensor, state: NetworkState
    ) -> tuple[Decoded, NetworkState]:
        """There are no `side` symbols. `lost` is [rows, frames]; a lost frame's codes are ignored."""
        lost, stages, injections = lost[..., None].float(), list(state.stages), list(state.injections)
        restored, phases = self.refiner.restore(codes * (1 - lost), mode, state.refiner)
        x, enhancer = self.enhancer(restored, state.enhancer)
        for number, stage in enumerate(self.stages):
            x, stages[number] = stage(x, stages[number])
            if self.injections:
                x, injections[number] = self.injections[number](x, context_of(restored), injections[number])
        audio, last = self.last(x, state.last)
        fade, presence = self.fade(lost, state.presence)
        decoded = Decoded((audio * fade)[..., 0], context_of(restored), fade)
        return decoded, NetworkState(phases, enhancer, last, presence, stages, injections)

    def restore(self, symbols: Tensor, mode: Tensor, lost: Tensor, state: NetworkState) -> tuple[Decoded, NetworkState]:
        return self.forward(symbols[..., :0], self.refiner.quantiser.look_up(symbols, mode), mode, lost, state)
