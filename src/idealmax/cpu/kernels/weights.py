"""Sums of weights on a slice's entries, as the losses and the gradients through a logarithm need them."""

from __future__ import annotations

from typing import NamedTuple

from idealmax.cpu.exp import Shift
from idealmax.cpu.pairs import INF, Pair, product
from idealmax.cpu.passes import Mass
from idealmax.cpu.simd import Value, rarely, select


class Weights(NamedTuple):
    """The sum of some weights g, from which the gradient `g − p·Σ g` follows."""

    total: Pair
    others: Pair | None
    """Without the weight at the peak. Only a gradient needs it."""

    def merge(self, lower: Weights) -> Weights:
        """Take in a piece of the slice whose peak is no higher."""
        return Weights(self.total.plus(lower.total), self.others and self.others.plus(lower.total))

    def slope_at_peak(self, mass: Mass) -> Value:
        """`g − p·Σ g` at a peak that has no tie.

        It is minus the sum of the other entries' gradients, in which 1 − p is never formed by subtracting.
        """
        assert self.others is not None
        return others_share(mass) * self.total.rounded() - self.others.rounded()


def others_share(mass: Mass) -> Value:
    """1 − p at the peak, however small it is."""
    assert mass.apart is not None
    return mass.weight().apply(mass.apart.rest.rounded())


def weighted_gap(shift: Shift, weight: Value, x: Value) -> Value:
    """`weight·θ·(x − peak)`, which may be in range though the gap is not. A weight of 0 gives 0."""
    theta, gap = shift.theta, shift.gap(x)
    term, overflowed = product(weight, gap), (abs(gap) == INF) & (x > -INF)

    def with_weight_first() -> Value:
        factor = theta.stretched(weight if theta.value is None else weight * theta.value.hi)
        half = x * 0.5 - shift.peak * 0.5
        return select(overflowed & (abs(half) < INF) & (half != 0), 2 * (factor * half), term)

    return rarely(overflowed.any(), with_weight_first, term)
