"""The two passes that every function of logits begins with, and the state that they leave."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from idealmax.cpu.exp import Shift
from idealmax.cpu.floats import FLOATS
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.log import log1p_ratio, rough_log1p_ratio
from idealmax.cpu.pairs import INF, Pair
from idealmax.cpu.reducers import Max, OrderedSum, Reducer, Sum, SumBesideTop, Together, TopAndRest
from idealmax.cpu.simd import Value, either, select
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.tile import UNROLL, Cursor, Tile


class Mass(NamedTuple):
    """The mergeable state: a peak, and sums of the exponentials under its shift.

    Probabilities need the `total`. Logarithms need the sum `apart` from the peak's own term. A NaN in a
    slice shows in the sums; a slice with no live entry has a peak of −inf and sums of 0.
    """

    peak: Value
    total: Pair | None
    apart: TopAndRest | None

    def sum(self) -> Pair:
        return self.total or self.apart.rest.plus(self.apart.top)  # type: ignore[union-attr]

    def spoilage(self) -> Value:
        """NaN in a NaN slice, else 0."""
        return self.sum().hi * 0

    def weight(self) -> Pair:
        """What turns an exponential into a probability."""
        total = self.sum()
        return Pair(select(total.hi == 0, 1, total.hi), total.lo).reciprocal()

    def log_total(self, shift: Shift) -> Pair:
        """`log Σ exp(θ·(x − peak))`, or 0 if no entry is live."""
        if self.apart is not None and not shift.is_fine:
            largest, (hi, lo) = self.apart
            return Pair.of(rough_log1p_ratio(hi + lo, select(self.peak == -INF, 1, largest)))
        top = shift.peak_exp()
        if self.apart is None:  # good to an absolute error only
            rest = either(self.peak == -INF, top, self.sum()).plus(top.scaled(-1))
            return log1p_ratio(rest.normalised(), top)
        return log1p_ratio(self.apart.rest, top)

    def logsumexp(self, shift: Shift) -> Value:
        theta, logarithm = shift.theta, self.log_total(shift)
        peak = theta.stretched(self.peak)
        highest = Pair.of(peak) if theta.value is None else theta.value.times(peak)
        total = logarithm.plus(highest)
        return select(abs(highest.hi) < INF, total.hi + total.lo, total.hi)


def find_peak(tile: Tile, theta: Theta, stream: str = "x") -> Value:
    if theta.odd is None:
        return tile.highest(stream)
    return tile.fold(Max(), lambda at: at(theta).orient(at(stream)))


def exponentials(at: Cursor, shift: Shift, stream: str = "x") -> Value:
    shift = at(shift)
    return at.if_included(lambda: shift.exp(shift.theta.orient(at(stream))))


def gaps(at: Cursor, shift: Shift, minus: Value | None = None, stream: str = "x") -> Value:
    shift = at(shift)
    return shift.gap(shift.theta.orient(at(stream)), at(minus))


def weigh(
    kernel: Kernel,
    tile: Tile,
    theta: Theta,
    *,
    total: bool = False,
    apart: bool = False,
    also: tuple[Reducer, Callable[[Cursor, Shift, Value], Any]] | None = None,
) -> tuple[Mass, Any]:
    """Find the peak, then sum the exponentials. `also` reduces more terms, made from them, in that pass."""
    peak = find_peak(tile, theta)
    shift = kernel.shift(theta, peak)
    # Unless the result is narrower than the work, the error bound has room for just one rounded add.
    group, others = (2, Sum) if shift.is_fine else (UNROLL, OrderedSum)
    reducer = Together(
        OrderedSum(group, group * 2.0 ** FLOATS[kernel.kind].lift) if total else None,
        SumBesideTop(others(group)) if apart else None,
        also and also[0],
    )

    def step(at: Cursor) -> tuple[Any, ...]:
        at.prefetch()
        e = exponentials(at, shift)
        more = also and also[1](at, shift, e)
        if kernel.variant.stashes:
            at.store("stash", e)
        return e if total else None, e if apart else None, more

    summed, beside, more = tile.fold(reducer, step)
    return Mass(peak, summed, beside), more


def probabilities(kernel: Kernel, theta: Theta, mass: Mass, own: Mass | None) -> Callable[[Cursor], Value]:
    """The softmax at a cursor, after `weigh`. Stashed exponentials stand under their `own` piece's shift."""
    shift, weight, power = kernel.shift(theta, mass.peak), mass.weight(), None
    if own is not None:
        factor, power = shift.conversion(kernel.shift(theta, own.peak))
        weight = weight.times(factor)

    def at_cursor(at: Cursor) -> Value:
        p = at(weight).apply(at("stash") if kernel.variant.stashes else exponentials(at, shift))
        return p if power is None else p * at(power)

    return at_cursor


class Merger(NamedTuple):
    """How two states become one: the sums of the one with the lower peak are brought to the other's shift."""

    swapped: Value
    drop: Value
    """The lower peak's score less the higher's."""
    factor: Pair
    power: Value

    @staticmethod
    def of(kernel: Kernel, theta: Theta, a: Mass, b: Mass) -> Merger:
        swapped = b.peak > a.peak
        higher, lower = either(swapped, (b.peak, a.peak), (a.peak, b.peak))
        shift = kernel.shift(theta, higher)
        return Merger(swapped, shift.gap(lower), *shift.conversion(kernel.shift(theta, lower)))

    def order(self, a: Any, b: Any) -> tuple[Any, Any]:
        """The one that goes with the higher peak first."""
        return either(self.swapped, (b, a), (a, b))

    def convert(self, lower: Pair) -> Pair:
        return lower.times(self.factor).scaled(self.power)

    def mass(self, a: Mass, b: Mass) -> Mass:
        upper, lower = self.order(a, b)
        total = upper.total and upper.total.plus(self.convert(lower.total)).normalised()
        apart = upper.apart
        if apart is not None:
            demoted = self.convert(lower.apart.rest.plus(lower.apart.top))
            apart = TopAndRest(apart.top, apart.rest.plus(demoted).normalised())
        return Mass(upper.peak, total, apart)
