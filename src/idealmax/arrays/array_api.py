"""Any array that follows the Array API standard, on the portable path."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from math import inf, prod
from numbers import Real
from typing import Any

from array_api_compat import array_namespace, device

from idealmax import portable
from idealmax.arrays.library import Library
from idealmax.arrays.ndarray import both, refuse_mask
from idealmax.arrays.numpy_library import NUMPY
from idealmax.portable.arithmetic import quotient_of_sum
from idealmax.portable.space import Space, quiet
from idealmax.rules import dtypes
from idealmax.rules.axes import Axis, Shape, reduced_axes
from idealmax.rules.scores import (
    Array,
    Options,
    Scores,
    check_bias,
    check_scale_array,
    check_scale_value,
    check_where,
    given_scale,
)

_NAMES = ("bool", *dtypes.INTEGERS, *dtypes.FLOATS, "complex64", "complex128")


@cache
def _type_names(xp: Any) -> dict[Any, str]:
    return {getattr(xp, name): name for name in _NAMES if hasattr(xp, name)}


class _Standard:
    def __init__(self, like: Array) -> None:
        self.xp = array_namespace(like)

    def name_of(self, dtype: Any) -> str:
        return dtype if isinstance(dtype, str) else _type_names(self.xp).get(dtype, str(dtype))

    def backend(self, scores: Scores, like_x: Array | None = None) -> Any:
        return portable

    def adopt(self, value: Any, like: Array) -> tuple[Array, str, Array | None]:
        if isinstance(value, type(like)):
            if device(value) != device(like):
                raise ValueError(f"x is on {device(like)}, but an argument is on {device(value)}; move one")
            return value, self.name_of(value.dtype), None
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

    def sum(self, array: Array, divisor: float | Array = 1.0) -> Array:
        return quotient_of_sum(array, divisor)

    def rounded(self, array: Array, type_name: str) -> Array:
        return quiet(Space(array, "float64").cast)(array, type_name)


def unwrap(library: Library, x: Array, axis: Axis, options: Options) -> Scores:
    """Check `x` and the score options. `options.dtype` is None or the name of a type."""
    own = library.adopt(x, x)[1]
    result = dtypes.result_type(own, options.dtype)
    shape, axes = tuple(x.shape), reduced_axes(axis, x.ndim)
    name, scale = given_scale(options)
    if isinstance(scale, Real):
        check_scale_value(name, scale := float(scale))
    elif scale is not None:
        refuse_mask(name, scale)
        scale, kind, _ = library.adopt(scale, x)
        check_scale_array(name, kind, tuple(scale.shape), shape, axes)
        check_scale_value(name, (library.extremes(scale) or (inf,))[0])
    where, bias = options.where, options.bias
    if where is not None:
        where, kind, unmasked = library.adopt(where, x)
        check_where(kind, tuple(where.shape), shape)
        where = both(where, unmasked)
    if bias is not None:
        bias, kind, unmasked = library.adopt(bias, x)
        check_bias(kind, tuple(bias.shape), shape)
        where = both(where, unmasked)
    return Scores(
        x, axes, scale, name == "temperature", where, bias, dtypes.working_type(own, result), result
    )


def family(call: Callable[..., Any], x: Any, axis: Axis, options: Options, *arguments: Any) -> Any:
    library = _Standard(x)
    if options.dtype is not None:
        options = options._replace(dtype=library.name_of(options.dtype))
    return call(library, unwrap(library, x, axis, options), *arguments)


def core(name: str, x: Any, axis: Axis, options: Options, out: Any, flag: bool) -> Any:
    result = family(lambda _, scores: getattr(portable, name)(scores, flag), x, axis, options)
    if out is None:
        return result
    paired = isinstance(result, tuple)
    y = result[0] if paired else result
    if not isinstance(out, type(x)):
        raise TypeError(f"out must be an array of x's library, not {type(out).__name__}")
    if out.dtype != y.dtype:
        raise TypeError(f"out has type {out.dtype}, but the result is {y.dtype}; set dtype to change that")
    if out.shape != y.shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {y.shape}")
    if device(out) != device(y):
        raise ValueError(f"x is on {device(y)}, but out is on {device(out)}; move one")
    out[...] = y
    return (out, result[1]) if paired else out
