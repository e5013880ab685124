"""The core for 1-D arrays, callable from your own `@numba.njit` functions and from Python.

>>> import numba, numpy as np
>>> from idealmax import jit
>>> @numba.njit
... def surprise(logits, index):
...     return jit.logsumexp(logits) - logits[index]
>>> round(surprise(np.zeros(2), 0), 4)
0.6931
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core.errors import TypingError
from numba.extending import overload, register_jitable

from idealmax.core.dtypes import result_type
from idealmax.core.scores import Array
from idealmax.cpu.inline import on_slice
from idealmax.cpu.kernels.core import LogSoftmax, LogSumExp, Softmax
from idealmax.ops import softmax as core

__all__ = ["log_softmax", "logsumexp", "softmax"]


def softmax(x: Array, out: Array | None = None, theta: float | None = None) -> Array:
    """`idealmax.softmax` of a 1-D array. `out` may be `x`; passing one spares an allocation."""
    return core.softmax(x, theta=theta, out=out)


def log_softmax(x: Array, out: Array | None = None, theta: float | None = None) -> Array:
    """`idealmax.log_softmax` of a 1-D array. `out` may be `x`; passing one spares an allocation."""
    return core.log_softmax(x, theta=theta, out=out)


def logsumexp(x: Array, theta: float | None = None) -> Array:
    """`idealmax.logsumexp` of a 1-D array."""
    return core.logsumexp(x, theta=theta)


def _absent(argument: Any) -> bool:
    return argument is None or isinstance(argument, types.NoneType | types.Omitted)


def _result_type(x: Any, theta: Any) -> Any:
    real = types.Float | types.Integer | types.Boolean
    if not (isinstance(x, types.Array) and x.ndim == 1 and isinstance(x.dtype, real)):
        raise TypingError(f"x must be a 1-D array of floats, integers or booleans, not {x}")
    if not (_absent(theta) or isinstance(theta, real)):
        raise TypingError(f"theta must be a real number, not {theta}")
    return getattr(np, result_type(str(x.dtype), None))


def _overload_map(kernel: Any) -> Callable[..., Any]:
    def choose(x, out=None, theta=None):  # type: ignore[no-untyped-def]  # Numba wants both signatures alike
        dtype, run = _result_type(x, theta), on_slice(kernel)
        wanted = types.Array(getattr(types, dtype.__name__), 1, "A")
        if not (_absent(out) or (isinstance(out, types.Array) and out.copy(layout="A") == wanted)):
            raise TypingError(f"out must be a writeable 1-D array of {wanted.dtype}, not {out}")

        def fresh(x, out=None, theta=None):  # type: ignore[no-untyped-def]
            _check_theta(theta)
            y = np.empty(len(x), dtype)
            run(x, y, theta)
            return y

        def into(x, out=None, theta=None):  # type: ignore[no-untyped-def]
            _check_theta(theta)
            if len(out) != len(x):
                raise ValueError("out must have the length of x")
            if _overlaps(x, out):
                run(x.copy(), out, theta)
            else:
                run(x, out, theta)
            return out

        return fresh if _absent(out) else into

    return choose


overload(softmax)(_overload_map(Softmax))
overload(log_softmax)(_overload_map(LogSoftmax))


@overload(logsumexp)
def _logsumexp(x, theta=None):  # type: ignore[no-untyped-def]
    _result_type(x, theta)
    run = on_slice(LogSumExp)

    def reduce(x, theta=None):  # type: ignore[no-untyped-def]
        _check_theta(theta)
        return run(x, None, theta)

    return reduce


@register_jitable  # type: ignore[untyped-decorator]
def _check_theta(theta: float | None) -> None:
    if theta is not None and theta != theta:
        raise ValueError("theta is NaN; it must be a real number or infinite")


@register_jitable  # type: ignore[untyped-decorator]
def _overlaps(x: Array, out: Array) -> bool:
    """Whether they may share memory other than entry for entry."""
    a, b = np.int64(x.ctypes.data), np.int64(out.ctypes.data)
    if a == b and x.strides[0] == out.strides[0] and x.itemsize == out.itemsize:
        return False
    a_end, b_end = a + (len(x) - 1) * x.strides[0], b + (len(x) - 1) * out.strides[0]
    return min(a, a_end) < max(b, b_end) + out.itemsize and min(b, b_end) < max(a, a_end) + x.itemsize
