"""Symbols to audio. The decoder sees only what arrived, and conceals the rest."""

from abc import ABC, abstractmethod
from typing import Any, Generic, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from contextcodec.model.config import SUBFRAMES, ModelConfig, SacConfig
from contextcodec.model.networks.coded import Decoded, context_of
from contextcodec.model.networks.fade import Fade
from contextcodec.model.networks.fake_quant import NORMALISED, SIGNED, GridLinear
from contextcodec.model.networks.layers import ChainState, Inject, Module, SomeState, Stack, norm, recurrence, unstack
from contextcodec.model.networks.pitch_coder import TONE_FEATURES, PitchCoder
from contextcodec.model.networks.refiner import Refiner, RefinerState
from contextcodec.model.networks.synthesiser import (
    BANDS,
    PERIODICITY_BANDS,
    PHASE_BANDS,
    Controls,
    Synthesiser,
    SynthesiserState,
)

VOICED_BOOST = 3.5  # added to the logit of periodicity
CONTRAST = 1.08  # multiplies the envelope's rise and fall in decibels

DecoderState: TypeAlias = tuple[SomeState, SynthesiserState | tuple[()]]


class BaseDecoder(Module, ABC, Generic[SomeState]):
    """Networks, whose state is the type's argument, and then the synthesiser unless they give the waveform."""

    def __init__(self, synthesiser: Synthesiser | None = None) -> None:
        super().__init__()
        self.synthesiser = synthesiser

    @abstractmethod
    def network_state(self, rows: int) -> SomeState: ...

    @abstractmethod
    def restore(self, symbols: Tensor, mode: Tensor, lost: Tensor, state: SomeState) -> tuple[Decoded, SomeState]: ...

    def initial_state(self, rows: int) -> DecoderState[SomeState]:
        return self.network_state(rows), self.synthesiser.initial_state(rows) if self.synthesiser else ()

    def decode(
        self, symbols: Tensor, mode: Tensor, lost: Tensor, state: DecoderState[SomeState]
    ) -> tuple[Tensor, DecoderState[SomeState]]:
        """[rows, samples], from the symbols of one frame or of whole blocks."""
        (sound, _, _), network = self.restore(symbols, mode, lost, state[0])
        if isinstance(sound, Tensor):
            return sound, (network, ())
        assert self.synthesiser
        assert isinstance(state[1], SynthesiserState)
        audio, synthesis = self.synthesiser(_postfiltered(sound), state[1])
        return audio, (network, synthesis)


class SpeakingState(NamedTuple):
    stages: list[ChainState]
    detail: ChainState
    pitch: Tensor
    damage: Tensor
    presence: Tensor


NetworkState: TypeAlias = tuple[RefinerState, SpeakingState]


