"""PyTorch's modules, computed by idealmax. Each takes its namesake's arguments and is a subclass of it."""

from __future__ import annotations

import torch
from torch import Tensor

import idealmax.adapters.torch.layer  # noqa: F401  (registers the operators, which a saved program may name)
from idealmax.ops.cross_entropy import cross_entropy
from idealmax.ops.softmax import log_softmax, softmax

__all__ = ["CrossEntropyLoss", "LogSoftmax", "Softmax"]


@torch.fx.wrap  # a symbolic trace cannot branch on a shape, so it records these as calls
def _axis(dim: int | None, x: Tensor) -> int:
    """Without `dim`, PyTorch picks one by the number of axes."""
    return dim if dim is not None else 0 if x.ndim in (0, 1, 3) else 1


@torch.fx.wrap
def _target_and_axis(x: Tensor, target: Tensor) -> tuple[Tensor, int]:
    if x.ndim > 1:
        return target, 1
    return target[0] if target.shape == (1,) and not target.is_floating_point() else target, 0


class Softmax(torch.nn.Softmax):
    """`idealmax.softmax` along `dim`. The result is contiguous, as PyTorch's is.

    >>> Softmax(dim=-1)(torch.tensor([-3.0, float("inf"), 4.0]))
    tensor([0., 1., 0.])
    """

    def forward(self, input: Tensor) -> Tensor:
        return softmax(input.contiguous(), _axis(self.dim, input)).contiguous()


class LogSoftmax(torch.nn.LogSoftmax):
    """`idealmax.log_softmax` along `dim`."""

    def forward(self, input: Tensor) -> Tensor:
        return log_softmax(input.contiguous(), _axis(self.dim, input)).contiguous()


class CrossEntropyLoss(torch.nn.CrossEntropyLoss):
    """`idealmax.cross_entropy` with the classes along axis 1, or along the only axis.

    Beside its namesake's arguments, it takes `z_loss`.

    >>> CrossEntropyLoss()(torch.tensor([[2.0, 0.0], [1.0, 5.0]]), torch.tensor([0, -100]))
    tensor(0.1269)
    """

    z_loss = 0.0  # for a module that was pickled without it

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        *,
        z_loss: float = 0.0,
    ) -> None:
        super().__init__(weight, size_average, ignore_index, reduce, reduction, label_smoothing)
        self.z_loss = z_loss

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        target, axis = _target_and_axis(input, target)
        return cross_entropy(
            input,
            target,
            axis,
            weight=self.weight,
            ignore_index=self.ignore_index,
            label_smoothing=self.label_smoothing,
            z_loss=self.z_loss,
            reduction=self.reduction,
        ).contiguous()
