"""NumPy as a `Library`, for the family. The core's unwrapping is in `ndarray`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from idealmax.arrays.ndarray import backend, eager, unwrap
from idealmax.rules.axes import Axis, Shape
from idealmax.rules.numpy_types import name_of, named
from idealmax.rules.scores import Options

_FEW = 32  # up to here Python reduces a list sooner than a NumPy reduction starts
UNROUNDED = {np.dtype(np.float32), np.dtype(np.float64)}


class _NumPy:
    xp: Any = np
    backend: Any = staticmethod(backend)

    def adopt(self, value: Any, like: Any) -> tuple[NDArray[Any], str, NDArray[np.bool] | None]:
        unmasked = ~value.mask if type(value) is not np.ndarray and np.ma.is_masked(value) else None
        array = eager(value)
        return array, name_of(array.dtype), unmasked

    def dense(self, array: NDArray[Any], type_name: str, shape: Shape) -> NDArray[Any]:
        if array.shape == shape:
            if type_name == "float64" and array.dtype in UNROUNDED:  # backends widen float32 as they read it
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


def checked(call: Callable[..., Any], x: Any, axis: Axis, options: Options, *arguments: Any) -> Any:
    return call(NUMPY, unwrap(x, axis, options), *arguments)
