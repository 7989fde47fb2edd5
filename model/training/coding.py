"""A batch through the encoder and the decoder's networks, and the losses that act on what they code."""

from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from contextcodec.model.codec import Codec
from contextcodec.model.config import SUBFRAMES, ModelConfig, SacConfig
from contextcodec.model.networks.analysis import Tracked
from contextcodec.model.networks.coded import Decoded
from contextcodec.model.networks.convolutions import Conv
from contextcodec.model.networks.layers import Chain, Module
from contextcodec.model.networks.phases import modes
from contextcodec.model.training.alignment import Alignment
from contextcodec.model.training.augment import Batch
from contextcodec.model.training.codebooks import Revival, codebook_losses, single_codebook_losses
from contextcodec.model.training.corpus import NO_PHONE
from contextcodec.model.training.recipe import Recipe
from contextcodec.model.training.teachers import LAYERS, VOICE, VOICE_WIDTH, WAV2VEC2_WIDTH, Teacher, load_tokenizer

Losses = dict[str, Tensor]
# Of the features' spread. It swaps tokens for close rivals, so a small corpus is not learned by rote.
TOKEN_NOISE = 0.25


class Coded(NamedTuple):
    decoded: Decoded
    tracked: Tracked | None
    gain: Tensor
    """How much louder the output should be than the target, [rows, 1]."""
    whole: Tensor
    """Ones for the rows that were decoded from all that was sent, [rows, 1]."""


class Coding(Module):
    """Its own weights are the heads of the auxiliary losses, which train with the codec and are not shipped."""

    teachers: dict[str, Teacher]
    """The frozen models that the losses need. `forward` gets their rows for a batch's frames and `ahead` more."""
    ahead = 0

    def after_step(self, codec: Codec) -> None:
        """Change the codec in ways that no gradient does."""


class ContextCoding(Coding):
    """ContextCodec's: the restored context is tied to phonemes, or in an ablation to wav2vec 2.0's features."""

    def __init__(self, codec: Codec, recipe: Recipe) -> None:
        super().__init__()
        width = codec.config.width // 2
        self.alignment = Alignment(width)
        self.pupil = nn.Linear(width, WAV2VEC2_WIDTH) if recipe.distillation else None
        self.teachers = {"layers": LAYERS} if self.pupil else {}

    def forward(self, codec: Codec, batch: Batch, taught: dict[str, Tensor]) -> tuple[Coded, Losses]:
        encoder, decoder, (rows, frames) = codec.encoder, codec.decoder, batch.lost.shape
        mode = modes(batch.rate, frames)
        encoded, _ = encoder(batch.heard, mode, encoder.initial_state(rows))
        decoded, _ = decoder(encoded.side, encoded.latent.codes, mode, batch.lost, decoder.network_state(rows))
        damaged = batch.lost.any(1, keepdim=True)
        # The spectral front end's sub-frames are centred earlier than the waveform's frames.
        middle = SUBFRAMES // 2 if codec.wire.lag else SUBFRAMES - 1
        phones = torch.where(damaged, NO_PHONE, batch.target.phones[:, middle::SUBFRAMES])
        losses = {"phonemes": self.alignment(decoded.features.flatten(0, 1), phones.flatten())}
        if self.pupil:
            cosine = F.cosine_similarity(self.pupil(decoded.features), taught["layers"], dim=-1)
            losses["distillation"] = average(1 - cosine, ~damaged.expand_as(cosine))
        if isinstance(codec.config, ModelConfig):
            losses |= codebook_losses(encoder.refiner.quantiser, encoded.latent, mode)
        return Coded(decoded, encoded.tracked, batch.gain, torch.ones_like(batch.gain)), losses


class SacCoding(Coding):
    """SAC's: the fused features must also give the tokenizer's continuous features, and the speaker's embedding."""

    def __init__(self, codec: Codec, config: SacConfig, recipe: Recipe) -> None:
        super().__init__()
        streams, width, hidden = codec.encoder.streams, config.width, config.width // 2
        self.config, self.muted, self.ahead = config, recipe.muted, config.wait_frames
        steps = 2 if config.waveform else 1
        dimensions = streams.embeddings().shape[1]
        self.semantic = Chain(Conv(width, hidden, 3 * steps, steps), nn.GELU(), Conv(hidden, dimensions, 3))
        self.speaker = nn.Sequential(nn.Linear(2 * width, width), nn.GELU(), nn.Linear(width, VOICE_WIDTH))
        self.revival = Revival(len(streams.codebook))
        tokenizer = Teacher(config.tokenizer, partial(load_tokenizer, config.tokenizer))
        self.teachers = {"features": tokenizer, "voice": VOICE}

    def forward(self, codec: Codec, batch: Batch, taught: dict[str, Tensor]) -> tuple[Coded, Losses]:
        encoder, decoder, (rows, frames) = codec.encoder, codec.decoder, batch.lost.shape
        mode, heard = modes(batch.rate, frames), taught["features"][:, self.ahead + 1 :: 2]
        heard = heard + torch.randn_like(heard) * (TOKEN_NOISE * heard.std())
        token = encoder.streams.embeddings.tokens(heard).repeat_interleave(2, 1)
        encoded, unsaid, _ = encoder(batch.heard, token, mode, encoder.network_state(rows))
        muted = torch.arange(rows, device=mode.device)[:, None] < round(self.muted * rows)
        decoded, _ = decoder(encoded.side, encoded.latent.codes, mode, batch.lost, muted, decoder.network_state(rows))

        fused, whole = decoded.features, (~muted).float()
        semantic, _ = self.semantic(fused, self.semantic.initial_state(rows))
        voice = self.speaker(torch.cat([fused.mean(1), (fused.var(1) + 1e-5).sqrt()], -1))
        losses = {
            "semantic": F.mse_loss(semantic, taught["features"][:, :frames]),
            "speaker": average((voice - taught["voice"][:, frames // 2]).square().sum(-1, keepdim=True), whole),
            **single_codebook_losses(encoder.streams, encoded.latent),
        }
        if self.config.residual:
            losses["unsaid"] = unsaid
        self.revival.observe(encoded.latent)
        # The semantic stream cannot tell how loud the input was.
        return Coded(decoded, encoded.tracked, torch.where(muted, 1, batch.gain), whole), losses

    def after_step(self, codec: Codec) -> None:
        self.revival.replace_idle(codec.encoder.streams.codebook)


def average(values: Tensor, weight: Tensor) -> Tensor:
    return (values * weight).sum() / (weight.sum() + 1)
