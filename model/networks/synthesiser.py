"""A source-filter synthesiser: band-limited pulses and noise, mixed by band and shaped by a filter."""

import functools
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from contextcodec.model.config import FRAME, HOP, PITCH_ORIGIN_HZ, SAMPLE_RATE, SUBFRAMES
from contextcodec.model.networks.layers import Module, delayed
from contextcodec.model.networks.limiter import Limiter
from contextcodec.model.networks.spectra import InverseTransform, Transform, interpolation, triangles

BANDS = 64
PERIODICITY_BANDS = PHASE_BANDS = 16
TAIL_HOPS = 2
SIZE = (1 + TAIL_HOPS) * HOP  # of the transforms
TURN_STEPS = 2**16  # in a cycle of the oscillator
NOISE_FRAMES = 50  # the length of the noise loop

Spectrum = tuple[Tensor, Tensor]


class Controls(NamedTuple):
    """Each is [rows, sub-frames, channels]."""

    envelope: Tensor
    """Natural log of the gain in each of BANDS."""
    periodicity: Tensor
    """Logit of the pulses' share of the power in each of PERIODICITY_BANDS."""
    dispersion: Tensor
    """Radians added to the filter's minimum phase in each of PHASE_BANDS."""
    pitch: Tensor
    voicing_logit: Tensor


class SynthesiserState(NamedTuple):
    oscillator: tuple[Tensor, Tensor]  # the last pitch, and the place in its cycle
    tail: list[Tensor]
    limiter: Tensor
    clock: Tensor  # the place in the noise loop, in frames


@functools.cache
def steady_noise(passes: int = 30) -> Tensor:
    """A loop of noise whose short-time spectrum is flatter than white noise's, so that it adds less error."""
    noise = torch.from_numpy(np.random.RandomState(0).standard_normal(NOISE_FRAMES * FRAME))
    margin = 2 * FRAME
    for _ in range(passes):
        wrapped, flattened = torch.cat([noise[-margin:], noise, noise[:margin]]), torch.zeros_like(noise)
        for size in (128, 256, 512):
            window = torch.hann_window(size, dtype=noise.dtype)
            spectrum = torch.stft(wrapped, size, window=window, return_complex=True).sgn() * window.norm()
            flattened += torch.istft(spectrum, size, window=window, length=len(wrapped))[margin:-margin]
        noise = flattened / flattened.std()
    return noise.float()


