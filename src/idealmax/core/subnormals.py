"""Subnormal entries in JAX, whose arithmetic and comparisons read them as 0.

A large θ makes them count. So a slice that holds one is multiplied by a power of two, by way of its bits,
and θ is divided by the same.
"""

from __future__ import annotations

from math import inf

from idealmax.core.arithmetic import precision
from idealmax.core.scores import Array
from idealmax.core.theta import Theta


def without_subnormals(x: Array, axes: tuple[int, ...], theta: Theta) -> tuple[Array, Theta]:
    """Entries and a θ that give the same scores."""
    xp = theta.space.xp
    limits = xp.finfo(x.dtype)
    bits, largest = precision(limits), float(limits.max)
    factor = 2.0**bits
    raw = x.view(f"int{limits.bits}")
    size = raw & (2 ** (limits.bits - 1) - 1)  # a subnormal is this many times the smallest
    subnormal = (size > 0) & (size < 2 ** (bits - 1))
    exact = xp.astype(xp.where(raw < 0, -size, size), x.dtype) * (2 * float(limits.smallest_normal))
    signed = xp.where(theta.negative, -x, x)
    overflows = xp.isfinite(x) & (xp.abs(x) > largest / factor)
    # A huge mask value may stay as it is, if θ is so large that its score is −inf either way.
    lowest = xp.min(xp.where(overflows, signed, inf), axis=axes, keepdims=True, initial=inf)
    masks = (signed == lowest) & (signed < -largest / 2) & theta.exceeds(4 * factor)
    scales = xp.any(subnormal, axis=axes, keepdims=True) & theta.exceeds(1)
    scales &= ~xp.any(overflows & ~masks, axis=axes, keepdims=True)
    scaled = xp.where(subnormal, exact, xp.where(overflows, xp.sign(x) * largest, x * factor))
    return xp.where(scales, scaled, x), theta.for_entries_times(factor, scales)
