"""SAC's symbols to audio. A negative symbol is missing, which is how one stream plays alone."""

from abc import abstractmethod
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from contextcodec.model.config import FRAME, SAC_MODES, SacConfig
from contextcodec.model.networks.coded import Decoded
from contextcodec.model.networks.convolutions import Conv
from contextcodec.model.networks.decoder import BaseDecoder, SpeakingState, SpectralDecoder
from contextcodec.model.networks.fade import Fade
from contextcodec.model.networks.layers import Chain, ChainState, SomeState, Stack, norm, unstack
from contextcodec.model.networks.sac.streams import AdapterState, Streams
from contextcodec.model.networks.waveform import elu_units, to_samples, upsampler

STRIDES = (8, 5, 4, 2)

NetworkState: TypeAlias = tuple[AdapterState, SomeState]


class DualDecoder(BaseDecoder[NetworkState[SomeState]]):
    """Fuses the two streams for a back end, whose methods are as `SpectralDecoder`'s."""

    streams: Streams
    side_symbols: int

    @abstractmethod
    def speaking_state(self, rows: int) -> SomeState: ...

    @abstractmethod
    def speak(
        self, restored: Tensor, pitch_index: Tensor, mode: Tensor, absent: Tensor, lost: Tensor, state: SomeState
    ) -> tuple[Decoded, SomeState]: ...

    def network_state(self, rows: int) -> NetworkState[SomeState]:
        return self.streams.initial_state(rows), self.speaking_state(rows)

    def forward(
        self, side: Tensor, codes: Tensor, mode: Tensor, lost: Tensor, muted: Tensor, state: NetworkState[SomeState]
    ) -> tuple[Decoded, NetworkState[SomeState]]:
        """`lost` frames lack both streams, and `muted` ones the acoustic stream. Both are [rows, frames]."""
        meaning, adapter = self.streams.adapt(torch.where(lost, -1, side[..., 0]), mode, state[0])
        absent, lost = (lost | muted)[..., None].float(), lost[..., None].float()
        codes = unstack(codes.unflatten(1, (mode.shape[1], -1)).flatten(2) * (1 - absent), self.streams.steps)
        fused = self.streams.fuse(meaning, codes)
        decoded, speaking = self.speak(fused, side[..., -1].clamp(min=0), mode, absent, lost, state[1])
        return decoded, (adapter, speaking)

    def restore(
        self, symbols: Tensor, mode: Tensor, lost: Tensor, state: NetworkState[SomeState]
    ) -> tuple[Decoded, NetworkState[SomeState]]:
        side, acoustic = symbols[..., : self.side_symbols].long(), symbols[..., self.side_symbols :].long()
        codes = self.streams.look_up(unstack(acoustic.clamp(min=0), self.streams.steps))
        return self.forward(side, codes, mode, lost, acoustic[..., 0] < 0, state)


class WaveformState(NamedTuple):
    prenet: ChainState
    body: ChainState
    presence: Tensor


class SacDecoder(DualDecoder[WaveformState]):
    """With the paper's ConvNeXt prenet at 50 steps a second, and a decoder that mirrors the encoder."""

    def __init__(self, config: SacConfig, streams: Streams) -> None:
        super().__init__()
        width, channels = config.width, config.decoder_channels
        self.streams, self.side_symbols, self.fade = streams, 1, Fade(FRAME)
        self.factor = 2 // streams.steps
        self.upsample, self.prenet = nn.Linear(width, self.factor * width), Stack(width, sum(config.decoder_depths))
        stages = (upsampler(channels >> i, stride, elu_units) for i, stride in enumerate(STRIDES))
        self.body = Chain(Conv(width, channels, 7), nn.ELU(), *stages, to_samples(channels >> len(STRIDES)))

    def speaking_state(self, rows: int) -> WaveformState:
        prenet, body = self.prenet.initial_state(rows), self.body.initial_state(rows)
        return WaveformState(prenet, body, self.fade.initial_state(rows))

    def speak(
        self, restored: Tensor, pitch_index: Tensor, mode: Tensor, absent: Tensor, lost: Tensor, state: WaveformState
    ) -> tuple[Decoded, WaveformState]:
        fused, prenet = self.prenet(unstack(self.upsample(restored), self.factor), state.prenet)
        fused = norm(fused)
        audio, body = self.body(fused, state.body)
        fade, presence = self.fade(lost, state.presence)
        return Decoded((audio * fade)[..., 0], fused, fade), WaveformState(prenet, body, presence)


class SmallSacDecoder(SpectralDecoder[NetworkState[SpeakingState]], DualDecoder[SpeakingState]):
    """With the default model's stages as the prenet, and its synthesiser."""

    def __init__(self, config: SacConfig, streams: Streams) -> None:
        super().__init__(config, SAC_MODES, injection=False)
        self.streams, self.side_symbols = streams, 2
