"""The two passes that every function of logits begins with, and the state that they leave."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from idealmax.cpu.exp import Shift
from idealmax.cpu.floats import FLOATS, HEADROOM
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.log import log1p_ratio, rough_log1p_ratio
from idealmax.cpu.pairs import INF, Pair
from idealmax.cpu.reducers import Max, OrderedSum, PositiveSum, Reducer, SumBesideTop, Together, TopAndRest
from idealmax.cpu.rounding import guarded_sum, guarded_weight
from idealmax.cpu.simd import Value, either, maximum, select
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.tile import UNROLL, Cursor, Tile

MOST_ANCHORED = 2**14 + 128
"""The most float32 terms whose `OrderedSum` is within the error budget. Few pieces of rows are longer."""

_LARGER = 2.0**HEADROOM


class Normaliser(NamedTuple):
    """Turns an exponential into a probability, with one rounding: by a weight, then by a power of two."""

    weight: Pair
    power: Value | float

    def apply(self, e: Value) -> Value:
        return self.weight.apply(e) * self.power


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

    def nan_flag(self) -> Value:
        """NaN in a NaN slice, else 0."""
        return self.sum().hi * 0

    def weight(self) -> Pair:
        """The reciprocal of the sum."""
        total = self.sum()
        return Pair(select(total.hi == 0, 1, total.hi), total.lo).reciprocal()

    def normaliser(self) -> Normaliser:
        """The weight with `HEADROOM`, and the power of two that takes it back."""
        weight = self.weight()
        return Normaliser(guarded_weight(weight, self.sum(), weight.hi).scaled(_LARGER), 1 / _LARGER)

    def piece_normaliser(self, factor: Pair, power: Value) -> Normaliser:
        """For exponentials under the shift of a piece, given its `Shift.conversion`."""
        total = self.sum().scaled(2.0 ** -FLOATS[power.dtype].lift).times(factor.reciprocal())
        return Normaliser(guarded_weight(self.weight().times(factor), total, 1 / total.hi), power)

    def log_total(self, shift: Shift) -> Pair:
        """`log Σ exp(θ·(x − peak))`, or 0 if no entry is live."""
        return self._larger_log_total(shift).scaled(1 / _LARGER)

    def _larger_log_total(self, shift: Shift) -> Pair:
        """`log_total` with `HEADROOM`."""
        if self.apart is not None and not shift.is_fine:
            largest, (hi, lo) = self.apart
            return Pair.of(rough_log1p_ratio(hi + lo, select(self.peak == -INF, 1, largest)) * _LARGER)
        top = shift.peak_exp()
        if self.apart is None:  # good to an absolute error only
            rest = either(self.peak == -INF, top, self.sum()).plus(top.scaled(-1))
            return log1p_ratio(rest.normalised(), top, _LARGER)
        return log1p_ratio(self.apart.rest, top, _LARGER)

    def logsumexp(self, shift: Shift) -> Value:
        """The highest score plus `log_total`. They may cancel, so both come in two parts."""
        theta, logarithm = shift.theta, self._larger_log_total(shift)
        size = maximum(abs(self.peak), abs(theta.stretched(self.peak)))
        has_room = size < FLOATS[size.dtype].largest * 2.0**-48  # for `HEADROOM` and an ordinary θ
        peak = theta.stretched(select(has_room, self.peak * _LARGER, self.peak))
        highest = Pair.of(peak) if theta.value is None else theta.value.times(peak)
        total = logarithm.scaled(select(has_room, 1, peak.full(1 / _LARGER))).plus(highest)
        result = select(abs(highest.hi) < INF, guarded_sum(*total), total.hi)
        return select(has_room, result * (1 / _LARGER), result)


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


def sum_exp(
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
    anchor = 2.0 ** FLOATS[kernel.dtype].lift
    if shift.is_fine:  # the error budget has no room for a rounded addition
        may_be_long = kernel.dtype == "float32" and (kernel.variant.layout == "rows" or not kernel.splits)
        whole = OrderedSum(1, anchor, tile.n > MOST_ANCHORED if may_be_long else None)
        others = PositiveSum(1)
    else:
        whole, others = OrderedSum(UNROLL, UNROLL * anchor), OrderedSum(UNROLL)
    reducer = Together(whole if total else None, SumBesideTop(others) if apart else None, also and also[0])

    def step(at: Cursor) -> tuple[Any, ...]:
        at.prefetch()
        e = exponentials(at, shift)
        more = also and also[1](at, shift, e)
        if kernel.variant.stashes:
            at.store("stash", e)
        return e if total else None, e if apart else None, more

    summed, beside, more = tile.fold(reducer, step)
    return Mass(peak, summed, beside), more


def probabilities(kernel: Kernel, theta: Theta, mass: Mass, piece: Mass | None) -> Callable[[Cursor], Value]:
    """The softmax at a cursor, after `sum_exp`. Stashed exponentials have the shift of their `piece`."""
    shift = kernel.shift(theta, mass.peak)
    if piece is not None:
        normaliser = mass.piece_normaliser(*shift.conversion(kernel.shift(theta, piece.peak)))
    else:  # a narrower result needs no headroom
        normaliser = mass.normaliser() if shift.is_fine else Normaliser(mass.weight(), 1)

    def at_cursor(at: Cursor) -> Value:
        return at(normaliser).apply(at("stash") if kernel.variant.stashes else exponentials(at, shift))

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
