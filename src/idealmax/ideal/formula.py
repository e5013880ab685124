"""The textbook formula, twice: in the machine's numbers and in arbitrary precision."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
from mpmath import mp
from numpy.typing import NDArray

from idealmax.adapters.numpy import unwrap
from idealmax.core.axes import Axis
from idealmax.core.scores import Array, Options, Scores
from idealmax.ideal.slices import as_slices, check_function, from_rows

MOST_ENTRIES = 100_000
MOST_DIGITS = 1_000
_GUARD_DIGITS = 15


def naive(x: Array, axis: Axis = -1, *, theta: float | Array | None = None) -> NDArray[Any]:
    """`exp(θx) / sum(exp(θx))` exactly as written, in the input's type, overflow included.

    >>> naive([0.0, 1.0]).round(4)
    array([0.2689, 0.7311])
    >>> naive([1000.0, 1001.0])
    array([nan, nan])
    """
    scores = unwrap(x, axis, Options(theta))
    with np.errstate(all="ignore"):
        scaled = scores.x.astype(scores.result)
        if scores.scale is not None:
            scaled = scaled * np.asarray(scores.scale).astype(scores.result)
        exponentials = np.exp(scaled)
        if (kept := scores.kept) is not None:
            exponentials = np.where(kept, exponentials, np.zeros_like(exponentials))
        return exponentials / exponentials.sum(scores.axes, keepdims=True)


def exact(
    x: Array,
    axis: Axis = -1,
    *,
    digits: int = 50,
    function: str = "softmax",
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
) -> Any:
    """`function` of `x` as stored, to `digits` digits, as an array of mpmath numbers.

    The edge rules are those of `idealmax.softmax`. More than 100,000 entries or 1,000 digits are refused;
    `distance` measures arrays of any size.

    >>> print(mp.nstr(exact([0, 1, 2, 3])[3], 30))
    0.643914259887972311761699853256
    """
    check_function(function)
    if not isinstance(digits, Integral) or not 1 <= digits <= MOST_DIGITS:
        raise ValueError(f"digits must be a whole number from 1 to {MOST_DIGITS:,}, not {digits!r}")
    scores = unwrap(x, axis, Options(theta, temperature, where, bias))
    return from_rows(exact_rows(scores, function, digits), scores.x.shape, scores.axes, function)[()]


def exact_rows(scores: Scores, function: str, digits: int) -> NDArray[np.object_]:
    """The exact result with one row per slice."""
    if scores.x.size > MOST_ENTRIES:
        raise ValueError(
            f"x has {scores.x.size:,} entries, but exact arithmetic takes at most {MOST_ENTRIES:,}; "
            "pass fewer slices, or measure a large result with distance"
        )
    slices = as_slices(scores)
    result = np.empty((len(slices.x), 1) if function == "logsumexp" else slices.x.shape, object)
    # A private context: mpmath's global precision belongs to the caller and to other threads.
    ctx = mp.clone()
    for row, (x, (scale,)) in enumerate(zip(slices.x, slices.scale, strict=True)):
        ctx.dps = int(digits) + _GUARD_DIGITS + _integer_digits(x, scale, slices.reciprocal)
        theta = ctx.mpf(float(scale))
        if slices.reciprocal:
            theta = 1 / theta if theta else ctx.inf
        shifted, peak, rest = _shift(ctx, [to_mpf(ctx, entry) for entry in x], theta)
        if function == "softmax":
            values = [_exp(ctx, s) / (1 + rest) for s in shifted]
        else:
            log_sum = ctx.log1p(rest)
            values = [peak + log_sum] if function == "logsumexp" else [s - log_sum for s in shifted]
        result[row] = [mp.mpf(value, dps=int(digits)) for value in values]
    return result


def to_mpf(ctx: Any, value: Any) -> Any:
    """A NumPy float of any width, unrounded if `ctx` is at least as wide."""
    if not np.isfinite(value):
        return ctx.mpf(float(value))
    numerator, denominator = value.as_integer_ratio()
    return ctx.ldexp(numerator, 1 - denominator.bit_length())


def _exp(ctx: Any, s: Any) -> Any:
    """mpmath raises e to a huge whole number by squaring, which is slow; take out the power of two first."""
    if not ctx.isfinite(s) or s > -1000:
        return ctx.exp(s)
    exponent = int(s / ctx.ln2)
    return ctx.ldexp(ctx.exp(s - exponent * ctx.ln2), exponent)


def _integer_digits(x: NDArray[Any], scale: float, reciprocal: bool) -> int:
    """The digits that a score spends before its point. The exponential needs as many more."""
    largest = np.abs(x).max(initial=0, where=np.isfinite(x))
    bits = int(np.frexp(largest)[1]) + int(np.frexp(scale)[1]) * (-1 if reciprocal else 1)
    return max(bits, 0) // 3 + 5


def _shift(ctx: Any, x: list[Any], theta: Any) -> tuple[list[Any], Any, Any]:
    """Each score less the highest, the highest score, and the exponentials' sum without the peak's own 1."""
    dead = -ctx.inf
    live = [entry for entry in x if entry != dead]
    if any(ctx.isnan(entry) for entry in x):
        return [ctx.nan] * len(x), ctx.nan, ctx.zero
    if not live:
        return x, dead, ctx.zero
    if theta == 0:
        return [dead if entry == dead else ctx.zero for entry in x], ctx.zero, ctx.mpf(len(live) - 1)
    peak = max(live) if theta > 0 else min(live)
    shifted = [
        ctx.zero if entry == peak else dead if entry == dead else theta * (entry - peak) for entry in x
    ]
    first = x.index(peak)
    rest = ctx.fsum(_exp(ctx, s) for i, s in enumerate(shifted) if i != first)
    return shifted, theta * peak if peak else ctx.zero, rest
