"""The functions and gradients that need little but to write an array like x."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from idealmax.cpu.calls.gathering import launch_gathering
from idealmax.cpu.calls.results import Array, like_x
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.kernels import gradients
from idealmax.cpu.kernels.cumulative import LogCumSumExp, LogCumSumExpGradient
from idealmax.cpu.kernels.sparse import Entmax15, Sparsemax
from idealmax.cpu.launch import launch
from idealmax.rules.numpy_types import named
from idealmax.rules.scores import Scores


def _map(kernel: type[Kernel], scores: Scores, *flags: str, **arrays: Array) -> Array:
    y = arrays["y"] = like_x(scores)
    launch_gathering(kernel, scores, arrays, *flags)
    return y


def sparsemax(scores: Scores) -> Array:
    return _map(Sparsemax, scores)


def entmax15(scores: Scores) -> Array:
    return _map(Entmax15, scores)


def logcumsumexp(scores: Scores) -> Array:
    return _map(LogCumSumExp, scores)


def grad_logsumexp(scores: Scores, dy: Array) -> Array:
    return _map(gradients.LogSumExpGradient, scores, seed=dy)


def grad_softmax(scores: Scores, dy: Array) -> Array:
    return _map(gradients.SoftmaxGradient, scores, dy=dy)


def grad_log_softmax(scores: Scores, dy: Array, from_result: bool = True) -> Array:
    return _map(gradients.LogSoftmaxGradient, scores, *["from result"] * from_result, dy=dy)


def grad_sparsemax(scores: Scores, dy: Array) -> Array:
    return _map(gradients.SparsemaxGradient, scores, dy=dy)


def grad_entmax15(scores: Scores, dy: Array) -> Array:
    return _map(gradients.Entmax15Gradient, scores, dy=dy)


def grad_logcumsumexp(scores: Scores, dy: Array) -> Array:
    dx = like_x(scores)
    shares = dx if scores.result == scores.work else np.empty_like(dx, named(scores.work))
    launch_gathering(LogCumSumExp, scores._replace(result=scores.work), {"y": shares}, "shares")
    x, dy, y = (np.flip(array, scores.axes) for array in (shares, dy, dx))
    launch_gathering(
        LogCumSumExpGradient, scores._replace(x=x, where=None, bias=None, masked=None), {"dy": dy, "y": y}
    )
    return dx


def grad_jacobian(scores: Scores) -> Array:
    """Row i is softmax's gradient for the i-th unit vector. Only the result takes memory."""
    (axis,), ndim = scores.axes, scores.x.ndim
    n = scores.x.shape[axis]

    def repeated(array: Any) -> Any:
        if not isinstance(array, np.ndarray):
            return array
        return np.moveaxis(array.reshape((1,) * (ndim - array.ndim) + array.shape), axis, -1)[..., None, :]

    y, scale, where = map(repeated, (scores.x, scores.scale, scores.kept))
    shape = (*y.shape[:-2], n, n)
    identity = sliding_window_view(np.arange(1 - n, n) == 0, n)[::-1]
    rows = scores._replace(x=np.broadcast_to(y, shape), axes=(ndim,), scale=scale, where=where, masked=None)
    launch(
        gradients.SoftmaxGradient,
        rows,
        {"dy": identity, "y": (result := np.empty(shape, named(scores.result)))},
    )
    return result
