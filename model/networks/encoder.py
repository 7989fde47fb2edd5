"""Audio to symbols: the front end, a shared trunk, acoustic and context heads, and the quantisers."""

from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from contextcodec.model.config import SUBFRAMES, ModelConfig, SacConfig
from contextcodec.model.networks.analysis import FEATURES, Analysis, AnalysisState, Tracked
from contextcodec.model.networks.coded import Encoded
from contextcodec.model.networks.fake_quant import NORMALISED, SIGNED, GridLinear
from contextcodec.model.networks.layers import ChainState, Module, Stack, norm
from contextcodec.model.networks.pitch_coder import TONE_FEATURES, PitchCoder, PitchState
from contextcodec.model.networks.refiner import Refiner, RefinerState


class HearingState(NamedTuple):
    analysis: AnalysisState
    pitch_coder: PitchState
    trunk: ChainState
    acoustic: ChainState
    context: ChainState
    pitch: Tensor


EncoderState: TypeAlias = tuple[HearingState, RefinerState]


class SpectralEncoder(Module):
    """Everything before the latent's quantiser. `audio` is [rows, samples], and `mode` is [rows, frames]."""

    def __init__(self, config: ModelConfig | SacConfig, modes: int) -> None:
        super().__init__()
        width = config.width
        self.analysis, self.pitch_coder = Analysis(config.pitch_width), PitchCoder(config.pitch_bits)
        self.entry = GridLinear(FEATURES, width, SIGNED)
        self.side = nn.Linear(TONE_FEATURES + SUBFRAMES + modes, width)
        self.trunk = Stack(width, config.encoder_depth, memory=True)
        self.acoustic, self.acoustic_out = Stack(width, 1, grow=2), GridLinear(width, width // 2, NORMALISED)
        self.context, self.context_out = Stack(width, 1, grow=2), GridLinear(width, width // 2, NORMALISED)
        self.choice = self.constant(torch.eye(modes))

    def hearing_state(self, rows: int) -> HearingState:
        front, chain = self.analysis.initial_state(rows), self.pitch_coder.initial_state(rows)
        trunk, acoustic, context = (stack.initial_state(rows) for stack in (self.trunk, self.acoustic, self.context))
        return HearingState(front, chain, trunk, acoustic, context, self.zeros(rows, 1, 1))

    def hear(
        self, audio: Tensor, mode: Tensor, state: HearingState
    ) -> tuple[Tensor, Tensor, Tracked | None, HearingState]:
        """The latent, the pitch's symbol as [rows, frames, 1], and the tracker's output."""
        heard, front = self.analysis(audio, state.analysis)
        pitch_index, coded, chain = self.pitch_coder(heard.pitch, heard.voicing, mode, state.pitch_coder)
        tone, last_pitch = self.pitch_coder.features(coded, state.pitch)
        missed = ((heard.pitch - coded) * 15).tanh() * heard.voicing * 2  # the latent may correct the pitch
        side = torch.cat([tone, missed, self.choice[mode]], -1)
        shared, trunk = self.trunk(self.entry(heard.features) + self.side(side), state.trunk)
        sound, acoustic = self.acoustic(shared, state.acoustic)
        content, context = self.context(shared, state.context)
        latent = norm(torch.cat([self.acoustic_out(norm(sound)), self.context_out(norm(content))], -1))
        state = HearingState(front, chain, trunk, acoustic, context, last_pitch)
        return latent, pitch_index[..., None], heard.tracked, state


class Encoder(SpectralEncoder):
    def __init__(self, config: ModelConfig, refiner: Refiner) -> None:
        super().__init__(config, config.wire().modes)
        self.refiner = refiner

    def initial_state(self, rows: int) -> EncoderState:
        return self.hearing_state(rows), self.refiner.initial_state(rows)

    def forward(self, audio: Tensor, mode: Tensor, state: EncoderState) -> tuple[Encoded, EncoderState]:
        """From one frame, or whole blocks."""
        latent, pitch_index, tracked, hearing = self.hear(audio, mode, state[0])
        quantised, phases = self.refiner.quantise(latent, mode, state[1])
        return Encoded(pitch_index, quantised, tracked), (hearing, phases)

    def encode(self, audio: Tensor, mode: Tensor, state: EncoderState) -> tuple[Tensor, EncoderState]:
        """Integer symbols, [rows, frames, symbols]: the pitch's, then the latent's."""
        encoded, state = self.forward(audio, mode, state)
        return torch.cat([encoded.side, encoded.latent.indices], -1).int(), state
