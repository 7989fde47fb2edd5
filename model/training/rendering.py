"""From what the decoder's networks give to audio, and the losses that compare it with the target."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from contextcodec.model.codec import Codec
from contextcodec.model.config import HOP, LAG
from contextcodec.model.data.shards import LEVEL_RMS
from contextcodec.model.networks.layers import Module
from contextcodec.model.networks.synthesiser import Controls
from contextcodec.model.training.coding import Coded, Losses, average
from contextcodec.model.training.corpus import Clips
from contextcodec.model.training.mel import MelLoss
from contextcodec.model.training.spectral import SpectralLosses


class Rendered(NamedTuple):
    """Aligned audio at the target's level: the output, and the target with the decoder's fades."""

    made: Tensor
    true: Tensor


class WaveformRendering(Module):
    def __init__(self) -> None:
        super().__init__()
        self.mel = MelLoss()

    def forward(self, codec: Codec, coded: Coded, target: Clips) -> tuple[Rendered, Losses]:
        assert isinstance(coded.decoded.sound, Tensor)
        made, true = coded.decoded.sound / coded.gain, target.audio * coded.decoded.fade[..., 0]
        return Rendered(made, true), {"spectrum": self.mel(made, true)}


class SynthesiserRendering(Module):
    def __init__(self) -> None:
        super().__init__()
        self.spectral = SpectralLosses()

    def forward(self, codec: Codec, coded: Coded, target: Clips) -> tuple[Rendered, Losses]:
        (sound, _, fade), synthesiser, rows = coded.decoded, codec.decoder.synthesiser, len(coded.gain)
        assert isinstance(sound, Controls)
        # Not `_replace`, which torch 2.11 cannot compile.
        controls = Controls(sound.envelope - coded.gain.log()[..., None], *sound[1:])
        # The synthesiser gets the labelled pitch, so that its harmonics line up with the target's.
        pitch = torch.where(target.confidence[..., None] > 0.3, target.pitch[..., None], controls.pitch.detach())
        state = synthesiser.initial_state(rows)
        pulses, _ = synthesiser.pulses(pitch, state.oscillator)
        # Gaussian noise, since a discriminator would know the shipped, steadier noise whatever the network did.
        noise = synthesiser.noise_spectrum(torch.randn(rows, target.audio.shape[1] + HOP, device=fade.device))
        harmonics, made = (
            synthesiser.filter(controls, pulses, source, state.tail)[0].flatten(1)[:, LAG:] for source in (None, noise)
        )
        slope = torch.arange(HOP, device=fade.device) / HOP
        true = target.audio[:, :-LAG] * torch.lerp(fade[:, 1:-1], fade[:, 2:], slope).flatten(1)
        losses = self.spectral(harmonics, (2 * synthesiser.log_gains(controls)[1]).exp(), true)
        return Rendered(made, true), losses | _pitch_losses(codec, coded, controls, target)


def _pitch_losses(codec: Codec, coded: Coded, controls: Controls, target: Clips) -> Losses:
    """The decoder's pitch and voicing, and the encoder's tracker."""
    assert coded.tracked
    voiced, audible = ((target.confidence - 0.3) / 0.4).clamp(0, 1), coded.decoded.fade[..., 0]
    miss = ((controls.pitch[..., 0] - target.pitch) ** 2 + 1e-5).sqrt()
    # Where speech is faint, its pitch is hard to hear and its labels are poor.
    power = F.pad(target.audio, (2 * HOP, -HOP)).unfold(1, 2 * HOP, HOP).square().mean(-1)
    loudness = (power / (power + LEVEL_RMS**2)).sqrt()
    wanted = (-0.5 * ((codec.encoder.analysis.tracker.grid - target.pitch[..., None]) * 50) ** 2).softmax(-1)
    tracked = average(-(wanted * coded.tracked.pitch_logits.log_softmax(-1)).sum(-1), target.confidence > 0.6)
    return {
        "pitch": average(torch.log1p(miss / 0.03), voiced * audible * loudness * coded.whole),
        "voicing": F.binary_cross_entropy_with_logits(controls.voicing_logit[..., 0], voiced, audible),
        "tracker": tracked + F.binary_cross_entropy_with_logits(coded.tracked.voicing_logit[..., 0], voiced),
    }