class Synthesiser(Module):
    """Each sub-frame filters 20 ms of source into 30 ms of output, which overlaps the next two."""

    def __init__(self) -> None:
        super().__init__()
        gain = triangles(BANDS, SIZE).T
        # Folding the cepstrum onto positive time gives the minimum phase, which is linear in the log gain.
        fold = torch.cat([torch.ones(1), torch.full((SIZE // 2 - 1,), 2.0), torch.ones(1), torch.zeros(SIZE // 2 - 1)])
        minimum_phase = torch.fft.rfft(torch.fft.irfft(gain, SIZE) * fold).imag
        self.spread = self.constant(interpolation(torch.linspace(0, PERIODICITY_BANDS - 1, BANDS), PERIODICITY_BANDS).T)
        self.to_gain = self.constant(gain)
        self.to_phase = self.constant(torch.cat([minimum_phase, triangles(PHASE_BANDS, SIZE).T]))
        self.transform, self.inverse = Transform(torch.hann_window(2 * HOP), SIZE), InverseTransform(SIZE)
        self.limiter = Limiter()
        offsets = torch.arange(-HOP, HOP, dtype=torch.float32)
        self.ramps = self.constant(torch.stack([torch.ones(2 * HOP), offsets, offsets.clamp(max=0) ** 2 / (2 * HOP)]))
        loop = steady_noise()
        real, imag = self.noise_spectrum(torch.cat([loop, loop[:HOP]])[None])
        self.noise_real, self.noise_imag = (self.constant(x.reshape(NOISE_FRAMES, SUBFRAMES, -1)) for x in (real, imag))

    def initial_state(self, rows: int) -> SynthesiserState:
        oscillator = self.zeros(rows, 1, 1), self.zeros(rows, 1, 1)
        tail = [self.zeros(rows, 1, HOP) for _ in range(TAIL_HOPS)]
        return SynthesiserState(oscillator, tail, self.limiter.initial_state(rows), self.zeros(rows, 1))

    def forward(self, controls: Controls, state: SynthesiserState) -> tuple[Tensor, SynthesiserState]:
        """[rows, samples] within full scale."""
        clock = state.clock.long() + torch.arange(controls.pitch.shape[1] // SUBFRAMES, device=state.clock.device)
        pulses, oscillator = self.pulses(controls.pitch, state.oscillator)
        place = clock % NOISE_FRAMES
        noise = self.noise_real[place].flatten(1, 2), self.noise_imag[place].flatten(1, 2)
        audio, ahead, tail = self.filter(controls, pulses, noise, state.tail)
        audio, limiter = self.limiter(audio, ahead, state.limiter)
        clock = ((clock[:, -1:] + 1) % NOISE_FRAMES).float()
        return audio.flatten(1).clamp(-1, 1), SynthesiserState(oscillator, tail, limiter, clock)

    def noise_spectrum(self, noise: Tensor) -> Spectrum:
        """`noise` is [rows, samples], a hop longer than the audio to be made."""
        return self.transform.forward(noise.unfold(-1, 2 * HOP, HOP))

    def pulses(self, pitch: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Spectrum, tuple[Tensor, Tensor]]:
        """A train of unit power with every harmonic below 8 kHz, whose pitch glides between sub-frames."""
        last_pitch, turn = state
        pitch = pitch.clamp(-1.7, 1.9)
        earlier, last_pitch = delayed(pitch, last_pitch)
        rate, before = (PITCH_ORIGIN_HZ / SAMPLE_RATE * (x * math.log(2)).exp() for x in (pitch, earlier))
        # Whole cycles are dropped at every chance, to keep float32 exact in a stream of any length.
        # What is left is rounded so that its sums are exact too, and a file gets the very samples of a stream.
        advance = (_fraction((rate + before) * (HOP / 2)) * TURN_STEPS).round() / TURN_STEPS
        centre = turn + advance.cumsum(1)
        centre = centre - centre.floor()
        offset = _fraction(torch.cat([centre, rate, rate - before], -1) @ self.ramps) + 1e-12
        # Each sample takes the nearest pulse's sinc alone. The tails of the others are 40 dB down.
        scale = rate.sqrt()
        train = (torch.sin(offset * (0.99 * math.pi / rate)) / offset) * (scale / math.pi) - scale
        return self.transform.forward(train), (last_pitch, centre[:, -1:])

    def log_gains(self, controls: Controls) -> tuple[Tensor, Tensor]:
        """The pulses' and the noise's, in each of BANDS."""
        logit = controls.periodicity.clamp(max=30)
        noise = -0.5 * (1 + logit.exp()).log()  # ONNX Runtime's softplus is six times as slow
        return controls.envelope + (noise + 0.5 * logit) @ self.spread, controls.envelope + noise @ self.spread

    def filter(
        self, controls: Controls, pulses: Spectrum, noise: Spectrum | None, tail: list[Tensor]
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Each sub-frame's hop of audio, and what is known by then of the next hop: both [rows, sub-frames, HOP]."""
        pulse_gain, noise_gain = self.log_gains(controls)
        gain = (pulse_gain @ self.to_gain).exp()
        real, imag = gain * pulses[0], gain * pulses[1]
        if noise is not None:
            gain = (noise_gain @ self.to_gain).exp()
            real, imag = real + gain * noise[0], imag + gain * noise[1]
        phase = torch.cat([controls.envelope, controls.dispersion], -1) @ self.to_phase
        cos, sin = phase.cos(), phase.sin()
        first, second, third = self.inverse(real * cos - imag * sin, real * sin + imag * cos).split(HOP, -1)
        older, last_third = delayed(third, tail[0])
        ahead = older + second
        older, last_ahead = delayed(ahead, tail[1])
        return older + first, ahead, [last_third, last_ahead]


def _fraction(cycles: Tensor) -> Tensor:
    return cycles - cycles.round()
