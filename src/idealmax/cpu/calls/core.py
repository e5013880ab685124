"""The core functions on NumPy arrays: allocate the results and launch the kernel."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from idealmax.cpu.calls.results import finished, like_x, per_slice
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.kernels.core import LogSoftmax, LogSumExp, Softmax
from idealmax.cpu.launch import launch, operands, prepared
from idealmax.rules.backend import Shortcut
from idealmax.rules.numpy_types import named
from idealmax.rules.scores import Scores


def _normalise(kernel: type[Kernel], scores: Scores, with_logsumexp: bool, out: NDArray[Any] | None) -> Any:
    y = like_x(scores) if out is None else out
    if not with_logsumexp:
        launch(kernel, scores, {"y": y})
        return y
    total = per_slice(scores)
    launch(kernel, scores, {"y": y, "result": total})
    return y, finished(total)


def softmax(scores: Scores, return_logsumexp: bool, out: NDArray[Any] | None = None) -> Any:
    return _normalise(Softmax, scores, return_logsumexp, out)


def log_softmax(scores: Scores, return_logsumexp: bool, out: NDArray[Any] | None = None) -> Any:
    return _normalise(LogSoftmax, scores, return_logsumexp, out)


def logsumexp(scores: Scores, keepdims: bool, out: NDArray[Any] | None = None) -> Any:
    total = per_slice(scores, None, keepdims) if out is None else out
    launch(LogSumExp, scores, {"result": total})
    return finished(total)


def shortcut(name: str, scores: Scores, result: Any, second: Any = None) -> Shortcut:
    """For calls like the one to the core function `name` that gave these results."""
    kernel = {"softmax": Softmax, "log_softmax": LogSoftmax, "logsumexp": LogSumExp}[name]
    arrays = {"result" if kernel is LogSumExp else "y": np.asarray(result)}
    if second is not None:
        arrays["result"] = np.asarray(second)
    shape = result.shape if result.flags.c_contiguous else None
    run = prepared(kernel, scores, operands(scores) | arrays)
    return Shortcut(run, shape, named(scores.result), None if second is None else second.shape)
