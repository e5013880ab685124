"""Sums and products that keep what rounding would lose.

A compiler may fuse a product into the sum that follows it, so no step here relies on a product being rounded.
"""

from __future__ import annotations

from math import log2
from typing import Any

from idealmax.core.scores import Array
from idealmax.core.space import Space, quiet


def precision(limits: Any) -> int:
    """The bits in the significand of the type that `finfo` describes."""
    return 1 - round(log2(limits.eps))


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """`a + b` rounded, and its rounding error (Knuth)."""
    high = a + b
    from_b = high - a
    return high, (a - (high - from_b)) + (b - from_b)


def split(a: Array, low_bits: int) -> tuple[Array, Array]:
    """`a` without its last `low_bits` bits, and the remainder (Veltkamp). NaN if `a·2^low_bits` overflows."""
    lifted = a * 2.0**low_bits + a
    high = lifted - (lifted - a)
    return high, a - high


def log1p_in_parts(space: Space, a: Array) -> tuple[Array, Array]:
    """Two numbers whose sum is `log(1 + a)`, for a ≥ 0. A library's own `log1p` may be several ULPs off.

    With `1 + a = 2^n·(1 + f)`, it is `n·log 2 + f − s·(f − 2s²/3 − 2s⁴/5 − …)`, where `s = f/(2 + f)`.
    """
    xp, two = space.xp, space.number(2.0)
    n = xp.round(xp.log2(1 + a))
    power = xp.round(two**n)
    f = (a - (power - 1)) / power
    s, series = f / (2 + f), 0.0
    for k in range(precision(space.limits) // 5 + 1, 0, -1):  # s² is under 2^-5
        series = (series + two / (2 * k + 1)) * (s * s)
    high, low = two_sum(n * xp.log(two), f)
    return high, low - s * (f - series)


def coarse_part(terms: Array, bound: Array) -> Array:
    """`terms` rounded to a grid on which any sum of them is exact, if `bound` is about `Σ|terms|` or more."""
    pivot = 4 * bound
    return (terms + pivot) - pivot


def total(space: Space, terms: Array, axes: tuple[int, ...] = (-1,)) -> Array:
    """The sum over `axes`, kept at length 1, to about an ULP in whatever order the library adds."""
    xp = space.xp
    plain = xp.sum(terms, axis=axes, keepdims=True)
    # Choosing also keeps a product in `terms` from being fused into only one of its two roundings below.
    terms, exact = xp.where(xp.isfinite(terms), terms, 0.0), []
    for _ in range(1 if space.has_float64 else 2):  # each round gains precision − log2(n) bits
        coarse = coarse_part(terms, xp.sum(xp.abs(terms), axis=axes, keepdims=True))
        exact.append(xp.sum(coarse, axis=axes, keepdims=True))
        terms = terms - coarse
    careful = sum(reversed(exact), start=xp.sum(terms, axis=axes, keepdims=True))
    return xp.where(xp.isfinite(careful) & xp.isfinite(plain), careful, plain)


@quiet
def quotient_of_sum(array: Array, divisor: float | Array = 1.0) -> Array:
    """The sum of all entries over `divisor`, or 0 if that is 0. The sum itself may overflow."""
    space = Space(array, "float64")
    xp, divisor = space.xp, space.floats(divisor)
    terms = xp.reshape(space.cast(array), (-1,))
    shrink = xp.where(xp.isinf(xp.sum(terms)), space.number(2.0**-32), 1.0)
    quotient = total(space, terms * shrink)[0] / (xp.where(divisor == 0, 1.0, divisor) * shrink)
    return xp.where(divisor == 0, 0.0, quotient)
