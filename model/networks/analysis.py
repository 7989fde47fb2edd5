"""The encoder's front end: spectra, pitch and voicing for every 10 ms sub-frame."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from contextcodec.model.config import FRAME, HOP, PITCH_ORIGIN_HZ, SAMPLE_RATE, SUBFRAMES
from contextcodec.model.networks.fake_quant import NORMALISED, SIGNED, GridLinear
from contextcodec.model.networks.layers import ChainState, Module, Stack, delayed, norm, with_history
from contextcodec.model.networks.spectra import Transform, mel_bank, unit_window

CANDIDATES = 176  # pitches 24 cents apart, from 50 to 566 Hz
BINS, LOW_BINS = FRAME // 2 + 1, 128  # the tracker looks up to 3.2 kHz
FINE_BANDS, NEWEST_BANDS = 64, 32
FEATURES = SUBFRAMES * (2 * FINE_BANDS + NEWEST_BANDS + 3)


class Tracked(NamedTuple):
    """The pitch tracker's raw output: [rows, sub-frames, candidates] and [rows, sub-frames, 1]."""

    pitch_logits: Tensor
    voicing_logit: Tensor


class Analysed(NamedTuple):
    """`features` is [rows, frames, FEATURES]; `pitch` and `voicing` are [rows, frames, 4]."""

    features: Tensor
    pitch: Tensor
    voicing: Tensor
    tracked: Tracked


class AnalysisState(NamedTuple):
    hops: Tensor
    tracker: ChainState
    tone: Tensor


class PitchTracker(Module):
    """Autocorrelation and comb salience at each candidate pitch, told apart by a small causal network."""

    def __init__(self, width: int) -> None:
        super().__init__()
        grid = math.log2(50 / PITCH_ORIGIN_HZ) + torch.arange(CANDIDATES) / 50
        hz, f0 = torch.arange(LOW_BINS)[:, None] * SAMPLE_RATE / FRAME, PITCH_ORIGIN_HZ * 2**grid
        cosine = torch.cos(2 * math.pi * hz / f0)
        self.grid = self.constant(grid)
        self.too_far = self.constant(1e4 * ((grid - grid[:, None]).abs() > 4.5 / 50))
        self.cosine = self.constant(3 * cosine * (hz > 40))
        self.comb = self.constant(16 * cosine * (hz > f0 / 4) / (1 + hz / 300))
        self.treble = self.constant((torch.arange(BINS)[:, None] > BINS // 2) / (BINS // 2))
        self.entry, self.body = GridLinear(2 * CANDIDATES + 2, width, SIGNED), Stack(width, 2, grow=2)
        self.pitch, self.voicing = GridLinear(width, CANDIDATES, NORMALISED), nn.Linear(width, 1)
        self.skip = nn.Parameter(torch.tensor([1.3, 2.0]))

    def initial_state(self, rows: int) -> ChainState:
        return self.body.initial_state(rows)

    def forward(self, power: Tensor, state: ChainState) -> tuple[Tracked, ChainState]:
        low = (power[..., :LOW_BINS] + 1e-10).sqrt()
        root, total = low.sqrt(), low.sum(-1, keepdim=True)
        correlation, comb = low @ self.cosine / total, root @ self.comb / root.sum(-1, keepdim=True)
        level = torch.cat([total * total / LOW_BINS**2, power @ self.treble + 1e-10], -1).log() / 6 + 1.5
        x, state = self.body(self.entry(torch.cat([correlation, comb, level], -1)), state)
        x = norm(x)
        return Tracked(self.pitch(x) + self.skip[0] * correlation + self.skip[1] * comb, self.voicing(x)), state

    def estimate(self, logits: Tensor) -> Tensor:
        """The mean pitch around the likeliest candidate, so that a rival octave does not pull it."""
        return ((logits - self.too_far[logits.argmax(-1)]).softmax(-1) * self.grid).sum(-1, keepdim=True)


class Analysis(Module):
    def __init__(self, pitch_width: int) -> None:
        super().__init__()
        self.tracker = PitchTracker(pitch_width)
        self.centred, self.newest = Transform(unit_window(FRAME), FRAME), Transform(unit_window(256), 256)
        self.fine_bank = self.constant(mel_bank(FINE_BANDS, FRAME))
        self.newest_bank = self.constant(mel_bank(NEWEST_BANDS, 256))
        self.reach = self.constant(torch.arange(SUBFRAMES))
        self.average = self.constant(torch.hann_window(FRAME)[:, None] / (FRAME / 2))

    def initial_state(self, rows: int) -> AnalysisState:
        hops = self.zeros(rows, SUBFRAMES - 1, HOP)
        return AnalysisState(hops, self.tracker.initial_state(rows), self.zeros(rows, 1, 2))

    def forward(self, audio: Tensor, state: AnalysisState) -> tuple[Analysed, AnalysisState]:
        """`audio` is [rows, samples], in whole frames."""
        count = audio.shape[1] // HOP
        hops, history = with_history(audio.unflatten(1, (count, HOP)), state.hops)
        windows = hops[:, torch.arange(count, device=audio.device)[:, None] + self.reach].flatten(2)
        windows = windows - windows @ self.average  # a DC offset goes, with no filter state to settle

        power = self.centred.power(windows)
        newest = self.newest.power(windows[..., -256:]) @ self.newest_bank
        logs = (torch.cat([power @ self.fine_bank, newest], -1) + 1e-9).log()
        spectra = [logs * 0.25 + 2.7, (logs[..., :FINE_BANDS] * 0.2).exp() * 3.5 - 2.5]

        tracked, tracker_state = self.tracker(power, state.tracker)
        # The tracker learns from its labels alone; the codec's losses would teach it to smuggle other things.
        pitch, voicing = self.tracker.estimate(tracked.pitch_logits.detach()), tracked.voicing_logit.detach().sigmoid()
        before, last_tone = delayed(torch.cat([pitch, voicing], -1), state.tone)
        glide = (pitch - before[..., :1]) * voicing * before[..., 1:]
        tone = [pitch * voicing.sqrt() * 2.5, voicing * 4 - 2, (glide * 20).tanh() * 2]

        features, pitch, voicing = (
            x.unflatten(1, (count // SUBFRAMES, SUBFRAMES)).flatten(2)
            for x in (torch.cat([*spectra, *tone], -1), pitch, voicing)
        )
        return Analysed(features, pitch, voicing, tracked), AnalysisState(history, tracker_state, last_tone)
