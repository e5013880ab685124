"""NumPy's dtypes to names and back, and sums and casts that are quick on a few values.

Names are remembered, since NumPy takes a microsecond to spell one.
"""

from __future__ import annotations

from functools import cache, lru_cache
from typing import Any

import numpy as np

_FEW = 32
"""Up to here Python reduces a list sooner than a NumPy reduction starts."""
UNROUNDED = {np.dtype(np.float32), np.dtype(np.float64)}
"""The types that are their own working type."""


@lru_cache(maxsize=128)
def name_of(dtype: np.dtype[Any]) -> str:
    return dtype.name


@cache
def named(name: str) -> np.dtype[Any]:
    """The dtype in native byte order. NumPy knows bfloat16 once the caller has imported `ml_dtypes`."""
    return np.dtype(name)


def mean(array: Any, divisor: Any = 1.0) -> Any:
    """The sum of all entries over `divisor`, or 0 if that is 0; in float64 or wider."""
    if divisor == 0:
        return np.float64(0)
    if array.size <= _FEW and array.itemsize <= 4 and isinstance(divisor, (float, int)):  # cannot overflow
        return np.float64(sum(array.ravel().tolist()) / float(divisor))
    return _mean(array, divisor)


@np.errstate(all="ignore")
def _mean(array: Any, divisor: Any) -> Any:
    wide = None if array.itemsize > 8 else np.float64
    mean = np.add.reduce(array, None, wide) / divisor
    return np.add.reduce(array / divisor, None, wide) if abs(mean) == np.inf and divisor > 1 else mean


def rounded(array: Any, type_name: str) -> Any:
    if type(array) is np.float64 and 1e-4 < abs(float(array)) < 1e4:  # in every type's normal range
        return named(type_name).type(array)
    return array if name_of(array.dtype) == type_name else _cast(array, named(type_name))


@np.errstate(all="ignore")
def _cast(array: Any, dtype: np.dtype[Any]) -> Any:
    return array.astype(dtype)
