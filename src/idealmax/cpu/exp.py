"""The exponentials of a slice, shifted into range without a rounding error.

Rounding `x − peak` or `θ·x` would turn an absolute error into the exponential's relative error. So the
unrounded product `x·k` is split into a whole `n` and a small `r`, and the shift is a whole number that is
taken from `n`.
"""

from __future__ import annotations

from typing import NamedTuple

from idealmax.core.coefficients import EXP2, EXP2_SERIES, SCALED_EXP2
from idealmax.cpu.floats import (
    FLOATS,
    HEADROOM,
    Floats,
    as_exponent,
    nearest_integer,
    polynomial,
    power_of_two,
)
from idealmax.cpu.pairs import INF, Pair, exact_sum, ordered_sum
from idealmax.cpu.simd import Value, fma, in_step, maximum, minimum, rarely, select
from idealmax.cpu.theta import Theta


def _far(floats: Floats) -> int:
    """A peak this many binades from 0 is within a factor of 2 of every entry that matters."""
    return 2 * floats.depth + 16


def _exp2(r: Pair) -> Pair:
    """`2^r` for |r| ≤ 1/2, to nearly twice the working precision: a sum may be converted many times over."""
    r, (leading, others) = exact_sum(*r), EXP2_SERIES[r.hi.dtype]
    total = Pair.of(polynomial(r.hi, others))
    for hi, lo in reversed(leading):
        total = total.times(r).plus(Pair(r.hi.full(hi), r.hi.full(lo)))
    return total.normalised()


class Shift(NamedTuple):
    """Each slice's exponentials are `e = c·2^(k·(x − offset) − height + lift)`.

    The constant c cancels in every result. It is the polynomial's value at 0, chosen to make its roundings
    small: see `SCALED_EXP2`.
    """

    theta: Theta
    coefficients: tuple[float, ...]
    peak: Value
    """The largest entry, or 0 if all are dead."""
    offset: Value
    """The peak if it is far from 0, so that subtracting it is exact (Sterbenz's lemma); else 0."""
    height: Value
    """The whole number nearest to `k·(peak − offset)`."""
    rounder: Value
    floor: Value
    """The `x − offset` at which `e` becomes exactly 0."""
    unusual: Value
    """Whether any lane has a far peak or a stretched θ."""
    extreme: Value
    """Whether any has an infinite peak or a stretched θ."""

    @staticmethod
    def at(peak: Value, theta: Theta, coefficients: tuple[float, ...]) -> Shift:
        floats = FLOATS[peak.dtype]
        peak = select(peak == -INF, 0, peak)
        binades = theta.stretched(peak) * theta.k.hi
        far = abs(binades) > _far(floats)
        height = nearest_integer(select(far, 0, binades))
        rounder = (floats.rounder + floats.depth) - height
        floor = (height - floats.depth) * theta.binade
        stretches = False if theta.odd is None else theta.odd.stretches
        unusual, extreme = far.any() | stretches, (peak == INF).any() | stretches
        return Shift(
            theta, coefficients, peak, select(far, peak, 0), height, rounder, floor, unusual, extreme
        )

    @property
    def is_fine(self) -> bool:
        """Whether the result is as wide as the work. A narrower one could not show the low parts."""
        return self.coefficients == EXP2[self.peak.dtype, FLOATS[self.peak.dtype].fraction_bits + 1]

    @property
    def _polynomial(self) -> tuple[float, ...]:
        """`c·2^r` for |r| ≤ 1/2."""
        return SCALED_EXP2[self.peak.dtype] if self.is_fine else (1, *self.coefficients)

    def _settle(self, x: Value, origin: Value, difference: Value) -> Value:
        """`difference` as the extreme lanes need it: inf − inf is 0 here, and θ's stretch is applied."""
        return self.theta.stretched(select(x == origin, 0, difference))

    def _less_offset(self, x: Value) -> Value:
        difference = x - self.offset
        return rarely(self.extreme, lambda: self._settle(x, self.offset, difference), difference)

    def exp(self, x: Value) -> Value:
        """`e`, within 1.5 half-ULPs. It is 0 for −inf and NaN for NaN."""
        k, z = self.theta.k, rarely(self.unusual, lambda: self._less_offset(x), x)
        z = maximum(self.floor, z)
        rounded = in_step(fma(z, k.hi, self.rounder))
        r = in_step(fma(z, k.hi, self.rounder - rounded))
        if self.is_fine:
            r = in_step(fma(z, k.lo, r))
        return polynomial(r, self._polynomial) * as_exponent(rounded)

    def gap(self, x: Value, minus: Value | None = None) -> Value:
        """`θ·(x − peak) − minus`: a score's distance below the highest."""
        theta = self.theta.value
        if theta is None:
            difference = x - self.peak
        else:  # x − peak may overflow where a small θ would bring it back into range
            half = select(self.theta.stretched(theta.hi) < 1, theta.hi.full(0.5), 1)
            difference = fma(x, half, -(self.peak * half))
        difference = rarely(self.extreme, lambda: self._settle(x, self.peak, difference), difference)
        if theta is None:
            return difference if minus is None else difference - minus
        return fma(difference, theta.hi / half, 0 if minus is None else -minus)

    def _peak_power(self) -> Pair:
        """The peak's r."""
        hi, lo = self.theta.k.times(self._settle(self.peak, self.offset, self.peak))
        return Pair(hi - self.height, lo)

    def _lifted(self, near_one: Pair) -> Pair:
        return near_one.times(self.peak.full(self._polynomial[0] * 2.0 ** FLOATS[self.peak.dtype].lift))

    def peak_exp(self) -> Pair:
        """`exp(peak)` within 0.13 half-ULPs."""
        (r, r_lo), first = self._peak_power(), self.coefficients[0]
        tail = polynomial(r, self.coefficients[1:])
        slope = fma(r, tail, first)
        slope_error = fma(r, tail, first - slope)
        hi = fma(r, slope, 1)
        lo = fma(r, slope_error, fma(r, slope, 1 - hi))
        return self._lifted(ordered_sum(hi, fma(r_lo * first, hi, lo)))

    def precise_peak_exp(self) -> Pair:
        """The same with no error to speak of, in five times the operations."""
        return self._lifted(_exp2(self._peak_power()))

    def conversion(self, lower: Shift) -> tuple[Pair, Value]:
        """Two factors that bring exponentials from the shift of a lower peak to this one.

        The first is exactly a power of two unless a peak is far from 0. The second always is: it stands
        apart because their product may be below the range, while the converted exponential is not.
        The first has `HEADROOM`, which the second takes back.
        """
        floats = FLOATS[self.peak.dtype]
        limit = 3 * _far(floats) * self.theta.binade
        drop = self._settle(lower.offset, self.offset, lower.offset - self.offset)
        power = self.theta.k.times(minimum(maximum(drop, -limit), limit))
        n = nearest_integer(power.hi)
        near_one = rarely((drop != 0).any(), lambda: _exp2(Pair(power.hi - n, power.lo)), Pair.of(n.full(1)))
        n = minimum(n + lower.height - self.height, 2)  # only a dead piece, all zeros, exceeds 1
        last = maximum(n - HEADROOM, 1 - floats.bias)
        first = select(n < -floats.depth, 0, power_of_two(n - last))
        return near_one.scaled(first), power_of_two(last)
