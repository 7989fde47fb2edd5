"""Audio to symbols: the front end, a shared trunk, acoustic and context heads, and the quantisers."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from contextcodec.model.analysis import FEATURES, Analysis, Tracked
from contextcodec.model.config import MODES, SUBFRAMES, ModelConfig
from contextcodec.model.grids import NORMALISED, SIGNED, GridLinear
from contextcodec.model.layers import Module, Stack, State, norm
from contextcodec.model.pitch_coder import TONE_FEATURES, PitchCoder
from contextcodec.model.refiner import Quantised, Refiner


class Encoded(NamedTuple):
    pitch_index: Tensor
    latent: Quantised
    tracked: Tracked


class Encoder(Module):
    def __init__(self, config: ModelConfig, refiner: Refiner) -> None:
        super().__init__()
        width = config.width
        self.analysis, self.pitch_coder, self.refiner = Analysis(config.pitch_width), PitchCoder(), refiner
        self.entry = GridLinear(FEATURES, width, SIGNED)
        self.side = nn.Linear(TONE_FEATURES + SUBFRAMES + MODES, width)
        self.trunk = Stack(width, config.encoder_depth, memory=True)
        self.acoustic, self.acoustic_out = Stack(width, 1, grow=2), GridLinear(width, width // 2, NORMALISED)
        self.context, self.context_out = Stack(width, 1, grow=2), GridLinear(width, width // 2, NORMALISED)

    def initial_state(self, rows: int) -> State:
        parts = self.analysis, self.pitch_coder, self.trunk, self.acoustic, self.context, self.refiner
        return [*(part.initial_state(rows) for part in parts), self.zeros(rows, 1, 1)]

    def forward(self, audio: Tensor, mode: Tensor, state: State) -> tuple[Encoded, State]:
        """`audio` is [rows, samples]: one frame, or whole blocks. `mode` is [rows, frames]."""
        front, chain, trunk, acoustic, context, phases, last_pitch = state
        heard, front = self.analysis(audio, front)
        pitch_index, coded, chain = self.pitch_coder(heard.pitch, heard.voicing, mode, chain)
        tone, last_pitch = self.pitch_coder.features(coded, last_pitch)
        missed = ((heard.pitch - coded) * 15).tanh() * heard.voicing * 2  # the latent may correct the pitch
        side = torch.cat([tone, missed, self.refiner.quantiser.choice[mode]], -1)
        shared, trunk = self.trunk(self.entry(heard.features) + self.side(side), trunk)
        sound, acoustic = self.acoustic(shared, acoustic)
        content, context = self.context(shared, context)
        latent = norm(torch.cat([self.acoustic_out(norm(sound)), self.context_out(norm(content))], -1))
        quantised, phases = self.refiner.quantise(latent, mode, phases)
        state = [front, chain, trunk, acoustic, context, phases, last_pitch]
        return Encoded(pitch_index, quantised, heard.tracked), state

    def encode(self, audio: Tensor, mode: Tensor, state: State) -> tuple[Tensor, State]:
        """Integer symbols, [rows, frames, 1 + LATENT_SYMBOLS]: the pitch's, then the latent's."""
        encoded, state = self.forward(audio, mode, state)
        return torch.cat([encoded.pitch_index[..., None], encoded.latent.indices], -1).int(), state
