"""Causal building blocks. Each maps `(input, state)` to `(output, state)` over any number of steps.

Tensors are [rows, time, channels]. A state starts as zeros. Export lays its tensors out in the order of its fields.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeAlias, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from contextcodec.model.networks.fake_quant import NORMALISED, RECTIFIED, SIGNED, GridLinear, Perceptron

State: TypeAlias = Tensor | Sequence["State"] | dict[str, Tensor]
ChainState: TypeAlias = list[State]
SomeState = TypeVar("SomeState", bound=State)
_Inputs = ParamSpec("_Inputs")
_Output = TypeVar("_Output", covariant=True)

LONGEST_KEEP = 0.98  # a memory fades within about two seconds, so that a loss or a new talker does not linger


class _Forward(Protocol[_Inputs, _Output]):
    def forward(self, *args: _Inputs.args, **kwargs: _Inputs.kwargs) -> _Output: ...


class Module(nn.Module):
    trains_in_bf16 = False

    if TYPE_CHECKING:  # Torch's own call takes and gives `Any`, so mypy would check no state that passed through it.

        def __call__(self: _Forward[_Inputs, _Output], *args: _Inputs.args, **kwargs: _Inputs.kwargs) -> _Output: ...

    def mixed_precision(self, x: Tensor) -> AbstractContextManager[object]:
        return torch.autocast(x.device.type, torch.bfloat16) if self.training and self.trains_in_bf16 else nullcontext()

    def constant(self, value: Tensor) -> Tensor:
        """A table that follows the module between devices, and is rebuilt rather than saved."""
        return nn.Buffer(value.contiguous(), persistent=False)

    def zeros(self, *shape: int) -> Tensor:
        own: list[Tensor] = [*self.parameters()] or [*self.buffers()]
        return own[0].new_zeros(shape, dtype=torch.float32)


class Stateful(Module):
    """A layer whose state is one tensor, [rows, steps, channels]."""

    def __init__(self, steps: int, channels: int) -> None:
        super().__init__()
        self.state_shape = steps, channels

    def initial_state(self, rows: int) -> Tensor:
        return self.zeros(rows, *self.state_shape)


def norm(x: Tensor) -> Tensor:
    return F.rms_norm(x, x.shape[-1:], eps=1e-6)


def with_history(x: Tensor, history: Tensor) -> tuple[Tensor, Tensor]:
    """`x` behind its history, and the history for the next call."""
    joined = torch.cat([history, x], 1)
    return joined, joined[:, -history.shape[1] :]


def delayed(x: Tensor, last: Tensor) -> tuple[Tensor, Tensor]:
    """`x` one step ago, and the state for the next call."""
    return (last, x) if x.shape[1] == 1 else (torch.cat([last, x[:, :-1]], 1), x[:, -1:])


def unstack(x: Tensor, steps: int) -> Tensor:
    """[rows, time, steps * channels] to [rows, time * steps, channels]."""
    return x.reshape(-1, x.shape[1] * steps, x.shape[2] // steps)


def recurrence(keep: Tensor, add: Tensor, last: Tensor) -> Tensor:
    """y[t] = keep[t] * y[t - 1] + add[t], from y[-1] = `last`, in log2(time) passes."""
    reach = 1
    while reach < add.shape[1]:
        add = add + keep * F.pad(add[:, :-reach], (0, 0, reach, 0))
        keep = keep * F.pad(keep[:, :-reach], (0, 0, reach, 0), value=1.0)
        reach *= 2
    return keep * last + add


class Taps(Stateful):
    """A depthwise convolution over the last four steps."""

    def __init__(self, width: int, steps: int = 4) -> None:
        super().__init__(steps - 1, width)
        self.weight = nn.Parameter(torch.randn(steps, width) * 0.3 + torch.eye(steps)[-1][:, None] * 0.7)

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        seen, state = with_history(NORMALISED.hold(x, self.training), state)
        terms = [seen[:, i : i + x.shape[1]] * tap for i, tap in enumerate(self.weight.unbind())]
        return sum(terms[1:], terms[0]), state


class Block(Module):
    """ConvNeXt block: taps, then a two-layer perceptron."""

    def __init__(self, width: int, grow: int) -> None:
        super().__init__()
        self.taps, self.perceptron = Taps(width), Perceptron(width, grow * width)

    def initial_state(self, rows: int) -> Tensor:
        return self.taps.initial_state(rows)

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        mixed, state = self.taps(norm(x), state)
        with self.mixed_precision(x):
            return x + self.perceptron(mixed), state


class Average(Module):
    """`recurrence` as a module, which export can replace."""

    def forward(self, keep: Tensor, add: Tensor, last: Tensor) -> Tensor:
        return recurrence(keep, add, last)


class Memory(Stateful):
    """Gated running averages, which remember the voice and the room for longer than the taps reach."""

    def __init__(self, width: int) -> None:
        size = width // 2
        super().__init__(1, size)
        self.gate, self.value = GridLinear(width, size, NORMALISED), GridLinear(width, size, NORMALISED)
        self.average, self.recall = Average(), GridLinear(size, width, SIGNED)
        self.gate.bias.data = torch.linspace(0, 4, size)
        self.recall.weight.data *= 0.3

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        seen = norm(x)
        keep = LONGEST_KEEP * self.gate(seen).sigmoid()
        held = self.average(keep, (1 - keep) * self.value(seen), state)
        return x + self.recall(held), held[:, -1:]


class Chain(Module):
    """Layers in turn. Those that have an `initial_state` take a state and return one."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers: Any = nn.ModuleList(layers)

    def initial_state(self, rows: int) -> ChainState:
        return [layer.initial_state(rows) for layer in self.layers if hasattr(layer, "initial_state")]

    def forward(self, x: Tensor, state: ChainState) -> tuple[Tensor, ChainState]:
        after: ChainState = []
        for layer in self.layers:
            if hasattr(layer, "initial_state"):
                x, newer = layer(x, state[len(after)])
                after.append(newer)
            else:
                x = layer(x)
        return x, after


class Stack(Chain):
    """With `memory`, one follows the first block."""

    def __init__(self, width: int, depth: int, grow: int = 3, *, memory: bool = False) -> None:
        super().__init__(*(Block(width, grow) for _ in range(depth)))
        if memory:
            self.layers.insert(1, Memory(width))


class Inject(Module):
    """Gated residual fusion of the context stream into a decoder stage."""

    def __init__(self, width: int, context: int) -> None:
        super().__init__()
        self.value, self.gate = GridLinear(context, width, SIGNED), GridLinear(context, width, SIGNED)
        self.fuse = GridLinear(width, width, RECTIFIED)

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        fused: Tensor = self.gate(context).sigmoid() * self.fuse(norm(x) + self.value(context))
        return x + fused
