"""Symbols to audio. The decoder sees only what arrived, and conceals the rest."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from contextcodec.model.config import MODES, SUBFRAMES, ModelConfig
from contextcodec.model.grids import NORMALISED, SIGNED, GridLinear
from contextcodec.model.layers import Inject, Module, Stack, State, norm, recurrence
from contextcodec.model.pitch_coder import TONE_FEATURES, PitchCoder
from contextcodec.model.refiner import Refiner
from contextcodec.model.synthesiser import BANDS, NOISE_FRAMES, PERIODICITY_BANDS, PHASE_BANDS, Controls, Synthesiser

VOICED_BOOST = 3.5  # added to the logit of periodicity
CONTRAST = 1.08  # multiplies the envelope's rise and fall in decibels


class Decoded(NamedTuple):
    controls: Controls
    context: Tensor
    """The context half of the restored latent, [rows, frames, width / 2]."""
    fade: Tensor
    """The gain that a gap imposed on the controls, [rows, sub-frames, 1]."""


class Decoder(Module):
    def __init__(self, config: ModelConfig, refiner: Refiner) -> None:
        super().__init__()
        width, fine = config.width, config.detail_width
        self.pitch_coder, self.refiner, self.synthesiser = PitchCoder(), refiner, Synthesiser()
        self.entry, self.side = GridLinear(width, width, SIGNED), nn.Linear(TONE_FEATURES + 3 + MODES, width)
        self.injects = nn.ModuleList(Inject(width, width // 2) for _ in config.decoder_depths)
        self.stages: Any = nn.ModuleList(
            Stack(width, depth, memory=i == 0) for i, depth in enumerate(config.decoder_depths)
        )
        self.tone, self.upsample = nn.Linear(width, 2 * SUBFRAMES), GridLinear(width, SUBFRAMES * fine, NORMALISED)
        self.detail = Stack(fine, config.detail_depth)
        self.head = nn.Linear(fine, BANDS + PERIODICITY_BANDS + PHASE_BANDS)
        for layer in (self.head, self.tone):
            layer.weight.data *= 0.2
        self.fade_ramp = self.constant(0.5 ** (torch.arange(1 - SUBFRAMES, 1) / SUBFRAMES) - 1)

    def initial_state(self, rows: int) -> State:
        return [self.network_state(rows), self.synthesiser.initial_state(rows), self.zeros(rows, 1)]

    def network_state(self, rows: int) -> State:
        stages = [stage.initial_state(rows) for stage in self.stages]
        pitch, damage, presence = self.zeros(rows, 1, 1), self.zeros(rows, 1, 2), self.zeros(rows, 1, 1)
        return [self.refiner.initial_state(rows), stages, self.detail.initial_state(rows), pitch, damage, presence]

    def forward(
        self, pitch_index: Tensor, codes: Tensor, mode: Tensor, lost: Tensor, state: State
    ) -> tuple[Decoded, State]:
        """The synthesiser's controls. `lost` is [rows, frames]; a lost frame's symbols are ignored."""
        phases, stages, detail, last_pitch, damage, presence = state
        lost = lost[..., None].float()
        arrived, later = 1 - lost, self.pitch_coder.relative[mode]
        coded = self.pitch_coder.restore(pitch_index, mode, lost, last_pitch)
        tone, last_pitch = self.pitch_coder.features(coded, last_pitch)
        restored, phases = self.refiner.restore(codes * arrived, mode, phases)
        # A loss spoils the prediction for the rest of its block, most of all a loss of phase 0.
        damage = recurrence(later, torch.cat([lost * (1 - later), lost * later], -1), damage)
        presence = recurrence(0.5 * lost, arrived, presence)

        x = self.entry(restored) + self.side(torch.cat([tone, lost, damage, self.refiner.quantiser.choice[mode]], -1))
        context, after = restored[..., restored.shape[-1] // 2 :], []
        for inject, stage, history in zip(self.injects, self.stages, stages, strict=True):
            x, newer = stage(inject(x, context), history)
            after.append(newer)
        x = norm(x)
        fine, detail = self.detail(_by_subframe(self.upsample(x)), detail)
        envelope, periodicity, dispersion = self.head(fine).split([BANDS, PERIODICITY_BANDS, PHASE_BANDS], -1)
        offset, voicing = self.tone(x).chunk(2, -1)
        voicing = 3 * _by_subframe(voicing)

        # Two lost frames play at full level. After them the level halves with each frame.
        fade = _by_subframe((4 * presence * (1 + lost * self.fade_ramp)).clamp(1e-6, 1.0))
        controls = Controls(
            envelope=(envelope - 5.5).clamp(max=5) + fade.log(),
            periodicity=periodicity + voicing,
            dispersion=dispersion,
            pitch=_by_subframe(coded + 0.04 * offset),
            voicing_logit=voicing,
        )
        return Decoded(controls, context, fade), [phases, after, detail, last_pitch, damage[:, -1:], presence[:, -1:]]

    def decode(self, symbols: Tensor, mode: Tensor, lost: Tensor, state: State) -> tuple[Tensor, State]:
        """[rows, samples] within full scale, from the symbols of one frame or of whole blocks."""
        network, sound, elapsed = state
        clock = elapsed.long() + torch.arange(mode.shape[1], device=mode.device)
        codes = self.refiner.quantiser.look_up(symbols[..., 1:].long(), mode)
        decoded, network = self.forward(symbols[..., 0].long(), codes, mode, lost, network)
        audio, sound = self.synthesiser(_postfiltered(decoded.controls), clock, sound)
        elapsed = ((clock[:, -1:] + 1) % NOISE_FRAMES).float()
        return audio.clamp(-1, 1), [network, sound, elapsed]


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


def _by_subframe(x: Tensor) -> Tensor:
    """[rows, frames, 4 * channels] to [rows, sub-frames, channels]."""
    return x.reshape(-1, x.shape[1] * SUBFRAMES, x.shape[2] // SUBFRAMES)
