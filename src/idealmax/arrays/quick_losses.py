"""The usual losses on NumPy arrays. They must look at their indices' values; all else is a replay."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from idealmax.arrays.calls import losses
from idealmax.arrays.numpy_library import NUMPY, UNROUNDED, checked
from idealmax.arrays.replay import REPLAY
from idealmax.rules.arguments import REDUCTIONS
from idealmax.rules.axes import Axis
from idealmax.rules.numpy_types import name_of
from idealmax.rules.scores import Options

_INT64 = np.dtype(np.int64)


def _in_range(x: Any, axis: Axis, options: Options, index: Any) -> bool:
    if not (type(x) is type(index) is np.ndarray and x.dtype in UNROUNDED and index.dtype == _INT64):
        return False
    if not (type(axis) is int and -x.ndim <= axis <= index.ndim == x.ndim - 1 and options.dtype is None):
        return False
    extremes = NUMPY.extremes(index)
    return extremes is not None and extremes[0] >= 0 and extremes[1] < x.shape[axis]


def _log_prob(x: Any, axis: Axis, options: Options, index: Any) -> Any:
    if not _in_range(x, axis, options, index):
        return None
    return 0 - REPLAY[0]((checked, losses.class_losses, x, axis, *options, "index", index))


def _cross_entropy(x: Any, axis: Axis, options: Options, *settings: Any, dy: Any = None) -> Any:
    target, weight, ignored, smoothing, reduction = settings
    plain = (
        weight is None and type(ignored) is int and ignored < 0 and type(smoothing) is float and not smoothing
    )
    if not (plain and reduction in REDUCTIONS and _in_range(x, axis, options, target)):
        return None
    divisor = float(target.size) if reduction == "mean" else 1.0
    if dy is None:
        loss = REPLAY[0]((checked, losses.class_losses, x, axis, *options, "target", target))
    else:
        seed = np.array(dy / divisor)
        loss, dx = REPLAY[0]((checked, losses.class_gradients, x, axis, *options, "target", target, seed))
    if reduction != "none":
        loss = NUMPY.rounded(NUMPY.sum(loss, divisor), name_of(x.dtype))
    return loss if dy is None else (loss, dx)


def _grad_cross_entropy(x: Any, axis: Axis, options: Options, dy: Any, *settings: Any) -> Any:
    one_number = type(dy) is float or (type(dy) is np.ndarray and not dy.ndim and dy.dtype in UNROUNDED)
    return _cross_entropy(x, axis, options, *settings, dy=float(dy)) if one_number else None


QUICK: dict[Any, Callable[..., Any]] = {
    losses.log_prob: _log_prob,
    losses.cross_entropy: _cross_entropy,
    losses.grad_cross_entropy: _grad_cross_entropy,
}
"""Each gives None for a call that it leaves to the function that it stands for."""
