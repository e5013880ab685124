"""The functions and gradients that need little but to launch a kernel."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from idealmax.core.numpy_types import named
from idealmax.core.scores import Scores
from idealmax.cpu.binding.recipe import Fit
from idealmax.cpu.declared import Declared, Given, Launch
from idealmax.cpu.guest import placed
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.kernels import gradients
from idealmax.cpu.kernels.any_entmax import Entmax, EntmaxGradient, SteepEntmax
from idealmax.cpu.kernels.cumulative import LogCumSumExp, LogCumSumExpGradient
from idealmax.cpu.kernels.entmax import Entmax15, Sparsemax
from idealmax.cpu.kernels.mean import LogMeanExp
from idealmax.cpu.launch import is_traced, launch, never_traced
from idealmax.cpu.results import LIKE_X, Array, New


def _like_x(kernel: type[Kernel], one_axis: bool = False) -> Declared:
    most = int(kernel.longest_panel)  # longer slices may need `launch_gathering`
    return Declared(lambda: Launch(kernel, {"y": LIKE_X}, one_axis=one_axis, most=most))


def _from_result(kernel: type[Kernel], dy: Array) -> Launch:
    return Launch(kernel, {"dy": Given(0, Fit.ENTRIES), "y": LIKE_X}, takes_bias=False)


sparsemax, entmax15, logcumsumexp = (
    _like_x(Sparsemax),
    _like_x(Entmax15),
    _like_x(LogCumSumExp, one_axis=True),
)
grad_softmax = Declared(partial(_from_result, gradients.SoftmaxGradient))
grad_sparsemax = Declared(partial(_from_result, gradients.SparsemaxGradient))
grad_entmax15 = Declared(partial(_from_result, gradients.Entmax15Gradient))


def entmax(scores: Scores, alpha: float) -> Array:
    return launch(Entmax if alpha <= 2 else SteepEntmax, scores, {"beta": np.array(alpha - 1), "y": LIKE_X})[
        "y"
    ]


def grad_entmax(scores: Scores, dy: Array, alpha: float) -> Array:
    return launch(EntmaxGradient, scores, {"dy": dy, "beta": np.array(alpha - 1), "y": LIKE_X})["y"]


@Declared
def logmeanexp(keepdims: bool) -> Launch:
    return Launch(LogMeanExp, {"result": New(Fit.KEPT if keepdims else Fit.SLICES)})


@Declared
def grad_log_softmax(dy: Array) -> Launch:
    return _from_result(gradients.LogSoftmaxGradient, dy)


@Declared
def grad_log_softmax_from_logits(dy: Array) -> Launch:
    return _from_result(gradients.LogSoftmaxGradientFromLogits, dy)._replace(takes_bias=True)


@Declared
def grad_logsumexp(dy: Array, keepdims: bool) -> Launch:
    slice_dy = Given(0, Fit.KEPT if keepdims else Fit.SLICES)
    return Launch(gradients.LogSumExpGradient, {"slice_dy": slice_dy, "y": LIKE_X})


grad_logmeanexp = grad_logsumexp


def grad_logcumsumexp(scores: Scores, dy: Array) -> Array:
    shares = launch(LogCumSumExp, scores._replace(result=scores.work), {"y": LIKE_X}, "shares")["y"]
    x, dy = (np.flip(array, scores.axes) for array in (shares, dy))
    backwards = scores._replace(x=x, where=None, bias=None, masked=None)
    if scores.result == scores.work or is_traced(scores):
        dx = x
    else:
        dx = np.flip(LIKE_X.allocate(scores), scores.axes)
    return np.flip(
        launch(LogCumSumExpGradient, backwards, {"dy": dy, "y": New(Fit.ENTRIES, into=dx)})["y"], scores.axes
    )


@never_traced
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
        {"dy": identity, "y": (result := placed(np.empty(shape, named(scores.result))))},
    )
    return result
