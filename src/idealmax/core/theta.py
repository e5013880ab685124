"""θ, held so that `θ·(x − peak)` neither overflows on the way nor loses digits."""

from __future__ import annotations

from copy import copy
from math import inf
from typing import Any, NamedTuple

import numpy as np

from idealmax.core.arithmetic import precision, split, two_sum
from idealmax.core.scores import Array
from idealmax.core.space import Space, quiet


class Factors(NamedTuple):
    """The fields of a `Theta`. They may stand in for `Scores.scale`, where float32 cannot hold that whole."""

    power: Array
    high: Array
    low: Array
    negative: Array
    zero: Array
    infinite: Array


class Theta:
    """`|θ| = power·(high + low)` per slice: a power of two, half a significand, and what remains.

    Where θ is `zero` or `infinite` the three stand for 1. The arguments are those of `Scores`.
    """

    @quiet
    def __init__(self, space: Space, scale: float | Array | Factors | None, reciprocal: bool) -> None:
        self.space = space
        self.is_one = scale is None
        scale = 1.0 if scale is None else scale
        if isinstance(scale, float) and not space.has_float64:
            host = factors_on_host(scale, reciprocal, space.limits)
            scale = Factors(*(space.xp.asarray(part.item(), device=space.device) for part in host))
        elif not isinstance(scale, Factors):
            scale = _factors(space.xp, space.floats(scale), reciprocal, space.limits)
        self.power, self.high, self.low = map(space.cast, scale[:3])
        self.negative, self.zero, self.infinite = scale[3:]
        self.unit: Array | float = 1.0
        """What a loaded entry of 1 stands for. It is less than 1 in slices that `subnormals` magnified."""

    def with_unit(self, unit: Array) -> Theta:
        theta = copy(self)
        theta.unit = unit
        return theta

    def gap(self, x: Array, peak: Array) -> tuple[Array, Array]:
        """`|θ|·(x − peak)` rounded, and its rounding error. For finite `x`, `peak` and θ."""
        xp = self.space.xp
        if self.is_one:
            rounded, error = two_sum(x, -peak)
            return rounded, xp.where(xp.isfinite(error), error, 0.0)
        # Apply the power first, or what the subtraction loses may underflow. Near overflow, shrink instead.
        power = self.power * self.unit
        large = xp.abs(peak) * power > 2.0**64
        first, then = xp.where(large, 0.25, power), xp.where(large, power, 1.0)
        difference, lost = (part * then for part in two_sum(x * first, -peak * first))
        high, low = (xp.where(large, 4 * part, part) for part in (self.high, self.low))
        head, tail = split(difference, (precision(self.space.limits) + 1) // 2)
        rounded, error = two_sum(head * high, (tail + lost) * high + (difference + lost) * low)
        sound = xp.isfinite(error)
        return xp.where(sound, rounded, difference * (high + low)), xp.where(sound, error, 0.0)

    def times(self, values: Array) -> Array:
        """`|θ|·values`, where 0·inf is 0."""
        return self._times(values, self.power)

    def score(self, x: Array) -> tuple[Array, Array | float]:
        """The same for loaded entries, and its rounding error."""
        if self.is_one:
            return x, 0.0
        xp, plain = self.space.xp, self._times(x, self.power * self.unit)
        negated, error = self.gap(xp.zeros_like(x), x)
        sound = xp.isfinite(plain) & xp.isfinite(negated) & ~self.zero
        return xp.where(sound, 0 - negated, plain), xp.where(sound, -error, 0.0)

    def _times(self, values: Array, power: Array) -> Array:
        if self.is_one:
            return values
        xp = self.space.xp
        # A choice between the two factors keeps a compiler from multiplying them first, which may overflow.
        product = xp.where(self.infinite | xp.isinf(values), values * inf, values * power)
        product = product * (self.high + self.low)
        return xp.where((values == 0) | (self.zero & ~xp.isnan(values)), 0.0, product)


@quiet
def factors_on_host(scale: float | Array, reciprocal: bool, limits: Any) -> Factors:
    """NumPy arrays, made from the float64 `scale` for arithmetic in the type that `limits` describes."""
    factors = _factors(np, np.asarray(scale, np.float64), reciprocal, limits)
    parts = (np.asarray(part, f"float{limits.bits}") for part in factors[:3])
    return Factors(*parts, *map(np.asarray, factors[3:]))


def _factors(xp: Any, scale: Array, reciprocal: bool, limits: Any) -> Factors:
    zero, infinite = scale == 0, xp.abs(scale) == inf
    ends = (infinite, zero) if reciprocal else (zero, infinite)
    return Factors(*_factorise(xp, scale, reciprocal, limits), scale < 0, *ends)


def _factorise(xp: Any, scale: Array, reciprocal: bool, limits: Any) -> tuple[Array, Array, Array]:
    """`power`, `high` and `low`, each within the range of the type that `limits` describes."""
    step = 2.0 ** (57 if limits.bits == 32 else 460)  # leaves room to split what is left, and its inverse
    size = xp.where((scale == 0) | xp.isinf(scale), 1.0, xp.abs(scale))
    power = xp.ones_like(size)
    for _ in range(2):
        factor = xp.where(size > step, step, xp.where(size < 1 / step, 1 / step, xp.ones_like(size)))
        size, power = size / factor, power * factor
    size = xp.where(size > step**2, step**2, xp.where(size < step**-2, step**-2, size))
    low_bits = precision(xp.finfo(size.dtype)) - precision(limits) // 2
    head, tail = split(size, low_bits)
    if not reciprocal:
        return power, head, tail
    high, _ = split(1 / size, low_bits)
    return 1 / power, high, ((1 - high * head) - high * tail) / size
