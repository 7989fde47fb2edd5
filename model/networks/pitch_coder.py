"""One pitch a frame: absolute in phase 0, and a companded step from the frame before in the other phases.

Sent through the latent instead, pitch came back three times as far off.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from contextcodec.model.config import PHASES, PitchBits
from contextcodec.model.networks.layers import Module, delayed, recurrence
from contextcodec.model.networks.phases import by_phase

LOWEST, HIGHEST = -1.5, 1.7
FINEST_STEP, WIDEST_STEP = 0.03, 1.1
LEAST_TABLE_BITS = 8  # A model's id is a hash of its padded codebooks, and SAC's have this size.
RIPPLES = 8
TONE_FEATURES = 3 + 2 * RIPPLES


def _codebook(phase: int, bits: int, entries: int) -> Tensor:
    levels = 2**bits
    if phase == 0:
        values = torch.linspace(LOWEST, HIGHEST, levels)
    else:
        reach = math.asinh(WIDEST_STEP / FINEST_STEP)
        values = FINEST_STEP * ((torch.arange(levels) / (levels // 2) - 1) * reach).sinh()
    values = (values * 4096).round() / 4096  # Their sums are then exact, in whatever order they are taken.
    # Repeats of the last entry never win a search, whose ties go to the first.
    return torch.cat([values, values[-1:].expand(entries - levels)])


class PitchState(NamedTuple):
    held: Tensor
    coded: Tensor


class PitchCoder(Module):
    """`mode` is [rows, frames]: the index of the bit rate times four, plus the phase."""

    def __init__(self, rates: PitchBits) -> None:
        super().__init__()
        self.entries = 2 ** max(LEAST_TABLE_BITS, *map(max, rates))
        books = [_codebook(phase, bits, self.entries) for rate in rates for phase, bits in enumerate(rate)]
        self.codebooks = self.constant(torch.stack(books))
        self.relative = self.constant((torch.arange(len(books))[:, None] % PHASES > 0).float())
        self.ripples = self.constant(2 * 1.5 ** torch.arange(RIPPLES))

    def initial_state(self, rows: int) -> PitchState:
        return PitchState(self.zeros(rows, 1, 1), self.zeros(rows, 1, 1))

    def forward(
        self, pitch: Tensor, voicing: Tensor, mode: Tensor, state: PitchState
    ) -> tuple[Tensor, Tensor, PitchState]:
        """From the sub-frames' pitch and voicing to an index [rows, frames] and its pitch [rows, frames, 1]."""
        weight = (voicing * voicing) * (voicing * voicing)
        mass = weight.sum(-1, keepdim=True) + 0.02  # an unvoiced frame holds the last pitch
        held = recurrence(0.02 / mass, (pitch * weight).sum(-1, keepdim=True) / mass, state.held)
        (index, coded), _ = by_phase(self._search, [held, mode], state.coded)
        return index, coded, PitchState(held[:, -1:], coded[:, -1:])

    def _search(self, target: Tensor, mode: Tensor, last: Tensor) -> tuple[Sequence[Tensor], Tensor]:
        reachable = last * self.relative[mode] + self.codebooks[mode]
        index = (reachable - target).abs().argmin(-1, keepdim=True)
        coded = reachable.gather(-1, index)
        return (index[..., 0], coded), coded

    def features(self, pitch: Tensor, last: Tensor) -> tuple[Tensor, Tensor]:
        """What the networks are told of the coded pitch, and the state for the next call.

        Sines of it let them find single harmonics, whose place in the bands changes quickly with the pitch.
        """
        before, last = delayed(pitch, last)
        step, angle = pitch - before, pitch * self.ripples
        return torch.cat([pitch, (step * 10).tanh(), step, angle.sin(), angle.cos()], -1), last

    def restore(self, index: Tensor, mode: Tensor, lost: Tensor, last: Tensor) -> Tensor:
        """The pitch from the indices that arrived, [rows, frames, 1]. A lost frame holds the one before."""
        value = self.codebooks.flatten()[mode * self.entries + index][..., None]
        pitch = recurrence(torch.maximum(self.relative[mode], lost), value * (1 - lost), last)
        return pitch.clamp(LOWEST - WIDEST_STEP, HIGHEST + WIDEST_STEP)
