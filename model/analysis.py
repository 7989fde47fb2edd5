"""The encoder's front end: spectra, pitch and voicing for every 10 ms sub-frame."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from contextcodec.model.config import FRAME, HOP, PITCH_ORIGIN_HZ, SAMPLE_RATE, SUBFRAMES
from contextcodec.model.layers import Module, Stack, State, delayed, norm, with_history
from contextcodec.model.spectra import Transform, mel_bank, unit_window

CANDIDATES = 176  # pitches 24 cents apart, from 50 to 566 Hz
LOW_BINS = 257  # of a 1024-point transform: up to 4 kHz
FINE_BANDS, NEWEST_BANDS, LOUDNESS_BANDS = 80, 32, 64
FEATURES = SUBFRAMES * (FINE_BANDS + NEWEST_BANDS + LOUDNESS_BANDS + 3)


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


class PitchTracker(Module):
    """Autocorrelation and comb salience at each candidate pitch, told apart by a small causal network."""

    def __init__(self, width: int) -> None:
        super().__init__()
        grid = math.log2(50 / PITCH_ORIGIN_HZ) + torch.arange(CANDIDATES) / 50
        hz, f0 = torch.arange(LOW_BINS)[:, None] * SAMPLE_RATE / 1024, PITCH_ORIGIN_HZ * 2**grid
        cosine = torch.cos(2 * math.pi * hz / f0)
        self.grid, self.transform = self.constant(grid), Transform(unit_window(FRAME), 1024)
        self.cosine = self.constant(cosine * (hz > 40))
        self.comb = self.constant(cosine * (hz > f0 / 4) / (1 + hz / 300))
        self.entry, self.body = nn.Linear(2 * CANDIDATES + 2, width), Stack(width, 2, grow=2)
        self.head, self.skip = nn.Linear(width, CANDIDATES + 1), nn.Parameter(torch.tensor([4.0, 4.0]))

    def initial_state(self, rows: int) -> State:
        return self.body.initial_state(rows)

    def forward(self, windows: Tensor, state: State) -> tuple[Tracked, State]:
        power = self.transform.power(windows) + 1e-10
        low = power[..., :LOW_BINS].sqrt()
        root, total = low.sqrt(), low.sum(-1, keepdim=True)
        correlation = low @ self.cosine / total
        comb = root @ self.comb * (8 / root.sum(-1, keepdim=True))
        level = torch.cat([(total / LOW_BINS) ** 2, power[..., LOW_BINS:].mean(-1, keepdim=True)], -1).log() / 6 + 1.5
        x, state = self.body(self.entry(torch.cat([3 * correlation, 2 * comb, level], -1)), state)
        out = self.head(norm(x))
        return Tracked(out[..., :-1] + self.skip[0] * correlation + self.skip[1] * comb, out[..., -1:]), state

    def estimate(self, logits: Tensor) -> Tensor:
        """The mean pitch around the likeliest candidate, so that a rival octave does not pull it."""
        far = (self.grid - self.grid[logits.argmax(-1, keepdim=True)]).abs() > 4.5 / 50
        return logits.masked_fill(far, -1e4).softmax(-1).mul(self.grid).sum(-1, keepdim=True)


class Analysis(Module):
    def __init__(self, pitch_width: int) -> None:
        super().__init__()
        self.tracker = PitchTracker(pitch_width)
        self.centred, self.newest = Transform(unit_window(512), 512), Transform(unit_window(256), 256)
        self.fine_bank = self.constant(mel_bank(FINE_BANDS, 512))
        self.loudness_bank = self.constant(mel_bank(LOUDNESS_BANDS, 512))
        self.newest_bank = self.constant(mel_bank(NEWEST_BANDS, 256))
        self.average = self.constant(torch.hann_window(FRAME)[:, None] / (FRAME / 2))

    def initial_state(self, rows: int) -> State:
        return [self.zeros(rows, SUBFRAMES - 1, HOP), self.tracker.initial_state(rows), self.zeros(rows, 1, 2)]

    def forward(self, audio: Tensor, state: State) -> tuple[Analysed, State]:
        """`audio` is [rows, samples], in whole frames."""
        history, tracker_state, last_tone = state
        count = audio.shape[1] // HOP
        hops, history = with_history(audio.unflatten(1, (count, HOP)), history)
        windows = torch.cat([hops[:, i : i + count] for i in range(SUBFRAMES)], -1)
        windows = windows - windows @ self.average  # a DC offset goes, with no filter state to settle

        power = self.centred.power(windows[..., 64:576])
        newest = self.newest.power(windows[..., -256:]) @ self.newest_bank
        logs = (torch.cat([power @ self.fine_bank, newest], -1) + 1e-9).log() / 4 + 2.7
        loudness = ((power @ self.loudness_bank + 1e-9).log() * 0.2).exp() * 5 - 0.7

        tracked, tracker_state = self.tracker(windows, tracker_state)
        # The tracker learns from its labels alone; the codec's losses would teach it to smuggle other things.
        pitch, voicing = self.tracker.estimate(tracked.pitch_logits.detach()), tracked.voicing_logit.detach().sigmoid()
        before, last_tone = delayed(torch.cat([pitch, voicing], -1), last_tone)
        glide = (pitch - before[..., :1]) * voicing * before[..., 1:]
        tone = [pitch * voicing.sqrt() * 6, voicing * 4 - 2, (glide * 20).tanh() * 2]

        features, pitch, voicing = (
            x.unflatten(1, (count // SUBFRAMES, SUBFRAMES)).flatten(2)
            for x in (torch.cat([logs, loudness, *tone], -1), pitch, voicing)
        )
        return Analysed(features, pitch, voicing, tracked), [history, tracker_state, last_tone]
