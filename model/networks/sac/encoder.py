"""Audio to SAC's symbols: the semantic token, the pitch if the synthesiser needs it, and the acoustic tokens."""

from abc import ABC, abstractmethod
from typing import Generic, TypeAlias

import torch
from torch import Tensor, nn

from contextcodec.model.config import FRAME, SAC_MODES, SacConfig
from contextcodec.model.networks.analysis import Tracked
from contextcodec.model.networks.coded import Encoded
from contextcodec.model.networks.convolutions import Conv
from contextcodec.model.networks.encoder import HearingState, SpectralEncoder
from contextcodec.model.networks.layers import Chain, ChainState, Module, SomeState, norm, with_history
from contextcodec.model.networks.sac.streams import AdapterState, Streams
from contextcodec.model.networks.sac.tokenizer import Tokenizer, TokenizerState
from contextcodec.model.networks.waveform import downsampler, elu_units

STRIDES = {25: (2, 2, 4, 5, 8), 50: (2, 4, 5, 8)}

NetworkState: TypeAlias = tuple[SomeState, AdapterState]
EncoderState: TypeAlias = tuple[NetworkState[SomeState], TokenizerState, Tensor]
"""The last is the audio that waits for its semantic token."""


class DualEncoder(Module, ABC, Generic[SomeState]):
    """Joins the semantic stream to an acoustic front end, whose state is the type's argument."""

    @abstractmethod
    def hearing_state(self, rows: int) -> SomeState: ...

    @abstractmethod
    def hear(self, audio: Tensor, mode: Tensor, state: SomeState) -> tuple[Tensor, Tensor, Tracked | None, SomeState]:
        """As `SpectralEncoder.hear`."""

    def attach(self, config: SacConfig, streams: Streams) -> None:
        self.tokenizer, self.streams = Tokenizer(config.tokenizer, config.tokenizer_frames), streams
        self.wait = config.wait_frames * FRAME

    def initial_state(self, rows: int) -> EncoderState[SomeState]:
        return self.network_state(rows), self.tokenizer.initial_state(rows), self.zeros(rows, self.wait)

    def network_state(self, rows: int) -> NetworkState[SomeState]:
        return self.hearing_state(rows), self.streams.initial_state(rows)

    def forward(
        self, audio: Tensor, token: Tensor, mode: Tensor, state: NetworkState[SomeState]
    ) -> tuple[Encoded, Tensor, NetworkState[SomeState]]:
        """`audio` has already waited for `token`, [rows, frames]. Also returns what `Streams.quantise` left unsaid."""
        latent, pitch_index, tracked, hearing = self.hear(audio, mode, state[0])
        meaning, adapter = self.streams.adapt(token, mode, state[1])
        quantised, unsaid = self.streams.quantise(latent, meaning)
        side = token[..., None] if tracked is None else torch.cat([token[..., None], pitch_index], -1)
        return Encoded(side, quantised, tracked), unsaid, (hearing, adapter)

    def encode(
        self, audio: Tensor, mode: Tensor, state: EncoderState[SomeState]
    ) -> tuple[Tensor, EncoderState[SomeState]]:
        features, tokenizer = self.tokenizer(audio, state[1])
        joined, waiting = with_history(audio, state[2])
        token = self.streams.embeddings.tokens(features) * (mode % 2)
        encoded, _, network = self.forward(joined[:, : audio.shape[1]], token, mode, state[0])
        acoustic = encoded.latent.indices.unflatten(1, (mode.shape[1], -1)).flatten(2)
        return torch.cat([encoded.side, acoustic], -1).int(), (network, tokenizer, waiting)


class SacEncoder(DualEncoder[ChainState]):
    """With the paper's EnCodec-style acoustic encoder."""

    def __init__(self, config: SacConfig, streams: Streams) -> None:
        super().__init__()
        trunk, channels = downsampler(config.encoder_channels, STRIDES[config.tokens_per_second], elu_units)
        self.trunk = Chain(trunk, nn.ELU(), Conv(channels, config.width, 3))
        self.attach(config, streams)

    def hearing_state(self, rows: int) -> ChainState:
        return self.trunk.initial_state(rows)

    def hear(self, audio: Tensor, mode: Tensor, state: ChainState) -> tuple[Tensor, Tensor, Tracked | None, ChainState]:
        latent, state = self.trunk(audio[..., None], state)
        return norm(latent), mode[..., None][..., :0], None, state


class SmallSacEncoder(SpectralEncoder, DualEncoder[HearingState]):
    """With the default model's front end, whose weights it can start from."""

    def __init__(self, config: SacConfig, streams: Streams) -> None:
        super().__init__(config, SAC_MODES)
        self.attach(config, streams)
