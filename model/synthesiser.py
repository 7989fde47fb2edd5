"""A source-filter synthesiser: band-limited pulses and noise, mixed by band and shaped by a filter."""

import functools
import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from contextcodec.model.config import FRAME, HOP, PITCH_ORIGIN_HZ, SAMPLE_RATE, SUBFRAMES
from contextcodec.model.layers import Module, State, delayed
from contextcodec.model.spectra import InverseTransform, Transform, triangles

BANDS = 64
PHASE_BANDS = 16
NOISE_FRAMES = 50  # the length of the noise loop

Spectrum = tuple[Tensor, Tensor]


class Controls(NamedTuple):
    """Each is [rows, sub-frames, channels]."""

    envelope: Tensor
    """Natural log of the gain in each of BANDS."""
    periodicity: Tensor
    """Logit of the pulses' share of the power in each of BANDS."""
    dispersion: Tensor
    """Radians added to the filter's minimum phase in each of PHASE_BANDS."""
    pitch: Tensor
    voicing_logit: Tensor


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
    """Each sub-frame filters 20 ms of source into 40 ms of output, which overlaps the next three."""

    def __init__(self) -> None:
        super().__init__()
        gain = triangles(BANDS, FRAME).T
        # Folding the cepstrum onto positive time gives the minimum phase, which is linear in the log gain.
        fold = torch.cat(
            [torch.ones(1), torch.full((FRAME // 2 - 1,), 2.0), torch.ones(1), torch.zeros(FRAME // 2 - 1)]
        )
        minimum_phase = torch.fft.rfft(torch.fft.irfft(gain, FRAME) * fold).imag
        self.to_gain = self.constant(gain)
        self.to_phase = self.constant(torch.cat([minimum_phase, triangles(PHASE_BANDS, FRAME).T]))
        self.transform, self.inverse = Transform(torch.hann_window(2 * HOP), FRAME), InverseTransform(FRAME)
        offsets = torch.arange(-HOP, HOP, dtype=torch.float32)
        self.ramps = self.constant(torch.stack([torch.ones(2 * HOP), offsets, offsets.clamp(max=0) ** 2 / (2 * HOP)]))
        loop = steady_noise()
        real, imag = self.noise_spectrum(torch.cat([loop, loop[:HOP]])[None])
        self.noise_real, self.noise_imag = (self.constant(x.reshape(NOISE_FRAMES, SUBFRAMES, -1)) for x in (real, imag))

    def initial_state(self, rows: int) -> State:
        return [self.oscillator_state(rows), self.tail_state(rows)]

    def oscillator_state(self, rows: int) -> State:
        return [self.zeros(rows, 1, 1), self.zeros(rows, 1, 1)]

    def tail_state(self, rows: int) -> State:
        return self.zeros(rows, SUBFRAMES - 1, HOP)

    def forward(self, controls: Controls, clock: Tensor, state: State) -> tuple[Tensor, State]:
        """[rows, samples] of audio. `clock` is [rows, frames]: each frame's place in the stream."""
        oscillator, tail = state
        pulses, oscillator = self.pulses(controls.pitch, oscillator)
        place = clock % NOISE_FRAMES
        noise = self.noise_real[place].flatten(1, 2), self.noise_imag[place].flatten(1, 2)
        audio, tail = self.filter(controls, pulses, noise, tail)
        return audio, [oscillator, tail]

    def noise_spectrum(self, noise: Tensor) -> Spectrum:
        """`noise` is [rows, samples], a hop longer than the audio to be made."""
        return self.transform.forward(noise.unfold(-1, 2 * HOP, HOP))

    def pulses(self, pitch: Tensor, state: State) -> tuple[Spectrum, State]:
        """A train of unit power with every harmonic below 8 kHz, whose pitch glides between sub-frames."""
        last_pitch, turn = state
        pitch = pitch.clamp(-1.7, 1.9)
        earlier, last_pitch = delayed(pitch, last_pitch)
        rate, before = (PITCH_ORIGIN_HZ / SAMPLE_RATE * (x * math.log(2)).exp() for x in (pitch, earlier))
        # Whole cycles are dropped at every chance, to keep float32 exact in a stream of any length.
        centre = _fraction(turn + _fraction((rate + before) * (HOP / 2)).cumsum(1))
        cycles = centre * self.ramps[0] + rate * self.ramps[1] + (rate - before) * self.ramps[2]
        angle = math.pi * _fraction(cycles).abs().clamp(min=1e-6)
        harmonics = (0.495 / rate).floor()
        train = (torch.sin((2 * harmonics + 1) * angle) / angle.sin() - 1) * (2 * harmonics).rsqrt()
        return self.transform.forward(train), [last_pitch, centre[:, -1:]]

    def filter(
        self, controls: Controls, pulses: Spectrum, noise: Spectrum | None, tail: Tensor
    ) -> tuple[Tensor, Tensor]:
        pulse_gain = controls.envelope - 0.5 * F.softplus(-controls.periodicity)
        gain = (pulse_gain @ self.to_gain).exp()
        real, imag = gain * pulses[0], gain * pulses[1]
        if noise is not None:
            gain = ((pulse_gain - 0.5 * controls.periodicity) @ self.to_gain).exp()
            real, imag = real + gain * noise[0], imag + gain * noise[1]
        phase = torch.cat([controls.envelope, controls.dispersion], -1) @ self.to_phase
        cos, sin = phase.cos(), phase.sin()
        pieces = self.inverse(real * cos - imag * sin, real * sin + imag * cos)
        count = pieces.shape[1]
        hops = F.pad(tail, (0, 0, 0, count))
        for i in range(SUBFRAMES):
            hops = hops + F.pad(pieces[..., i * HOP : (i + 1) * HOP], (0, 0, i, SUBFRAMES - 1 - i))
        return hops[:, :count].flatten(1), hops[:, count:]


def _fraction(cycles: Tensor) -> Tensor:
    return cycles - cycles.round()
