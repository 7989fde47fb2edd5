"""The four phases of a block, and the mode that names a frame's phase and bit rate."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from contextcodec.model.config import PHASES, SymbolBits
from contextcodec.model.networks.layers import SomeState


def modes(rate: Tensor, frames: int) -> Tensor:
    """[rows, frames] of modes from phase 0, for `rate` [rows, 1 or frames], which indexes the bit rates."""
    return rate * PHASES + torch.arange(frames, device=rate.device) % PHASES


def bits_by_mode(rates: SymbolBits) -> Tensor:
    """[modes, symbols], with zeros for the symbols that a mode lacks."""
    return pad_sequence([torch.tensor(phase) for rate in rates for phase in rate], batch_first=True)


def by_phase(
    step: Callable[..., tuple[Sequence[Tensor], SomeState]], inputs: Sequence[Tensor], state: SomeState
) -> tuple[Sequence[Tensor], SomeState]:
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
