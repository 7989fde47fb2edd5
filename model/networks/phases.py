"""The four phases of a block, and the mode that names a frame's phase and bit rate."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from contextcodec.model.config import PHASES
from contextcodec.model.networks.layers import State


def modes(rate: Tensor, frames: int) -> Tensor:
    """[rows, frames] of modes from phase 0, for `rate` [rows, 1 or frames], which indexes BITRATES."""
    return rate * PHASES + torch.arange(frames, device=rate.device) % PHASES


def by_phase(
    step: Callable[..., tuple[Sequence[Tensor], State]], inputs: Sequence[Tensor], state: State
) -> tuple[Sequence[Tensor], State]:
    """Run `step(*frame_inputs, state)` over one frame or whole blocks.

    A single frame may be of any phase. Whole blocks start at phase 0 and run side by side, in four steps. So what a
    step leaves for the next phase comes back once for each block, and the caller keeps the last.
    """
    frames = inputs[0].shape[1]
    if frames == 1:
        return step(*inputs, state)
    if frames % PHASES:
        raise ValueError(f"expected one frame or whole blocks of {PHASES}, got {frames} frames")
    phases = []
    for phase in range(PHASES):
        outputs, state = step(*(x[:, phase::PHASES] for x in inputs), state)
        phases.append(outputs)
    return [torch.stack(parts, 2).flatten(1, 2) for parts in zip(*phases, strict=True)], state
