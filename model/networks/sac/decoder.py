"""SAC's symbols to audio. A negative symbol is missing, which is how one stream plays alone."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from contextcodec.model.config import FRAME, SAC_PITCH_BITS, SacConfig
from contextcodec.model.networks.coded import Decoded
from contextcodec.model.networks.convolutions import Conv
from contextcodec.model.networks.decoder import SpectralDecoder
from contextcodec.model.networks.fade import Fade
from contextcodec.model.networks.layers import Chain, Module, Stack, State, norm, unstack
from contextcodec.model.networks.pitch_coder import PitchCoder
from contextcodec.model.networks.sac.streams import Streams
from contextcodec.model.networks.waveform import elu_units, to_samples, upsampler

STRIDES = (8, 5, 4, 2)


class DualDecoder(Module, ABC):
    """Fuses the two streams for a back end, whose methods are as `SpectralDecoder`'s."""

    streams: Streams
    side_symbols: int

    @abstractmethod
    def speaking_state(self, rows: int) -> State: ...

    @abstractmethod
    def speak(
        self, restored: Tensor, pitch_index: Tensor, mode: Tensor, absent: Tensor, lost: Tensor, state: State
    ) -> tuple[Decoded, State]: ...

    def sound_state(self, rows: int) -> State:
        return []

    def sound(self, decoded: Decoded, state: State) -> tuple[Any, State]:
        return decoded.sound, state

    def initial_state(self, rows: int) -> State:
        return [self.network_state(rows), self.sound_state(rows)]

    def network_state(self, rows: int) -> State:
        return [self.streams.initial_state(rows), self.speaking_state(rows)]

    def forward(
        self, side: Tensor, codes: Tensor, mode: Tensor, lost: Tensor, muted: Tensor, state: State
    ) -> tuple[Decoded, State]:
        """`lost` frames lack both streams, and `muted` ones the acoustic stream. Both are [rows, frames]."""
        meaning, adapter = self.streams.adapt(torch.where(lost, -1, side[..., 0]), mode, state[0])
        absent, lost = (lost | muted)[..., None].float(), lost[..., None].float()
        codes = unstack(codes.unflatten(1, (mode.shape[1], -1)).flatten(2) * (1 - absent), self.streams.steps)
        fused = self.streams.fuse(meaning, codes)
        decoded, speaking = self.speak(fused, side[..., -1].clamp(min=0), mode, absent, lost, state[1])
        return decoded, [adapter, speaking]

    def restore(self, symbols: Tensor, mode: Tensor, lost: Tensor, state: State) -> tuple[Decoded, State]:
        side, acoustic = symbols[..., : self.side_symbols].long(), symbols[..., self.side_symbols :].long()
        codes = self.streams.look_up(unstack(acoustic.clamp(min=0), self.streams.steps))
        return self.forward(side, codes, mode, lost, acoustic[..., 0] < 0, state)

    def decode(self, symbols: Tensor, mode: Tensor, lost: Tensor, state: State) -> tuple[Tensor, State]:
        decoded, network = self.restore(symbols, mode, lost, state[0])
        audio, sound = self.sound(decoded, state[1])
        return audio, [network, sound]


class SacDecoder(DualDecoder):
    """With the paper's ConvNeXt prenet at 50 steps a second, and a decoder that mirrors the encoder."""

    def __init__(self, config: SacConfig, streams: Streams) -> None:
        super().__init__()
        width, channels = config.width, config.decoder_channels
        self.streams, self.side_symbols, self.fade = streams, 1, Fade(FRAME)
        self.factor = 2 // streams.steps
        self.upsample, self.prenet = nn.Linear(width, self.factor * width), Stack(width, sum(config.decoder_depths))
        stages = (upsampler(channels >> i, stride, elu_units) for i, stride in enumerate(STRIDES))
        self.body = Chain(Conv(width, channels, 7), nn.ELU(), *stages, to_samples(channels >> len(STRIDES)))

    def speaking_state(self, rows: int) -> State:
        return [part.initial_state(rows) for part in (self.prenet, self.body, self.fade)]

    def speak(
        self, restored: Tensor, pitch_index: Tensor, mode: Tensor, absent: Tensor, lost: Tensor, state: State
    ) -> tuple[Decoded, State]:
        fused, prenet = self.prenet(unstack(self.upsample(restored), self.factor), state[0])
        fused = norm(fused)
        audio, body = self.body(fused, state[1])
        fade, presence = self.fade(lost, state[2])
        return Decoded((audio * fade)[..., 0], fused, fade), [prenet, body, presence]


class SmallSacDecoder(SpectralDecoder, DualDecoder):
    """With the default model's stages as the prenet, and its synthesiser."""

    def __init__(self, config: SacConfig, streams: Streams) -> None:
        super().__init__(config, PitchCoder(SAC_PITCH_BITS), injection=False)
        self.streams, self.side_symbols = streams, 2
