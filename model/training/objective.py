"""One batch through the codec, to every loss."""

import torch
from torch import Tensor

from contextcodec.model.codec import Codec
from contextcodec.model.config import HOP, ModelConfig, PaperConfig, SacConfig
from contextcodec.model.networks.layers import Module
from contextcodec.model.networks.synthesiser import BANDS
from contextcodec.model.training import discriminators
from contextcodec.model.training.adversary import Adversary
from contextcodec.model.training.augment import Batch
from contextcodec.model.training.coding import Coding, ContextCoding, Losses, SacCoding
from contextcodec.model.training.corpus import Corpus
from contextcodec.model.training.recipe import Recipe
from contextcodec.model.training.recogniser import Recogniser
from contextcodec.model.training.rendering import SynthesiserRendering, WaveformRendering
from contextcodec.model.training.spectral import SpectralLosses
from contextcodec.model.training.teachers import Lesson


class Objective(Module):
    def __init__(self, codec: Codec, recipe: Recipe, recogniser: Recogniser | None, bf16: bool) -> None:
        super().__init__()
        config = codec.config
        self.codec, self.recogniser, self.bf16, self.spectral = codec, recogniser, bf16, SpectralLosses()
        self.coding: Coding = (
            SacCoding(codec, config, recipe) if isinstance(config, SacConfig) else ContextCoding(codec, recipe)
        )
        self.lessons: dict[str, Lesson] = {}
        self.rendering: SynthesiserRendering | WaveformRendering
        if isinstance(config, ModelConfig) or not config.waveform:
            self.rendering, self.adversary = SynthesiserRendering(), Adversary(discriminators.of_magnitudes())
        else:
            make = discriminators.of_dac if isinstance(config, PaperConfig) else discriminators.of_sac
            self.rendering, self.adversary = WaveformRendering(), Adversary(make(config.encoder_channels), summed=True)
        # A degraded target is no model of natural speech, and neither is the output of one stream alone.
        self.first_judged = recipe.batch // 2 if recipe.degraded or recipe.muted else 0
        self.recognised = max(round(recipe.recognised * recipe.batch), 1)
        for part in codec.modules():
            if isinstance(part, Module):
                part.trains_in_bf16 = bf16

    def study(self, corpus: Corpus, compiled: bool = False) -> None:
        """Before the first step on a corpus: get what the losses' frozen models make of it."""
        self.lessons.clear()
        for name, teacher in self.coding.teachers.items():
            self.lessons[name] = Lesson(teacher, corpus, self.bf16, compiled)

    def compile_parts(self) -> None:
        """In parts, so that the adversarial stage reuses what the first stage compiled."""
        for part in filter(None, (self.coding, self.rendering, self.recogniser, self.adversary)):
            part.compile(dynamic=False)

    def forward(self, batch: Batch, adversarial: bool) -> Losses:
        frame = batch.target.frame
        frame = torch.cat([frame, frame[:, -1:] + 1 + torch.arange(self.coding.ahead, device=frame.device)], 1)
        taught = {name: lesson(frame) for name, lesson in self.lessons.items()}
        coded, own = self.coding(self.codec, batch, taught)
        (made, true), heard = self.rendering(self.codec, coded, batch.target)
        losses: Losses = own | heard
        if self.recogniser:
            losses["recogniser"] = self.recogniser(made[: self.recognised], true[: self.recognised], self.bf16)
        if adversarial:
            losses |= self.adversary(made[self.first_judged :], true[self.first_judged :], self.bf16)
        return losses

    def validate(self, audio: Tensor, bitrate: int) -> float:
        """The spectral distance of a true round trip, rounded and with the decoder's own pitch and noise."""
        decoded = self.codec.eval()(audio, bitrate)
        self.codec.train()
        no_noise = audio.new_zeros(len(audio), audio.shape[1] // HOP + 2, BANDS)
        return float(self.spectral(decoded, no_noise, audio)["spectrum"])
