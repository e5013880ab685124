"""Arrays of numbers held as the sum of two float64, for references that are wider than float64 anywhere.

The operations want finite operands below 2^995 in magnitude, and lose their low part below 2^-969.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from mpmath import mp

_STEP_BITS = 10
_STEPS = 1 << _STEP_BITS


@dataclass(frozen=True, slots=True)
class Wide:
    """`hi + lo`, where `hi` is that sum rounded to float64."""

    hi: Any
    lo: Any = 0.0

    def __getitem__(self, key: Any) -> Wide:
        return Wide(self.hi[key], self.lo[key])

    def __neg__(self) -> Wide:
        return Wide(-self.hi, -self.lo)

    def __add__(self, other: Wide) -> Wide:
        total = two_sum(self.hi, other.hi)
        return _normalised(total.hi, total.lo + (self.lo + other.lo))

    def __sub__(self, other: Wide) -> Wide:
        return self + -other

    def __mul__(self, other: Wide) -> Wide:
        (a, b), (c, d) = _halves(self.hi), _halves(other.hi)
        product = self.hi * other.hi
        error = a * c - product + a * d + b * c + b * d
        return _normalised(product, error + (self.hi * other.lo + self.lo * other.hi))

    def reciprocal(self) -> Wide:
        guess = 1 / self.hi
        return _normalised(guess, (Wide(1.0) - self * Wide(guess)).hi * guess)

    def ldexp(self, exponent: Any) -> Wide:
        return Wide(np.ldexp(self.hi, exponent), np.ldexp(self.lo, exponent))

    def where(self, condition: Any, other: Wide) -> Wide:
        """This number where `condition` holds, and `other` elsewhere."""
        return Wide(np.where(condition, self.hi, other.hi), np.where(condition, self.lo, other.lo))

    def row_sums(self) -> Wide:
        """A column with the sum of each row of a matrix, added pairwise."""
        terms, odd_ones = self, Wide(0.0)
        while (n := terms.hi.shape[1]) > 1:
            if n % 2:
                odd_ones += terms[:, -1:]
            terms = terms[:, : n // 2] + terms[:, n // 2 : n - n % 2]
        return terms + odd_ones


def two_sum(a: Any, b: Any) -> Wide:
    """`a + b` without error."""
    total = a + b
    part = total - a
    return Wide(total, (a - (total - part)) + (b - part))


def exp(x: Wide, boost: int = 0) -> Wide:
    """`exp(x)·2^boost` to 63 bits, for |x| < 1400."""
    exponent, step, small = _reduce(x)
    return _normalised(step.hi, step.lo + step.hi * small.hi).ldexp(exponent + boost)


def log1p(x: Wide) -> Wide:
    """`log(1 + x)` to 62 bits for x ≥ 0: one step of Newton's method from the float64 result."""
    guess = np.log1p(x.hi)
    exponent, step, small = _reduce(Wide(guess))
    expm1 = (step.ldexp(exponent) - Wide(1.0)) + (step * small).ldexp(exponent)
    return _normalised(guess, (x - expm1).hi / (1 + x.hi))


def _reduce(x: Wide) -> tuple[Any, Wide, Wide]:
    """`exp(x)` as `2^exponent · step · (1 + small)`, with `step` from a table and |small| < 0.00034."""
    table, width = _table()
    count = np.rint(x.hi / width.hi)
    r = two_sum(x.hi - count * width.hi, x.lo - count * width.lo)
    tail = r.hi * r.hi * (1 / 2 + r.hi * (1 / 6 + r.hi * (1 / 24 + r.hi * (1 / 120))))
    whole = count.astype(np.int32)
    return whole >> _STEP_BITS, table[(whole & (_STEPS - 1)).astype(np.intp)], _normalised(r.hi, r.lo + tail)


@cache
def _table() -> tuple[Wide, Wide]:
    """2^(j/1024), and log(2)/1024 with a high part of 32 bits, so that its multiples are exact."""
    ctx = mp.clone()
    ctx.prec = 120
    width = ctx.ln2 / _STEPS
    steps = [ctx.exp(j * width) for j in range(_STEPS)]
    table = Wide(np.array([float(s) for s in steps]), np.array([float(s - float(s)) for s in steps]))
    short = float(ctx.mpf(width, prec=32))
    return table, Wide(short, float(width - short))


def _normalised(large: Any, small: Any) -> Wide:
    total = large + small
    return Wide(total, small - (total - large))


def _halves(x: Any) -> tuple[Any, Any]:
    """Veltkamp's split into two numbers of 26 bits, whose products are exact."""
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    return high, x - high
