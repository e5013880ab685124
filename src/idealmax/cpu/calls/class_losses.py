"""Cross-entropy on class indices, with no weights or smoothing, as the binding takes it: with its total."""

from __future__ import annotations

from typing import Any

from idealmax.core.arguments import REDUCTIONS
from idealmax.cpu.binding.recipe import Fit, Source
from idealmax.cpu.declared import Declared, Given, Launch, Total
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.kernels.cross_entropy import CrossEntropy, IndexGradient
from idealmax.cpu.results import LIKE_X, PER_SLICE, New


def _launch(kernel: type[Kernel], first: int, own: tuple[Any, ...], **operands: Given | New) -> Launch | None:
    """`own` are the forward function's arguments, from number `first` on."""
    _, weight, _, smoothing, reduction, *others = own
    plain = all(type(amount) is float and not amount for amount in (smoothing, *others))
    if not (plain and weight is None and type(reduction) is str and reduction in REDUCTIONS):
        return None
    total = None if reduction == "none" else Total("result", averages=reduction == "mean")
    operands = {"index": Given(first, Fit.SLICES, Source.INDEX), **operands}
    return Launch(kernel, operands, one_axis=True, ignored=first + 2, total=total, rounds=False)


@Declared
def loss(*own: Any) -> Launch | None:
    return _launch(CrossEntropy, 0, own, result=PER_SLICE)


@Declared
def loss_and_gradient(dy: Any, *own: Any) -> Launch | None:
    slice_dy = Given(0, Fit.CHECKED, Source.SHARE) if isinstance(dy, float) else Given(0, Fit.SLICES)
    launch = _launch(IndexGradient, 1, own, slice_dy=slice_dy, result=PER_SLICE, y=LIKE_X)
    return None if launch and launch.total and not isinstance(dy, float) else launch