class SpectralDecoder(BaseDecoder[SomeState]):
    """Everything after the restored latent."""

    def __init__(self, config: ModelConfig | SacConfig, modes: int, injection: bool) -> None:
        super().__init__(Synthesiser())
        width, fine = config.width, config.detail_width
        self.pitch_coder, self.fade = PitchCoder(config.pitch_bits), Fade(SUBFRAMES)
        self.entry, self.side = GridLinear(width, width, SIGNED), nn.Linear(TONE_FEATURES + 3 + modes, width)
        self.injects = nn.ModuleList(Inject(width, width // 2) for _ in config.decoder_depths if injection)
        self.stages: Any = nn.ModuleList(
            Stack(width, depth, memory=i == 0) for i, depth in enumerate(config.decoder_depths)
        )
        self.tone, self.upsample = nn.Linear(width, 2 * SUBFRAMES), GridLinear(width, SUBFRAMES * fine, NORMALISED)
        self.detail = Stack(fine, config.detail_depth)
        self.head = nn.Linear(fine, BANDS + PERIODICITY_BANDS + PHASE_BANDS)
        for layer in (self.head, self.tone):
            layer.weight.data *= 0.2
        self.choice = self.constant(torch.eye(modes))

    def speaking_state(self, rows: int) -> SpeakingState:
        stages = [stage.initial_state(rows) for stage in self.stages]
        pitch, damage = self.zeros(rows, 1, 1), self.zeros(rows, 1, 2)
        return SpeakingState(stages, self.detail.initial_state(rows), pitch, damage, self.fade.initial_state(rows))

    def speak(
        self, restored: Tensor, pitch_index: Tensor, mode: Tensor, absent: Tensor, lost: Tensor, state: SpeakingState
    ) -> tuple[Decoded, SpeakingState]:
        """The synthesiser's controls, and the last stage's features.

        `absent` has ones where the pitch and the codes are missing, and `lost` where the whole frame is. Both are
        [rows, frames, 1].
        """
        stages, detail, last_pitch, damage, presence = state
        later = self.pitch_coder.relative[mode]
        coded = self.pitch_coder.restore(pitch_index, mode, absent, last_pitch)
        tone, last_pitch = self.pitch_coder.features(coded, last_pitch)
        # A loss spoils the prediction for the rest of its block, most of all a loss of phase 0.
        damage = recurrence(later, torch.cat([absent * (1 - later), absent * later], -1), damage)
        fade, presence = self.fade(lost, presence)

        x, after = self.entry(restored) + self.side(torch.cat([tone, absent, damage, self.choice[mode]], -1)), []
        for number, stage in enumerate(self.stages):
            x, newer = stage(self.injects[number](x, context_of(restored)) if self.injects else x, stages[number])
            after.append(newer)
        x = norm(x)
        fine, detail = self.detail(unstack(self.upsample(x), SUBFRAMES), detail)
        envelope, periodicity, dispersion = self.head(fine).split([BANDS, PERIODICITY_BANDS, PHASE_BANDS], -1)
        offset, voicing = self.tone(x).chunk(2, -1)
        voicing = 3 * unstack(voicing, SUBFRAMES)
        controls = Controls(
            envelope=(envelope - 5.5).clamp(max=5) + fade.log(),
            periodicity=periodicity + voicing,
            dispersion=dispersion,
            pitch=unstack(coded + 0.04 * offset, SUBFRAMES),
            voicing_logit=voicing,
        )
        return Decoded(controls, x, fade), SpeakingState(after, detail, last_pitch, damage[:, -1:], presence)


class Decoder(SpectralDecoder[NetworkState]):
    def __init__(self, config: ModelConfig, refiner: Refiner) -> None:
        super().__init__(config, config.wire().modes, config.injection)
        self.refiner = refiner

    def network_state(self, rows: int) -> NetworkState:
        return self.refiner.initial_state(rows), self.speaking_state(rows)

    def forward(
        self, side: Tensor, codes: Tensor, mode: Tensor, lost: Tensor, state: NetworkState
    ) -> tuple[Decoded, NetworkState]:
        """`lost` is [rows, frames]; a lost frame's symbols are ignored."""
        lost = lost[..., None].float()
        restored, phases = self.refiner.restore(codes * (1 - lost), mode, state[0])
        spoken, speaking = self.speak(restored, side[..., 0], mode, lost, lost, state[1])
        return Decoded(spoken.sound, context_of(restored), spoken.fade), (phases, speaking)

    def restore(self, symbols: Tensor, mode: Tensor, lost: Tensor, state: NetworkState) -> tuple[Decoded, NetworkState]:
        codes = self.refiner.quantiser.look_up(symbols[..., 1:].long(), mode)
        return self.forward(symbols[..., :1].long(), codes, mode, lost, state)


def _postfiltered(controls: Controls) -> Controls:
    """Undoes two leanings of the losses, outside training.

    Where the decoder is unsure it gives an average, whose formants are flatter than any real one. And the spectral
    losses see only the noise's expected power, which leaves voiced sounds too breathy.
    """
    sharper = CONTRAST * controls.envelope
    before, after = ((2 * x).exp().sum(-1, keepdim=True) + 1e-30 for x in (controls.envelope, sharper))
    return controls._replace(
        envelope=sharper + 0.5 * (before / after).log(),
        periodicity=controls.periodicity + VOICED_BOOST * controls.voicing_logit.sigmoid(),
    )
