"""The losses on one class index per slice, as the binding takes them: with no weights or smoothing."""

from __future__ import annotations

from typing import Any

from idealmax.core.arguments import REDUCTIONS
from idealmax.cpu.binding.recipe import Fit, Source
from idealmax.cpu.declared import Declared, Given, Launch, Total
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.kernels.cross_entropy import CrossEntropy, IndexGradient
from idealmax.cpu.kernels.one_class import LogProb, LogProbGradient
from idealmax.cpu.results import LIKE_X, PER_SLICE, New


def _on_indices(kernel: type[Kernel], index: int, **operands: Given | New) -> Launch:
    """`index` is its number among the own arguments."""
    return Launch(
        kernel, {"index": Given(index, Fit.SLICES, Source.INDEX), **operands}, one_axis=True, rounds=False
    )


def _slice_dy(dy: Any) -> Given:
    return Given(0, Fit.CHECKED, Source.SHARE) if isinstance(dy, float) else Given(0, Fit.SLICES)


def _reduced(launch: Launch, first: int, own: tuple[Any, ...]) -> Launch | None:
    """`own` are cross-entropy's own arguments, which begin at number `first`."""
    _, weight, _, smoothing, reduction, *others = own
    plain = all(type(amount) is float and not amount for amount in (smoothing, *others))
    if not (plain and weight is None and type(reduction) is str and reduction in REDUCTIONS):
        return None
    total = None if reduction == "none" else Total("result", averages=reduction == "mean")
    return launch._replace(ignored=first + 2, total=total)


@Declared
def loss(*own: Any) -> Launch | None:
    return _reduced(_on_indices(CrossEntropy, 0, result=PER_SLICE), 0, own)


@Declared
def loss_and_gradient(dy: Any, *own: Any) -> Launch | None:
    launch = _reduced(
        _on_indices(IndexGradient, 1, slice_dy=_slice_dy(dy), result=PER_SLICE, y=LIKE_X), 1, own
    )
    return None if launch and launch.total and not isinstance(dy, float) else launch


@Declared
def log_prob(index: Any) -> Launch:
    return _on_indices(LogProb, 0, result=PER_SLICE)


@Declared
def log_prob_gradient(dy: Any, index: Any) -> Launch:
    return _on_indices(LogProbGradient, 1, slice_dy=_slice_dy(dy), y=LIKE_X)
