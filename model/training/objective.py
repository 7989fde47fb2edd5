"""One batch through the codec, to every loss."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from contextcodec.model.analysis import Tracked
from contextcodec.model.codec import Codec
from contextcodec.model.config import HOP, LAG, SUBFRAMES
from contextcodec.model.layers import Block, Module
from contextcodec.model.phases import modes
from contextcodec.model.synthesiser import BANDS, Controls
from contextcodec.model.training.adversary import Adversary
from contextcodec.model.training.alignment import Alignment
from contextcodec.model.training.augment import Batch
from contextcodec.model.training.codebooks import codebook_losses
from contextcodec.model.training.corpus import NO_PHONE, Clips
from contextcodec.model.training.recogniser import Recogniser
from contextcodec.model.training.shards import LEVEL_RMS
from contextcodec.model.training.spectral import SpectralLosses

Losses = dict[str, Tensor]


class Rendered(NamedTuple):
    """Aligned audio at the target's level: the output with sampled noise, and the target with the decoder's fades."""

    made: Tensor
    true: Tensor


class Objective(Module):
    def __init__(self, codec: Codec, recogniser: Recogniser | None, bf16: bool) -> None:
        super().__init__()
        self.codec, self.recogniser, self.bf16 = codec, recogniser, bf16
        self.spectral, self.adversary = SpectralLosses(), Adversary()
        self.alignment = Alignment(codec.config.width // 2)
        for block in codec.modules():
            if isinstance(block, Block):
                block.trains_in_bf16 = bf16

    def compile_parts(self) -> None:
        """In parts, so that the adversarial stage reuses what the first stage compiled."""
        for name in ("code", "render"):
            setattr(self, name, torch.compile(getattr(self, name), dynamic=False))
        for part in filter(None, (self.recogniser, self.adversary)):
            part.compile(dynamic=False)

    def forward(self, batch: Batch, adversarial: bool) -> Losses:
        controls, fade, losses = self.code(batch)
        (made, true), spectral = self.render(controls, fade, batch.target)
        losses |= spectral
        if self.recogniser:
            losses["recogniser"] = self.recogniser(made, true, self.bf16)
        if adversarial:
            # The clean half of the batch: a degraded target is no model of natural speech.
            losses |= self.adversary(made[len(made) // 2 :], true[len(true) // 2 :], self.bf16)
        return losses

    def code(self, batch: Batch) -> tuple[Controls, Tensor, Losses]:
        """The decoder's controls at the target's level, its fades, and the losses that need no audio."""
        encoder, decoder, target = self.codec.encoder, self.codec.decoder, batch.target
        rows, frames = batch.lost.shape
        mode = modes(batch.rate, frames)
        encoded, _ = encoder(batch.heard, mode, encoder.initial_state(rows))
        decoded, _ = decoder(encoded.pitch_index, encoded.latent.codes, mode, batch.lost, decoder.network_state(rows))
        controls = decoded.controls

        voiced = ((target.confidence - 0.3) / 0.4).clamp(0, 1)
        audible = decoded.fade[..., 0]
        miss = ((controls.pitch[..., 0] - target.pitch) ** 2 + 1e-5).sqrt()
        # Where speech is faint, its pitch is hard to hear and its labels are poor.
        power = F.pad(target.audio, (2 * HOP, -HOP)).unfold(1, 2 * HOP, HOP).square().mean(-1)
        loudness = (power / (power + LEVEL_RMS**2)).sqrt()
        phones = torch.where(batch.lost.any(1, keepdim=True), NO_PHONE, target.phones[:, SUBFRAMES // 2 :: SUBFRAMES])
        losses = {
            "pitch": _average(torch.log1p(miss / 0.03), voiced * audible * loudness),
            "voicing": F.binary_cross_entropy_with_logits(controls.voicing_logit[..., 0], voiced, audible),
            "tracker": self._tracker_loss(encoded.tracked, target, voiced),
            "phonemes": self.alignment(decoded.context.flatten(0, 1), phones.flatten()),
            **codebook_losses(encoder.refiner.quantiser, encoded.latent, mode),
        }
        # Not `_replace`, which torch 2.11 cannot compile.
        return Controls(controls.envelope - batch.gain.log()[..., None], *controls[1:]), decoded.fade, losses

    def render(self, controls: Controls, fade: Tensor, target: Clips) -> tuple[Rendered, Losses]:
        synthesiser, rows = self.codec.decoder.synthesiser, len(fade)
        # The synthesiser gets the labelled pitch, so that its harmonics line up with the target's.
        pitch = torch.where(target.confidence[..., None] > 0.3, target.pitch[..., None], controls.pitch.detach())
        pulses, _ = synthesiser.pulses(pitch, synthesiser.oscillator_state(rows))
        # Gaussian noise, since a discriminator would know the shipped, steadier noise whatever the network did.
        noise = synthesiser.noise_spectrum(torch.randn(rows, target.audio.shape[1] + HOP, device=fade.device))
        harmonics, made = (
            synthesiser.filter(controls, pulses, source, synthesiser.tail_state(rows))[0][:, LAG:]
            for source in (None, noise)
        )
        slope = torch.arange(HOP, device=fade.device) / HOP
        true = target.audio[:, :-LAG] * torch.lerp(fade[:, 1:-1], fade[:, 2:], slope).flatten(1)
        noise_power = (2 * synthesiser.log_gains(controls)[1]).exp()
        return Rendered(made, true), self.spectral(harmonics, noise_power, true)

    def validate(self, audio: Tensor, bitrate: int) -> float:
        """The spectral distance of a true round trip, rounded and with the decoder's own pitch and noise."""
        decoded = self.codec.eval()(audio, bitrate)
        self.codec.train()
        no_noise = audio.new_zeros(len(audio), audio.shape[1] // HOP + 2, BANDS)
        return float(self.spectral(decoded, no_noise, audio)["spectrum"])

    def _tracker_loss(self, tracked: Tracked, target: Clips, voiced: Tensor) -> Tensor:
        grid = self.codec.encoder.analysis.tracker.grid
        wanted = (-0.5 * ((grid - target.pitch[..., None]) * 50) ** 2).softmax(-1)
        pitch = _average(-(wanted * tracked.pitch_logits.log_softmax(-1)).sum(-1), (target.confidence > 0.6).float())
        return pitch + F.binary_cross_entropy_with_logits(tracked.voicing_logit[..., 0], voiced)


def _average(values: Tensor, weight: Tensor) -> Tensor:
    return (values * weight).sum() / (weight.sum() + 1)
