"""Subnormal entries in JAX, whose arithmetic, comparisons and conversions all read them as 0.

Only their bits tell them apart. From those they can be multiplied into the normal range.
"""

from __future__ import annotations

from math import inf

from idealmax.core.arithmetic import precision
from idealmax.core.scores import Array
from idealmax.core.space import Space
from idealmax.core.theta import Theta


def are_flushed(space: Space) -> bool:
    return space.is_jax


def magnified(space: Space, x: Array) -> tuple[Array, float, Array]:
    """`x` times a factor that makes every subnormal normal; that factor; and where `x` is subnormal."""
    xp = space.xp
    limits = xp.finfo(x.dtype)
    bits, raw = precision(limits), x.view(f"int{limits.bits}")
    size = raw & (2 ** (limits.bits - 1) - 1)  # a subnormal is this many times the smallest
    subnormal = (size > 0) & (size < 2 ** (bits - 1))
    exact = xp.astype(xp.where(raw < 0, -size, size), x.dtype) * (2 * float(limits.smallest_normal))
    return xp.where(subnormal, exact, x * 2.0**bits), 2.0**bits, subnormal


def shrunk(space: Space, value: Array, factor: float) -> Array:
    """`value/factor`. What is within its own error of the smallest normal number is not flushed."""
    if not are_flushed(space):
        return value / factor
    xp, smallest = space.xp, float(space.limits.smallest_normal)
    size, edge = xp.abs(value), smallest * factor
    nearly = (size < edge) & (size >= edge * (1 - 4 * float(space.limits.eps)))
    return xp.where(nearly, xp.sign(value) * smallest, value / factor)


def widened(x: Array, axes: tuple[int, ...], theta: Theta) -> tuple[Array, Theta]:
    """Entries in the type of the arithmetic, and a θ with which they give the scores of `x`.

    A huge θ makes subnormals count. Where no wider type holds them, their slice is magnified.
    """
    space, xp = theta.space, theta.space.xp
    larger, factor, subnormal = magnified(space, x)
    if x.dtype != space.dtype:
        return xp.where(subnormal, space.cast(larger) / factor, space.cast(x)), theta
    if theta.is_one:
        return x, theta
    largest, overflows = float(space.limits.max), xp.isfinite(x) & xp.isinf(larger)
    # One huge mask value does not stand in the way, since its score is −inf anyway.
    signed = xp.where(theta.negative, -x, x)
    lowest = xp.min(xp.where(overflows, signed, inf), axis=axes, keepdims=True, initial=inf)
    masks = (signed == lowest) & (signed < -largest / 2)
    scales = xp.any(subnormal, axis=axes, keepdims=True) & (theta.infinite | (theta.power > 1))
    scales &= ~xp.any(overflows & ~masks, axis=axes, keepdims=True)
    larger = xp.where(overflows, xp.sign(x) * largest, larger)
    return xp.where(scales, larger, x), theta.with_unit(xp.where(scales, space.number(1 / factor), 1.0))
