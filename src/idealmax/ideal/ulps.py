"""The distance of a result from the exact one, in units in the last place."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from mpmath import mp
from numpy.typing import NDArray

from idealmax.adapters.numpy import unwrap
from idealmax.core import dtypes
from idealmax.core.axes import Axis, per_slice_shape
from idealmax.core.scores import Array, Options, Scores
from idealmax.ideal.double_double import Wide
from idealmax.ideal.formula import exact_rows
from idealmax.ideal.reference import Expected, expected_tiles
from idealmax.ideal.slices import as_slices, check_function, from_rows, to_rows


class Format(NamedTuple):
    """A floating type: its fraction bits, and its normal numbers, from 2^minexp to below 2^maxexp."""

    fraction: int
    minexp: int
    maxexp: int
    may_flush: bool


def format_of(name: str) -> Format:
    if name == "bfloat16":
        return Format(7, -126, 128, True)
    info = np.finfo(name)
    return Format(info.nmant, info.minexp, info.maxexp, name != "float16")


def distance(
    y: Array,
    x: Array,
    axis: Axis = -1,
    *,
    function: str = "softmax",
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
) -> NDArray[np.float64]:
    """The error of each entry of `y`, as `function` of `x`, in ULPs of `y`'s type.

    A correctly rounded entry is at most 0.5 away. The distance is inf where `y` is NaN or infinite and should
    not be, or should be and is not. A 0 in place of a subnormal number counts as right, except in float16.
    logsumexp is measured in ULPs of the result or of the highest score, whichever is larger in magnitude.

    >>> distance(np.float32([0.5, 0.5000002]), [7, 7])
    array([0., 3.])
    """
    check_function(function)
    y = np.asarray(y)
    if y.dtype.name not in dtypes.FLOATS:
        raise TypeError(f"y has type {y.dtype}; ULPs need the floating type that it was computed in")
    scores = unwrap(x, axis, Options(theta, temperature, where, bias, y.dtype))
    shape, axes = scores.x.shape, scores.axes
    shapes = (
        [per_slice_shape(shape, axes, keep) for keep in (False, True)] if function == "logsumexp" else [shape]
    )
    if y.shape not in shapes:
        raise ValueError(f"y has shape {y.shape}, but the {function} of x has shape {shapes[0]}; check axis")
    rows = y.reshape(-1, 1) if function == "logsumexp" else to_rows(y, axes)
    errors = np.empty(rows.shape)
    with np.errstate(all="ignore"):
        if scores.work in dtypes.LONG_DOUBLE:
            errors[...] = _long_double_ulps(rows, scores, function)
        else:
            for tile, expected in expected_tiles(as_slices(scores), function):
                errors[tile] = _ulps(rows[tile].astype(np.float64), expected, format_of(scores.result))
    return from_rows(errors, shape, axes, function).reshape(y.shape)


def _ulps(y: NDArray[Any], expected: Expected, form: Format) -> NDArray[np.float64]:
    value, boost, at_least = expected
    # Just inside a power of two, the high part has rounded up into the next binade.
    size = np.abs(value.hi) * np.where(np.sign(value.hi) * value.lo < 0, 1 - 2.0**-53, 1.0)
    scale = np.maximum(size, np.ldexp(at_least, boost))
    binade = np.where(scale > 0, np.frexp(scale)[1] - 1 - boost, form.minexp)
    unit = np.clip(binade, form.minexp, form.maxexp - 1) - form.fraction
    gap = np.abs(np.ldexp(y, boost) - value.hi - value.lo)
    errors = np.ldexp(gap, -(unit + boost)).astype(np.float64)
    errors = np.where(np.isfinite(y) & np.isfinite(value.hi), np.minimum(errors, np.finfo(float).max), np.inf)

    rounded = np.ldexp(value.hi, -boost)
    overflows = np.abs(rounded) >= np.ldexp(y.dtype.type(2) - 2.0 ** -(form.fraction + 1), form.maxexp - 1)
    right = (overflows & (y == rounded * np.inf)) | (np.isnan(y) & np.isnan(rounded))
    if form.may_flush:
        right |= (y == 0) & (size < np.ldexp(y.dtype.type(1), form.minexp + boost))
    return np.where(right, 0.0, errors)


def _long_double_ulps(y: NDArray[Any], scores: Scores, function: str) -> NDArray[np.float64]:
    """Two float64 cannot span long double's range, so its reference is `exact`, size limit included."""
    ctx = mp.clone()
    ctx.dps = 60
    hi, lo = np.empty((2, *y.shape), np.longdouble)
    for index, value in np.ndenumerate(exact_rows(scores, function, ctx.dps)):
        parts = np.array([float(value), 0.0], np.longdouble)
        if ctx.isfinite(value):
            mantissa, exponent = ctx.frexp(value)
            a = float(mantissa)
            b = float(mantissa - a)
            top = np.longdouble(a) + b
            parts = np.ldexp([top, (a - top) + b], max(-20_000, min(exponent, 20_000)))
        hi[index], lo[index] = parts
    at_least = 0.0
    if function == "logsumexp":
        x, scale, reciprocal = as_slices(scores)
        scaled = np.where(x == -np.inf, x, x / scale if reciprocal else x * scale)
        at_least = np.abs(np.nan_to_num(scaled.max(1, keepdims=True, initial=-np.inf)))
    return _ulps(y.astype(np.longdouble), Expected(Wide(hi, lo), 0, at_least), format_of(scores.result))
