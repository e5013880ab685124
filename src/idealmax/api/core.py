"""softmax, log_softmax and logsumexp."""

from __future__ import annotations

from typing import Any

from numpy import ndarray

from idealmax.arrays.dispatch import core
from idealmax.arrays.shortcuts import DIRECT
from idealmax.rules.axes import Axis
from idealmax.rules.scores import Array, Options

_SOFTMAX, _LOG_SOFTMAX, _LOGSUMEXP = DIRECT.values()


def softmax(
    x: Array,
    axis: Axis = -1,
    *,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
    out: Array | None = None,
    return_logsumexp: bool = False,
) -> Array:
    """Probabilities `exp(s) / Σ exp(s)` of the scores `s = θ·(x + bias)` in each slice along `axis`.

    Every entry is within 4 ULP of the exact result, or 1 ULP in float16 and bfloat16. An entry that `where`
    excludes or that is −inf is *dead* and gets exactly 0, also if the whole slice is. Entries of +inf share
    everything. A NaN makes its slice NaN.

    Args:
        x: Real numbers. Floating types are kept; integers, booleans and lists give float64.
        axis: The axis or axes that a slice spans; None for the whole array.
        theta: Multiplies the scores: any real number or ±inf, or an array with one value per slice.
        temperature: Divides the scores instead. 0 shares everything among the maxima.
        where: Booleans that broadcast against `x`; True keeps an entry.
        bias: Added to `x`, against which it broadcasts.
        dtype: The result's type.
        out: Receives the result and is returned. It may be `x`.
        return_logsumexp: Return `(result, logsumexp)`, both from one pass.

    >>> softmax([1.1, 5.0, 2.8, 7.3]).round(4)
    array([0.0018, 0.09  , 0.01  , 0.8982])
    >>> softmax([7, 9, 7], where=[True, False, True], temperature=0.5)
    array([0.5, 0. , 0.5])
    """
    if type(x) is ndarray:
        result = _SOFTMAX.run(x, axis, theta, temperature, where, bias, dtype, return_logsumexp, out)
        if result is not None:
            return result
    return core("softmax", x, axis, Options(theta, temperature, where, bias, dtype), out, return_logsumexp)


def log_softmax(
    x: Array,
    axis: Axis = -1,
    *,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
    out: Array | None = None,
    return_logsumexp: bool = False,
) -> Array:
    """Log-probabilities `s − log Σ exp(s)`, with the arguments and the error bound of `softmax`.

    A dead entry gets −inf. The log-probability of a nearly certain entry keeps its digits:

    >>> print(f"{log_softmax([25.0, 2.0])[0]:.9e}")
    -1.026187963e-10
    """
    if type(x) is ndarray:
        result = _LOG_SOFTMAX.run(x, axis, theta, temperature, where, bias, dtype, return_logsumexp, out)
        if result is not None:
            return result
    return core(
        "log_softmax", x, axis, Options(theta, temperature, where, bias, dtype), out, return_logsumexp
    )


def logsumexp(
    x: Array,
    axis: Axis = -1,
    *,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
    out: Array | None = None,
    keepdims: bool = False,
) -> Array:
    """`log Σ exp(s)` of each slice, with the arguments of `softmax`. `keepdims` leaves `axis` at length 1.

    The error is at most 4 ULP (1 in the half types) of the result or of the highest score, whichever is
    larger in magnitude. A slice that is empty or wholly dead gives −inf.

    >>> logsumexp([[1000.0, 1000.0], [0.0, -45.0]])
    array([1.00069315e+03, 2.86251858e-20])
    """
    if type(x) is ndarray:
        result = _LOGSUMEXP.run(x, axis, theta, temperature, where, bias, dtype, keepdims, out)
        if result is not None:
            return result
    return core("logsumexp", x, axis, Options(theta, temperature, where, bias, dtype), out, keepdims)
