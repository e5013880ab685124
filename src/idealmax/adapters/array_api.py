"""Any array that follows the Array API standard. Each op runs its formula."""

from __future__ import annotations

from functools import cache
from math import prod
from typing import Any

from array_api_compat import array_namespace, device

from idealmax.adapters.numpy import NUMPY
from idealmax.core import dtypes
from idealmax.core.arithmetic import quotient_of_sum
from idealmax.core.axes import Shape
from idealmax.core.library import Decision, Library
from idealmax.core.op import Arguments, Op, X, unpacked
from idealmax.core.scores import Array
from idealmax.core.space import Space, quiet

_NAMES = ("bool", *dtypes.INTEGERS, *dtypes.FLOATS, "complex64", "complex128")


@cache
def _type_names(xp: Any) -> dict[Any, str]:
    return {getattr(xp, name): name for name in _NAMES if hasattr(xp, name)}


class _Standard(Library):
    name = "Array API"
    sum: Any = staticmethod(quotient_of_sum)

    def __init__(self, like: Array) -> None:
        self.xp = array_namespace(like)

    def type_name(self, dtype: Any) -> str:
        return dtype if isinstance(dtype, str) else _type_names(self.xp).get(dtype, str(dtype))

    def adopt(self, value: Any, like: Array) -> tuple[Array, str, Array | None]:
        if isinstance(value, type(like)):
            if device(value) != device(like):
                raise ValueError(f"x is on {device(like)}, but an argument is on {device(value)}; move one")
            return value, self.type_name(value.dtype), None
        host, name, unmasked = NUMPY.adopt(value, like)
        if name not in _NAMES:
            return host, name, None  # for the caller to refuse by name
        space = Space(like, "float64")
        array = self.xp.asarray(host, dtype=space.type_named(name), device=space.device)
        return array, name, None if unmasked is None else self.xp.asarray(unmasked, device=space.device)

    def dense(self, array: Array, type_name: str, shape: Shape) -> Array:
        return self.xp.broadcast_to(self.rounded(array, type_name), shape)

    def extremes(self, array: Array) -> tuple[float, float] | None:
        if not prod(array.shape):
            return None
        number = int if self.xp.isdtype(array.dtype, "integral") else float
        array = self.rounded(array, "float64") if array.dtype == self.xp.bool else array
        return number(self.xp.min(array)), number(self.xp.max(array))

    def rounded(self, array: Array, type_name: str) -> Array:
        return quiet(Space(array, "float64").cast)(array, type_name)


def decide(op: Op, arguments: Arguments) -> Decision:
    return _Standard(arguments[X]).decide(op, arguments)


def apply(op: Op, arguments: Arguments, out: Any = None) -> Any:
    result = _Standard(x := arguments[X]).apply(op, arguments)
    if out is None:
        return result
    y, *others = unpacked(result)
    if not isinstance(out, type(x)):
        raise TypeError(f"out must be an array of x's library, not {type(out).__name__}")
    if out.dtype != y.dtype:
        raise TypeError(f"out has type {out.dtype}, but the result is {y.dtype}; set dtype to change that")
    if out.shape != y.shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {y.shape}")
    if device(out) != device(y):
        raise ValueError(f"x is on {device(y)}, but out is on {device(out)}; move one")
    out[...] = y
    return (out, *others) if others else out
