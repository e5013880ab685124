"""Calls on NumPy arrays: straight to the compiled front if that takes them, else checked in Python."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from idealmax.arrays.calls import losses, selection, slices, weighted
from idealmax.arrays.direct import Direct
from idealmax.arrays.ndarray import core
from idealmax.arrays.numpy_library import NUMPY, UNROUNDED, checked
from idealmax.rules.arguments import REDUCTIONS
from idealmax.rules.axes import Axis
from idealmax.rules.numpy_types import name_of
from idealmax.rules.scores import Options

__all__ = ["core", "family"]

_direct = cache(Direct)


def family(call: Callable[..., Any], x: Any, axis: Axis, options: Options, *arguments: Any) -> Any:
    if type(x) is np.ndarray and call in _DIRECT:
        result = _DIRECT[call](x, axis, options, *arguments)
        if result is not None:
            return result
    return checked(call, x, axis, options, *arguments)


def _named(x: Any, axis: Axis, options: Options, name: str, *own: Any) -> Any:
    return _direct(name).run(x, axis, *options, *own)


def _as(name: str) -> Callable[..., Any]:
    direct = Direct(name)
    return lambda x, axis, options, *own: direct.run(x, axis, *options, *own)


def _top_k(x: Any, axis: Axis, options: Options, k: Any, log: bool) -> Any:
    pair = _direct("top_k").run(x, axis, *options, k, log)
    return pair and tuple.__new__(selection.TopK, pair)


def _grad_logsumexp(x: Any, axis: Axis, options: Options, dy: Any, keepdims: bool) -> Any:
    return None if keepdims else _direct("grad_logsumexp").run(x, axis, *options, dy)


def _kl_divergence(x: Any, axis: Axis, options: Options, y: Any, promote: bool) -> Any:
    return _direct("divergence").run(x, axis, *options, y)


def _class_losses(x: Any, axis: Axis, options: Options, index: Any, *dy: Any) -> Any:
    """The kernels give losses in the working type, so that must be the result's."""
    if x.dtype not in UNROUNDED or options.dtype is not None:
        return None
    return _direct("class_gradients" if dy else "class_losses").run(x, axis, *options, index, *dy)


def _log_prob(x: Any, axis: Axis, options: Options, index: Any) -> Any:
    each = _class_losses(x, axis, options, index)
    return None if each is None else 0 - each


def _cross_entropy(x: Any, axis: Axis, options: Options, *settings: Any, dy: float | None = None) -> Any:
    target, weight, ignored, smoothing, reduction = settings
    plain = (
        weight is None and type(ignored) is int and ignored < 0 and type(smoothing) is float and not smoothing
    )
    if not (plain and reduction in REDUCTIONS and type(target) is np.ndarray and target.size):
        return None
    divisor = float(target.size) if reduction == "mean" else 1.0
    result = _class_losses(x, axis, options, target, *() if dy is None else (np.array(dy / divisor),))
    if result is None or reduction == "none":
        return result
    loss = NUMPY.rounded(NUMPY.sum(result if dy is None else result[0], divisor), name_of(x.dtype))
    return loss if dy is None else (loss, result[1])


def _grad_cross_entropy(x: Any, axis: Axis, options: Options, dy: Any, *settings: Any) -> Any:
    one_number = type(dy) is float or (type(dy) is np.ndarray and not dy.ndim and dy.dtype in UNROUNDED)
    return _cross_entropy(x, axis, options, *settings, dy=float(dy)) if one_number else None


_DIRECT: dict[Any, Callable[..., Any]] = {
    slices.unary: _named,
    slices.grad_from_result: _named,
    slices.logcumsumexp: _as("logcumsumexp"),
    slices.grad_entropy: _as("grad_entropy"),
    slices.grad_logsumexp: _grad_logsumexp,
    selection.top_k: _top_k,
    weighted.weighted_logsumexp: _as("weighted_logsumexp"),
    losses.kl_divergence: _kl_divergence,
    losses.log_prob: _log_prob,
    losses.cross_entropy: _cross_entropy,
    losses.grad_cross_entropy: _grad_cross_entropy,
}
"""Each gives None for a call that it leaves to the function that it stands for."""
