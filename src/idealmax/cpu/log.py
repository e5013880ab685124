"""The logarithm that finishes a slice."""

from __future__ import annotations

from idealmax.core.coefficients import LN_2, LOG
from idealmax.cpu.floats import nearest_log2_ratio, polynomial, power_of_two
from idealmax.cpu.pairs import Pair, ordered_sum
from idealmax.cpu.simd import Value, either, fma


def log1p_ratio(rest: Pair, top: Pair, scale: float = 1) -> Pair:
    """`scale·log(1 + rest/top)` within 0.2 half-ULPs, however small `rest` is.

    `top` is positive, and `scale` a power of two. With `top + rest = 2^n·m·top` for an m between 2/3 and
    3/2, the logarithm is `n·log 2 + log((2 + s)/(2 − s))`, where `s = 2(m − 1)/(m + 1)`.
    """
    total = top.plus(rest).normalised()
    n = nearest_log2_ratio(top.hi + rest.hi, top.hi)  # need not wait for the low parts
    base = top.scaled(power_of_two(n))
    excess = either(n == 0, rest, Pair(total.hi - base.hi, total.lo - base.lo))
    mean = total.plus(base).scaled(0.5 / scale)
    inverse = 1 / mean.hi
    s = (excess.hi + excess.lo) * inverse
    s_lo = fma(-s, mean.lo, fma(-s, mean.hi, excess.hi) + excess.lo) * inverse
    square = s * (s * scale**-2)
    # The series' slope, by which the low part counts, is 1 + s²/4.
    series = fma(square, fma(s, polynomial(square, LOG[s.dtype]), s_lo * 0.25), s_lo)
    hi, lo = ordered_sum(n * (LN_2[0] * scale), s)
    return ordered_sum(hi, lo + fma(n, LN_2[1] * scale, series))


def rough_log1p_ratio(rest: Value, top: Value) -> Value:
    """The same within 4 half-ULPs, in a third of the operations."""
    total = top + rest
    n = nearest_log2_ratio(total, top)
    base = top * power_of_two(n)
    s = ((top - base) + rest) / ((total + base) * 0.5)
    square = s * s
    return fma(n, sum(LN_2), fma(s * square, polynomial(square, LOG[top.dtype]), s))
