"""The core functions on NumPy arrays: allocate the results and launch the kernel."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from idealmax.cpu.calls.results import finished, like_x, per_slice
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.kernels.core import LogSoftmax, LogSumExp, Softmax
from idealmax.cpu.launch import launch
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
