"""Causal building blocks. Each maps `(input, state)` to `(output, state)` over any number of steps.

Tensors are [rows, time, channels]. A state is a tensor or a list of states, and starts as zeros.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from contextcodec.model.config import PHASES

State = Any


class Module(nn.Module):
    def constant(self, value: Tensor) -> Tensor:
        """A table that follows the module between devices, and is rebuilt rather than saved."""
        return nn.Buffer(value.contiguous(), persistent=False)

    def zeros(self, *shape: int) -> Tensor:
        own: list[Tensor] = [*self.parameters()] or [*self.buffers()]
        return own[0].new_zeros(shape, dtype=torch.float32)


def norm(x: Tensor) -> Tensor:
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6)


def with_history(x: Tensor, history: Tensor) -> tuple[Tensor, Tensor]:
    """`x` behind its history, and the history for the next call."""
    joined = torch.cat([history, x], 1)
    return joined, joined[:, -history.shape[1] :]


def delayed(x: Tensor, last: Tensor) -> tuple[Tensor, Tensor]:
    """`x` one step ago, and the state for the next call."""
    return (last, x) if x.shape[1] == 1 else (torch.cat([last, x[:, :-1]], 1), x[:, -1:])


def recurrence(keep: Tensor, add: Tensor, last: Tensor) -> Tensor:
    """y[t] = keep[t] * y[t - 1] + add[t], from y[-1] = `last`, in log2(time) passes."""
    reach = 1
    while reach < add.shape[1]:
        add = add + keep * F.pad(add[:, :-reach], (0, 0, reach, 0))
        keep = keep * F.pad(keep[:, :-reach], (0, 0, reach, 0), value=1.0)
        reach *= 2
    return keep * last + add


def by_phase(
    step: Callable[..., tuple[Sequence[Tensor], State]], inputs: Sequence[Tensor], state: State
) -> tuple[Sequence[Tensor], State]:
    """Run `step(*frame_inputs, state)`, whose state must not outlive a block, over one frame or whole blocks.

    A single frame may be of any phase. Whole blocks start at phase 0 and run side by side, in four steps.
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
    return [torch.stack(parts, 2).flatten(1, 2) for parts in zip(*phases, strict=True)], [x[:, -1:] for x in state]


class Block(Module):
    """ConvNeXt block: a depthwise convolution over the last four steps, then a two-layer perceptron."""

    def __init__(self, width: int, grow: int, taps: int = 4) -> None:
        super().__init__()
        self.taps = nn.Parameter(torch.randn(taps, width) * 0.3 + torch.eye(taps)[-1][:, None] * 0.7)
        self.up, self.down = nn.Linear(width, grow * width), nn.Linear(grow * width, width)
        self.down.weight.data *= 0.3
        self.trains_in_bf16 = False

    def initial_state(self, rows: int) -> State:
        return self.zeros(rows, len(self.taps) - 1, self.taps.shape[1])

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        seen, state = with_history(norm(x), state)
        steps = x.shape[1]
        if steps == 1:
            mixed = (seen * self.taps).sum(1, keepdim=True)
        else:
            mixed = sum(
                (seen[:, i : i + steps] * tap for i, tap in enumerate(self.taps[1:], 1)), seen[:, :steps] * self.taps[0]
            )
        if self.training and self.trains_in_bf16:
            with torch.autocast(x.device.type, torch.bfloat16):
                return x + self._perceptron(mixed), state
        return x + self._perceptron(mixed), state

    def _perceptron(self, x: Tensor) -> Tensor:
        out: Tensor = self.down(F.silu(self.up(x)))
        return out


class Stack(Module):
    def __init__(self, width: int, depth: int, grow: int = 3) -> None:
        super().__init__()
        self.blocks: Any = nn.ModuleList(Block(width, grow) for _ in range(depth))

    def initial_state(self, rows: int) -> State:
        return [block.initial_state(rows) for block in self.blocks]

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        after = []
        for block, history in zip(self.blocks, state, strict=True):
            x, newer = block(x, history)
            after.append(newer)
        return x, after


class Inject(Module):
    """Gated residual fusion of the context stream into a decoder stage."""

    def __init__(self, width: int, context: int) -> None:
        super().__init__()
        self.value, self.gate, self.fuse = nn.Linear(context, width), nn.Linear(context, width), nn.Linear(width, width)

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        fused: Tensor = self.gate(context).sigmoid() * self.fuse(F.silu(norm(x) + self.value(context)))
        return x + fused
