"""The core functions."""

from __future__ import annotations

from functools import partial
from typing import Any

from idealmax.cpu.binding.recipe import Fit
from idealmax.cpu.declared import Declared, Given, Launch
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.kernels.core import LogSoftmax, LogSumExp, Softmax
from idealmax.cpu.results import PER_SLICE, New


def _normalise(kernel: type[Kernel], with_logsumexp: bool, out: Any = None) -> Launch:
    results: dict[str, Given | New] = {"y": New(Fit.ENTRIES, out=0)}
    return Launch(kernel, results | {"result": PER_SLICE} if with_logsumexp else results)


softmax = Declared(partial(_normalise, Softmax, False))
log_softmax = Declared(partial(_normalise, LogSoftmax, False))
softmax_and_logsumexp = Declared(partial(_normalise, Softmax, True))
log_softmax_and_logsumexp = Declared(partial(_normalise, LogSoftmax, True))


@Declared
def logsumexp(keepdims: bool, out: Any = None) -> Launch:
    return Launch(LogSumExp, {"result": New(Fit.KEPT if keepdims else Fit.SLICES, out=1)})
