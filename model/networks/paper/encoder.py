"""The waveform encoder, with a convolutional acoustic head and a Transformer context head."""

from typing import NamedTuple

import torch
from torch import Tensor

from contextcodec.model.config import PaperConfig
from contextcodec.model.networks.attention import TransformerLayer
from contextcodec.model.networks.coded import Encoded
from contextcodec.model.networks.convolutions import Conv, Snake
from contextcodec.model.networks.layers import Chain, ChainState, Module, norm
from contextcodec.model.networks.refiner import Refiner, RefinerState
from contextcodec.model.networks.waveform import downsampler, snake_units

STRIDES = (4, 4, 5, 8)


class EncoderState(NamedTuple):
    trunk: ChainState
    acoustic: ChainState
    context: ChainState
    refiner: RefinerState


class PaperEncoder(Module):
    def __init__(self, config: PaperConfig, refiner: Refiner) -> None:
        super().__init__()
        self.trunk, channels = downsampler(config.encoder_channels, STRIDES, snake_units)
        width, heads, frames = config.width // 2, config.attention_heads, config.attention_frames
        layers = (TransformerLayer(width, heads, frames) for _ in range(config.attention_layers))
        self.acoustic = Chain(Snake(channels), Conv(channels, width, 3))
        self.context = Chain(Snake(channels), Conv(channels, width, 3), *layers)
        self.refiner = refiner

    def initial_state(self, rows: int) -> EncoderState:
        trunk, acoustic, context = (chain.initial_state(rows) for chain in (self.trunk, self.acoustic, self.context))
        return EncoderState(trunk, acoustic, context, self.refiner.initial_state(rows))

    def forward(self, audio: Tensor, mode: Tensor, state: EncoderState) -> tuple[Encoded, EncoderState]:
        shared, trunk = self.trunk(audio[..., None], state.trunk)
        sound, acoustic = self.acoustic(shared, state.acoustic)
        content, context = self.context(shared, state.context)
        quantised, phases = self.refiner.quantise(torch.cat([norm(sound), norm(content)], -1), mode, state.refiner)
        return Encoded(quantised.indices[..., :0], quantised, None), EncoderState(trunk, acoustic, context, phases)

    def encode(self, audio: Tensor, mode: Tensor, state: EncoderState) -> tuple[Tensor, EncoderState]:
        encoded, state = self.forward(audio, mode, state)
        return encoded.latent.indices.int(), state
