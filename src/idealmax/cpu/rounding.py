"""Guards that keep a last rounding from costing a whole ULP.

Let u be half the spacing of the floats above 1. Take an exact result just under 1, and a computed one just
over 1 + u. That is rounded up to 1 + 2u, by a whole ULP of the exact result, where elsewhere a rounding costs
half of one. So a computed result that is only a little over 1 + u is made to round down instead, and likewise
at every power of two. From further up, the rounding costs less.
"""

from __future__ import annotations

from idealmax.cpu.floats import FLOATS
from idealmax.cpu.pairs import Pair
from idealmax.cpu.simd import Value, fma, select

SUM_GUARD, WEIGHT_GUARD = 0.5, 0.25
"""How far over 1 + u each guard reaches, in u: further than the errors before the last rounding pass 2 u."""
MARGIN = 2.0**-8
"""In u. More than the errors of the guards' own arithmetic."""


def _unit(like: Value) -> float:
    return 2.0 ** -(FLOATS[like.dtype].fraction_bits + 1)


def guarded_sum(a: Value, b: Value) -> Value:
    """`a + b`. The guard is right where b is a few ULPs of a at most."""
    lower = a + fma(a, -SUM_GUARD * _unit(a), b)
    return select(lower.bits() & 2 ** FLOATS[a.dtype].fraction_bits - 1 == 0, lower, a + b)


def guarded_weight(weight: Pair, total: Pair, inverse: Value) -> Pair:
    """`weight`, lowered if its product with any float needs the guard. For most weights none does.

    `total` is its reciprocal but for a power of two, and `inverse` is about `1/total`. Only the float
    nearest to `total·(1 + u)` can have such a product, or that float times a power of two. If its significand
    is 3/2 or more, its own rounding was too small for any harm. So a total that is a float is left alone.
    """
    u = _unit(inverse)
    low = fma(total.hi, (1 - MARGIN) * u, total.lo)
    nearest = total.hi + low
    over = ((nearest - total.hi) - low) * inverse
    coarse = nearest.bits() & 2 ** (FLOATS[nearest.dtype].fraction_bits - 1) == 0
    guarded = coarse & (over > 0) & (over < WEIGHT_GUARD * u)
    return Pair(weight.hi, select(guarded, fma(-over, weight.hi, weight.lo), weight.lo))
