"""NumPy as a `Library`, for the family. The core's unwrapping is in `ndarray`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from idealmax.arrays.calls import losses
from idealmax.arrays.library import BY_LAYOUT
from idealmax.arrays.ndarray import backend, core, eager, unwrap
from idealmax.arrays.replay import replayed
from idealmax.rules.arguments import REDUCTIONS
from idealmax.rules.axes import Axis, Shape
from idealmax.rules.numpy_types import name_of, named
from idealmax.rules.scores import Options

__all__ = ["core", "family"]

_FEW = 32  # up to here Python reduces a list sooner than a NumPy reduction starts
_INT64, _UNROUNDED = np.dtype(np.int64), {np.dtype(np.float32), np.dtype(np.float64)}


class _NumPy:
    xp: Any = np
    backend: Any = staticmethod(backend)

    def adopt(self, value: Any, like: Any) -> tuple[NDArray[Any], str, NDArray[np.bool] | None]:
        unmasked = ~value.mask if type(value) is not np.ndarray and np.ma.is_masked(value) else None
        array = eager(value)
        return array, name_of(array.dtype), unmasked

    def dense(self, array: NDArray[Any], type_name: str, shape: Shape) -> NDArray[Any]:
        if array.shape == shape:
            if type_name == "float64" and array.dtype in _UNROUNDED:  # backends widen float32 as they read it
                return array
            dense = np.asarray(array, named(type_name), "C")
            return dense if dense.flags.aligned else dense.copy()
        return np.ndarray(shape, named(type_name), array.astype(named(type_name)), 0, (0,) * len(shape))

    def extremes(self, array: NDArray[Any]) -> tuple[float, float] | None:
        if array.size <= 1:
            return (array.item(),) * 2 if array.size else None
        if array.size <= _FEW and array.dtype.kind in "iu":
            values = array.ravel().tolist()
            return min(values), max(values)
        return array.item(array.argmin()), array.item(array.argmax())

    def sum(self, array: NDArray[Any], divisor: Any = 1.0) -> Any:
        if divisor == 0:
            return np.float64(0)
        if array.size <= _FEW and array.itemsize <= 4 and type(divisor) is float:  # nothing can overflow
            return np.float64(sum(array.ravel().tolist()) / divisor)
        return _sum(array, divisor)

    def rounded(self, array: Any, type_name: str) -> Any:
        if type(array) is np.float64 and 1e-4 < abs(float(array)) < 1e4:  # in every type's normal range
            return named(type_name).type(array)
        return array if name_of(array.dtype) == type_name else _cast(array, named(type_name))


@np.errstate(all="ignore")
def _sum(array: NDArray[Any], divisor: Any) -> Any:
    wide = None if array.itemsize > 8 else np.float64
    mean = np.add.reduce(array, None, wide) / divisor
    return np.add.reduce(array / divisor, None, wide) if abs(mean) == np.inf and divisor > 1 else mean


@np.errstate(all="ignore")
def _cast(array: Any, dtype: np.dtype[Any]) -> Any:
    return array.astype(dtype)


NUMPY = _NumPy()


def _checked(call: Callable[..., Any], x: Any, axis: Axis, options: Options, *arguments: Any) -> Any:
    return call(NUMPY, unwrap(x, axis, options), *arguments)


def family(call: Callable[..., Any], x: Any, axis: Axis, options: Options, *arguments: Any) -> Any:
    if call in BY_LAYOUT:
        return replayed(_checked, call, x, axis, options, arguments)
    if call in _QUICK and (result := _QUICK[call](x, axis, options, *arguments)) is not None:
        return result
    return call(NUMPY, unwrap(x, axis, options), *arguments)


# The losses look at their indices' values. In the usual case that is all they do beside a replay.


def _in_range(x: Any, axis: Axis, options: Options, index: Any) -> bool:
    if not (type(x) is type(index) is np.ndarray and x.dtype in _UNROUNDED and index.dtype == _INT64):
        return False
    if not (type(axis) is int and -x.ndim <= axis <= index.ndim == x.ndim - 1 and options.dtype is None):
        return False
    extremes = NUMPY.extremes(index)
    return extremes is not None and extremes[0] >= 0 and extremes[1] < x.shape[axis]


def _log_prob(x: Any, axis: Axis, options: Options, index: Any) -> Any:
    if not _in_range(x, axis, options, index):
        return None
    return 0 - replayed(_checked, losses.class_losses, x, axis, options, ("index", index))


def _cross_entropy(x: Any, axis: Axis, options: Options, *settings: Any, dy: Any = None) -> Any:
    target, weight, ignored, smoothing, reduction = settings
    plain = (
        weight is None and type(ignored) is int and ignored < 0 and type(smoothing) is float and not smoothing
    )
    if not (plain and reduction in REDUCTIONS and _in_range(x, axis, options, target)):
        return None
    divisor = float(target.size) if reduction == "mean" else 1.0
    if dy is None:
        loss = replayed(_checked, losses.class_losses, x, axis, options, ("target", target))
    else:
        loss, dx = replayed(
            _checked, losses.class_gradients, x, axis, options, ("target", target, np.array(dy / divisor))
        )
    if reduction != "none":
        loss = NUMPY.rounded(NUMPY.sum(loss, divisor), name_of(x.dtype))
    return loss if dy is None else (loss, dx)


def _grad_cross_entropy(x: Any, axis: Axis, options: Options, dy: Any, *settings: Any) -> Any:
    one_number = type(dy) is float or (type(dy) is np.ndarray and not dy.ndim and dy.dtype in _UNROUNDED)
    return _cross_entropy(x, axis, options, *settings, dy=float(dy)) if one_number else None


_QUICK: dict[Any, Callable[..., Any]] = {
    losses.log_prob: _log_prob,
    losses.cross_entropy: _cross_entropy,
    losses.grad_cross_entropy: _grad_cross_entropy,
}
