"""top_k and its gradient."""

from __future__ import annotations

from idealmax.core.scores import Scores
from idealmax.cpu.binding.recipe import Fit, Source
from idealmax.cpu.declared import Beyond, Declared, Given, Launch
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.kernels.ranking import SHORT_ROW_BYTES, bytes_for
from idealmax.cpu.kernels.top_k import TopK, TopKByHeap
from idealmax.cpu.kernels.top_k_gradient import TopKGradient, TopKGradientByHeap
from idealmax.cpu.results import LIKE_X, Array, New

MOST_PASSED = 2048
"""Up to this many entries in all of k passes over a slice, it goes to the kernels for short slices."""
LONGEST_PASSED = SHORT_ROW_BYTES
"""A slice of up to this many bytes does for any k."""


def _launch(by_passes: type[Kernel], by_heap: type[Kernel], log: bool, **operands: Given | New) -> Launch:
    beyond = Beyond(by_heap, LONGEST_PASSED, bytes_for)
    return Launch(by_passes, operands, ("log",) * bool(log), one_axis=True, most=MOST_PASSED, beyond=beyond)


def _top_k(k: int, log: bool) -> Launch:
    count, values, indices = Given(0, Fit.CHECKED, Source.COUNT), New(Fit.COUNTED), New(Fit.COUNTED, "int64")
    return _launch(TopK, TopKByHeap, log, k=count, values=values, indices=indices)


def _none(scores: Scores, k: int, log: bool) -> tuple[Array, Array]:
    return New(Fit.COUNTED, None, 0).allocate(scores), New(Fit.COUNTED, "int64", 0).allocate(scores)


top_k = Declared(_top_k, otherwise=_none)


@Declared
def grad_top_k(dy: Array, k: int, log: bool) -> Launch:
    count = Given(1, Fit.CHECKED, Source.COUNT)
    return _launch(TopKGradient, TopKGradientByHeap, log, k=count, top_dy=Given(0, Fit.COUNTED), y=LIKE_X)
