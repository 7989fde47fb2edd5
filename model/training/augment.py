"""What calls do to speech: microphones, rooms, noise, telephone lines and lost packets.

Everything runs on the training device at fixed shapes, with no branch on a random value, so that a
whole step can be captured as a CUDA graph.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from contextcodec.model.config import FRAME, HOP, PHASES, SAMPLE_RATE
from contextcodec.model.data.shards import LEVEL_RMS
from contextcodec.model.networks.layers import Module
from contextcodec.model.networks.spectra import triangles
from contextcodec.model.training.corpus import NO_PHONE, Clips, Corpus

TONE_BANDS = 7
KEPT_SNR_DB = 32  # added noise stays in the target, but no louder than this


class Batch(NamedTuple):
    heard: Tensor
    """The encoder's input, [rows, samples]."""
    gain: Tensor
    """How much louder that is than the target, [rows, 1]."""
    target: Clips
    """The talker at -26 dBFS, without most of the noise and the room."""
    rate: Tensor
    lost: Tensor
    """Both are [rows, frames]."""


class Augmenter(Module):
    """Every clip gets a new tone and level. If `degraded`, the first half of a batch may get more."""

    def __init__(self, frames: int, rates: int, *, degraded: bool = True, in_step: bool = False) -> None:
        super().__init__()
        self.rates, self.degraded, self.in_step = rates, degraded, in_step
        self.frames, self.samples = frames, frames * FRAME
        self.hz = self.constant(torch.linspace(0, SAMPLE_RATE / 2, self.samples // 2 + 1))
        self.tones = self.constant(triangles(TONE_BANDS, self.samples).T)
        self.seconds = self.constant(torch.arange(self.samples) / SAMPLE_RATE)

    def forward(self, corpus: Corpus, rows: int) -> Batch:
        clips = corpus.draw(rows, self.samples, self.in_step)
        bass = (self._uniform(rows, -0.5, 1.0) / (1 + (self.hz / 80) ** 2)).exp()
        spectrum = torch.fft.rfft(clips.audio) * (self._colour(rows, 0.3) * bass)
        audio = torch.fft.irfft(spectrum, self.samples)
        # A faint floor, mostly, so that a slowed clip does not end in an empty band.
        audio = audio + torch.randn_like(audio) * (_gain(self._uniform(rows, -92, -70)) * self._chance(rows, 0.6))
        heard = target = audio
        if self.degraded:
            half = rows // 2
            heard, target = self._degrade(spectrum[:half], audio, corpus.draw_noise(half, self.samples))
            heard, target = torch.cat([heard, audio[half:]]), torch.cat([target, audio[half:]])

        # A muted microphone, at the start of a stream or within it.
        duration = self.samples / SAMPLE_RATE
        start = self._uniform(rows, -0.4, 0.9).clamp(min=0) * duration
        end = start + self._uniform(rows, 0, 0.5) * duration * self._chance(rows, 0.1)
        live = (self.seconds < start) | (self.seconds >= end)
        centred = F.pad(live[:, ::HOP], (1, -1))
        labels = clips.pitch, clips.confidence * centred, torch.where(centred, clips.phones, NO_PHONE), clips.frame

        gain = _gain(self._uniform(rows, -13, 7) + self._uniform(rows, -13, 7))
        offset = self._uniform(rows, -0.25, 0.25) * self._chance(rows, 0.06)
        heard = (heard * live * gain + offset).clamp(-1, 1)
        return Batch(heard, gain, Clips(target * live, *labels), self._rates(rows), self._losses(target * live))

    def _degrade(self, spectrum: Tensor, talkers: Tensor, recorded: Tensor) -> tuple[Tensor, Tensor]:
        rows = len(spectrum)
        # A room is the direct sound and a tail of decaying noise. The target keeps the tail's first moments.
        tail = torch.randn_like(recorded) * (-6.9 * self.seconds / self._uniform(rows, 0.15, 0.7)).exp()
        tail = tail * (self.seconds > 0.003)
        tail = tail / tail.norm(dim=1, keepdim=True) * _gain(self._uniform(rows, -18, -2)) * self._chance(rows, 0.2)
        heard = spectrum * (1 + torch.fft.rfft(tail))
        target = spectrum * (1 + torch.fft.rfft(tail * (-self.seconds / 0.012).exp()))

        babble = sum((talkers.roll(i, 0)[-rows:].roll(997 * i, 1) for i in range(rows + 1, rows + 7)), recorded * 0)
        steady = torch.randn_like(recorded)
        mix = _unit(recorded) * self._chance(rows, 0.6) + _unit(babble) * self._chance(rows, 0.4) + 0.1 * steady
        tilt = (1 + self.hz / 200) ** self._uniform(rows, -1.0, 0.1)
        noise = torch.fft.rfft(mix) * (self._colour(rows, 0.6) * tilt)
        noise_rms = torch.view_as_real(noise).square().sum((1, 2)).sqrt()[:, None] * (math.sqrt(2) / self.samples)
        snr_db = self._uniform(rows, 3, 30)
        noise = noise * (LEVEL_RMS / noise_rms * self._chance(rows, 0.45))
        heard, target = heard + noise * _gain(-snr_db), target + noise * 10 ** (-KEPT_SNR_DB / 20)

        telephone = self._chance(rows, 0.16)
        low, high = self._uniform(rows, -200, 350), self._uniform(rows, 3500, 3990)
        line = torch.where(telephone, ((self.hz - low) / 30).sigmoid() * ((high - self.hz) / 200).clamp(0, 1), 1)
        heard, target = (torch.fft.irfft(x * line, self.samples) for x in (heard, target))
        hiss = torch.fft.rfft(_mu_law(heard[:, ::2]) - heard[:, ::2])
        heard = heard + 2 * torch.fft.irfft(hiss, self.samples) * telephone

        ceiling = torch.where(self._chance(rows, 0.08), self._uniform(rows, 1.5, 5) * LEVEL_RMS, 4)
        return heard.clamp(-ceiling, ceiling), target

    def _rates(self, rows: int) -> Tensor:
        """One clip in ten changes its bit rate, at the start of a block."""
        frame = torch.arange(self.frames, device=self.hz.device)
        changed = (frame // PHASES * PHASES > self._uniform(rows, 0, self.frames)) & self._chance(rows, 0.1)
        return (torch.arange(rows, device=frame.device)[:, None] + changed) % self.rates

    def _losses(self, target: Tensor) -> Tensor:
        rows, frame = len(target), torch.arange(self.frames, device=target.device)
        burst = (self._uniform(rows, 0, 1) ** 4 * 10).long() + 1
        begun = torch.rand(rows, self.frames, device=target.device) < self._uniform(rows, 0.02, 0.2) / burst
        count = F.pad(begun.cumsum(1), (1, 0))
        dropped = count[:, 1:] > count.gather(1, (frame + 1 - burst).clamp(min=0))
        joined_late = frame < self._uniform(rows, 1, self.frames / 4)
        quiet = target.reshape(rows, -1, PHASES * FRAME).square().mean(-1) < (LEVEL_RMS / 12) ** 2
        suppressed = quiet[..., None].expand(-1, -1, PHASES).flatten(1)
        return (
            (dropped & self._chance(rows, 0.15))
            | (joined_late & self._chance(rows, 0.03))
            | (suppressed & self._chance(rows, 0.05))
        )

    def _colour(self, rows: int, spread: float) -> Tensor:
        return (spread * torch.randn(rows, TONE_BANDS, device=self.hz.device) @ self.tones).exp()

    def _uniform(self, rows: int, low: float, high: float) -> Tensor:
        return torch.empty(rows, 1, device=self.hz.device).uniform_(low, high)

    def _chance(self, rows: int, probability: float) -> Tensor:
        return self._uniform(rows, 0, 1) < probability


def _gain(decibels: Tensor) -> Tensor:
    return (decibels * (math.log(10) / 20)).exp()


def _unit(audio: Tensor) -> Tensor:
    return audio * (audio.square().mean(-1, keepdim=True) + 1e-10).rsqrt()


def _mu_law(audio: Tensor) -> Tensor:
    """Through the smooth curve that G.711's segments follow, at eight bits."""
    steps = (torch.log1p(255 * audio.abs()) * (127 / math.log(256))).round()
    return audio.sign() * torch.expm1(steps * (math.log(256) / 127)) / 255
