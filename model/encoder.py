"""Audio to symbols: the front end, a shared trunk, acoustic and context heads, and the quantisers."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from contextcodec.model.analysis import FEATURES, Analysis, Tracked
from contextcodec.model.config import SUBFRAMES, ModelConfig
from contextcodec.model.layers import Module, Stack, State, norm
from contextcodec.model.pitch_coder import PitchCoder, tone_features
from contextcodec.model.refiner import Refiner


class Encoded(NamedTuple):
    pitch_index: Tensor
    codes: Tensor
    tracked: Tracked


class Encoder(Module):
    def __init__(self, config: ModelConfig, refiner: Refiner) -> None:
        super().__init__()
        width = config.width
        self.analysis, self.pitch_coder, self.refiner = Analysis(config.pitch_width), PitchCoder(), refiner
        self.entry = nn.Linear(FEATURES, width)
        self.side = nn.Linear(3 + SUBFRAMES + len(refiner.choice), width)
        self.trunk = Stack(width, config.encoder_depth)
        self.acoustic, self.acoustic_out = Stack(width, 1, grow=2), nn.Linear(width, width // 2)
        self.context, self.context_out = Stack(width, 1, grow=2), nn.Linear(width, width // 2)

    def initial_state(self, rows: int) -> State:
        parts = self.analysis, self.pitch_coder, self.trunk, self.acoustic, self.context, self.refiner
        return [*(part.initial_state(rows) for part in parts), self.zeros(rows, 1, 1)]

    def forward(self, audio: Tensor, mode: Tensor, state: State) -> tuple[Encoded, State]:
        """`audio` is [rows, samples]: one frame, or whole blocks. `mode` is [rows, frames]."""
        front, chain, trunk, acoustic, context, phases, last_pitch = state
        heard, front = self.analysis(audio, front)
        pitch_index, coded, chain = self.pitch_coder(heard.pitch, heard.voicing, mode, chain)
        tone, last_pitch = tone_features(coded, last_pitch)
        missed = ((heard.pitch - coded) * 15).tanh() * heard.voicing * 2  # the latent may correct the pitch
        side = torch.cat([tone, missed, self.refiner.choice[mode]], -1)
        shared, trunk = self.trunk(self.entry(heard.features) + self.side(side), trunk)
        sound, acoustic = self.acoustic(shared, acoustic)
        content, context = self.context(shared, context)
        latent = norm(torch.cat([self.acoustic_out(sound), self.context_out(content)], -1))
        codes, phases = self.refiner.quantise(latent, mode, phases)
        return Encoded(pitch_index, codes, heard.tracked), [front, chain, trunk, acoustic, context, phases, last_pitch]

    def encode(self, audio: Tensor, mode: Tensor, state: State) -> tuple[Tensor, State]:
        """Integer symbols, [rows, frames, 1 + LATENT_SYMBOLS]: the pitch's, then the latent's."""
        encoded, state = self.forward(audio, mode, state)
        indices = self.refiner.to_indices(encoded.codes, mode)
        return torch.cat([encoded.pitch_index[..., None].int(), indices.int()], -1), state
