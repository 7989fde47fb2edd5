"""Audio to symbols: the front end, a shared trunk, acoustic and context heads, and the quantisers."""

import torch
from torch import Tensor, nn

from contextcodec.model.config import MODES, SUBFRAMES, ModelConfig, SpectralSizes
from contextcodec.model.networks.analysis import FEATURES, Analysis, Tracked
from contextcodec.model.networks.coded import Encoded
from contextcodec.model.networks.fake_quant import NORMALISED, SIGNED, GridLinear
from contextcodec.model.networks.layers import Module, Stack, State, norm
from contextcodec.model.networks.pitch_coder import TONE_FEATURES, PitchCoder
from contextcodec.model.networks.refiner import Refiner


class SpectralEncoder(Module):
    """Everything before the latent's quantiser. `audio` is [rows, samples], and `mode` is [rows, frames]."""

    def __init__(self, sizes: SpectralSizes, pitch_coder: PitchCoder) -> None:
        super().__init__()
        width = sizes.width
        self.analysis, self.pitch_coder = Analysis(sizes.pitch_width), pitch_coder
        self.entry = GridLinear(FEATURES, width, SIGNED)
        self.side = nn.Linear(TONE_FEATURES + SUBFRAMES + MODES, width)
        self.trunk = Stack(width, sizes.encoder_depth, memory=True)
        self.acoustic, self.acoustic_out = Stack(width, 1, grow=2), GridLinear(width, width // 2, NORMALISED)
        self.context, self.context_out = Stack(width, 1, grow=2), GridLinear(width, width // 2, NORMALISED)
        self.choice = self.constant(torch.eye(MODES))

    def hearing_state(self, rows: int) -> State:
        parts = self.analysis, self.pitch_coder, self.trunk, self.acoustic, self.context
        return [*(part.initial_state(rows) for part in parts), self.zeros(rows, 1, 1)]

    def hear(self, audio: Tensor, mode: Tensor, state: State) -> tuple[Tensor, Tensor, Tracked | None, State]:
        """The latent, the pitch's symbol as [rows, frames, 1], and the tracker's output."""
        front, chain, trunk, acoustic, context, last_pitch = state
        heard, front = self.analysis(audio, front)
        pitch_index, coded, chain = self.pitch_coder(heard.pitch, heard.voicing, mode, chain)
        tone, last_pitch = self.pitch_coder.features(coded, last_pitch)
        missed = ((heard.pitch - coded) * 15).tanh() * heard.voicing * 2  # the latent may correct the pitch
        side = torch.cat([tone, missed, self.choice[mode]], -1)
        shared, trunk = self.trunk(self.entry(heard.features) + self.side(side), trunk)
        sound, acoustic = self.acoustic(shared, acoustic)
        content, context = self.context(shared, context)
        latent = norm(torch.cat([self.acoustic_out(norm(sound)), self.context_out(norm(content))], -1))
        return latent, pitch_index[..., None], heard.tracked, [front, chain, trunk, acoustic, context, last_pitch]


class Encoder(SpectralEncoder):
    def __init__(self, config: ModelConfig, refiner: Refiner) -> None:
        super().__init__(config, PitchCoder())
        self.refiner = refiner

    def initial_state(self, rows: int) -> State:
        return [self.hearing_state(rows), self.refiner.initial_state(rows)]

    def forward(self, audio: Tensor, mode: Tensor, state: State) -> tuple[Encoded, State]:
        """From one frame, or whole blocks."""
        latent, pitch_index, tracked, hearing = self.hear(audio, mode, state[0])
        quantised, phases = self.refiner.quantise(latent, mode, state[1])
        return Encoded(pitch_index, quantised, tracked), [hearing, phases]

    def encode(self, audio: Tensor, mode: Tensor, state: State) -> tuple[Tensor, State]:
        """Integer symbols, [rows, frames, 1 + LATENT_SYMBOLS]: the pitch's, then the latent's."""
        encoded, state = self.forward(audio, mode, state)
        return torch.cat([encoded.side, encoded.latent.indices], -1).int(), state
