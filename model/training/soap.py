"""SOAP (Vyas et al., 2024): Adam, run in the eigenbasis of each weight matrix's gradient covariance.

Matrices of one shape are updated together, and a step has no branch and never reads the device, so it
can be captured in a CUDA graph. The state is in buffers, and so is saved like any module's.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

MATRIX_DECAY = 0.02


class Side(nn.Module):
    """The covariance of the gradients' rows or columns, and its eigenvectors."""

    def __init__(self, count: int, size: int, columns: bool) -> None:
        super().__init__()
        self.columns = columns
        self.covariance = nn.Buffer(torch.zeros(count, size, size))
        self.basis = nn.Buffer(torch.eye(size).repeat(count, 1, 1))

    def observe(self, gradient: Tensor) -> None:
        rows = gradient.mT if self.columns else gradient
        self.covariance.baddbmm_(rows, rows.mT, beta=0.985)

    def rotate(self, x: Tensor, back: bool) -> Tensor:
        basis = self.basis.mT if back else self.basis
        return x @ basis if self.columns else basis.mT @ x

    def refresh(self) -> None:
        trace = self.covariance.diagonal(dim1=1, dim2=2).sum(1)[:, None, None]
        jitter = torch.linspace(1e-8, 2e-8, self.basis.shape[1], device=trace.device).diag()
        self.basis.copy_(torch.linalg.eigh((self.covariance / (trace + 1e-30)).double() + jitter)[1])


class Group(nn.Module):
    """Matrices of one shape, or everything else as one vector."""

    def __init__(self, weights: list[Tensor], shape: tuple[int, ...], widest: int) -> None:
        super().__init__()
        self.weights, self.sizes = weights, [weight.numel() for weight in weights]
        self.mean = nn.Buffer(torch.zeros(len(weights), *shape) if shape else torch.zeros(sum(self.sizes)))
        self.square = nn.Buffer(torch.zeros_like(self.mean))
        self.sides: Any = nn.ModuleList(Side(len(weights), n, i == 1) for i, n in enumerate(shape) if n <= widest)

    def rotate(self, x: Tensor, back: bool = False) -> Tensor:
        for side in self.sides:
            x = side.rotate(x, back)
        return x


class Soap(nn.Module):
    """`widest` is the longest side that is rotated, at a cost of its length cubed. With 0 this is AdamW.

    `decay` is the weight decay of whatever is not rotated.
    """

    def __init__(
        self, weights: Iterable[Tensor], widest: int, betas: tuple[float, float] = (0.93, 0.985), decay: float = 0
    ) -> None:
        super().__init__()
        shapes: dict[tuple[int, ...], list[Tensor]] = defaultdict(list)
        for weight in weights:
            is_matrix = weight.ndim == 2 and 4 < min(weight.shape) <= widest
            shapes[tuple(weight.shape) if is_matrix else ()].append(weight)
        self.groups: Any = nn.ModuleList(Group(members, shape, widest) for shape, members in shapes.items())
        self.betas, self.decay = betas, decay
        self.steps, self.rate = nn.Buffer(torch.zeros(())), nn.Buffer(torch.zeros(()))

    @torch.no_grad()
    def step(self) -> None:
        """Clips the gradient to unit length, averaged over processes. One that is not finite counts as zero."""
        gradients = [torch.cat([weight.grad.flatten() for weight in group.weights]) for group in self.groups]
        if torch.distributed.is_initialized():
            for gradient in gradients:
                torch.distributed.all_reduce(gradient.div_(torch.distributed.get_world_size()))
        length = torch.stack([gradient.norm() for gradient in gradients]).norm()
        scale = (1 / length).clamp(max=1).nan_to_num(0)
        first, second = self.betas
        self.steps.add_(1)
        mean_share, square_share = (-(self.steps * math.log(beta)).expm1() for beta in self.betas)
        rate = self.rate * square_share.sqrt() / mean_share
        for group, flat in zip(self.groups, gradients, strict=True):
            gradient = (flat * scale).nan_to_num_(0).view_as(group.mean)
            for side in group.sides:
                side.observe(gradient)
            gradient = group.rotate(gradient)
            group.mean.lerp_(gradient, 1 - first)
            group.square.mul_(second).addcmul_(gradient, gradient, value=1 - second)
            change = group.rotate(group.mean / group.square.sqrt().add_(1e-10), back=True).flatten() * rate
            if decay := MATRIX_DECAY if group.sides else self.decay:
                torch._foreach_mul_(group.weights, 1 - self.rate * decay)
            changes = [part.view_as(w) for part, w in zip(change.split(group.sizes), group.weights, strict=True)]
            torch._foreach_sub_(group.weights, changes)

    @torch.no_grad()
    def refresh(self) -> None:
        """Recompute the eigenvectors. They drift slowly, so every hundred steps or so is enough."""
        for group in self.groups:
            mean = group.rotate(group.mean, back=True)
            for side in group.sides:
                side.refresh()
            group.mean.copy_(group.rotate(mean))
