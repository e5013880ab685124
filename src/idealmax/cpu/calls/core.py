"""The core functions on NumPy arrays: allocate the results and launch the kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from idealmax.cpu.calls.results import finished, like_x, per_slice
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.kernels.core import LogSoftmax, LogSumExp, Softmax
from idealmax.cpu.launch import launch, prepared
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


def shortcut(name: str, scores: Scores) -> Callable[[NDArray[Any]], Any]:
    """The core function `name` for arrays laid out as `scores.x` is, with the plan already looked up."""
    reduces = name == "logsumexp"
    kernel = LogSumExp if reduces else Softmax if name == "softmax" else LogSoftmax
    example = per_slice(scores) if reduces else like_x(scores)
    run = prepared(kernel, scores, {"x": scores.x, "result" if reduces else "y": example}, ())
    shape, dtype, contiguous, scalar = (
        example.shape,
        example.dtype,
        example.flags.c_contiguous,
        reduces and not example.ndim,
    )
    empty, empty_like = np.empty, np.empty_like

    def call(x: NDArray[Any]) -> Any:
        result = empty(shape, dtype) if contiguous else empty_like(x, dtype)
        run(x, result)
        return result[()] if scalar else result

    return call
