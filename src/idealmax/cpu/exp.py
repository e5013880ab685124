"""The exponentials of a slice, shifted into range without a rounding error.

Rounding `x − peak` or `θ·x` would turn an absolute error into the exponential's relative error. So the
unrounded product `x·k` is split into a small `r` and an `n` with few bits, and the shift is a whole number
that is taken from `n`. A table gives `2^n`, and a polynomial `2^r`.
"""

from __future__ import annotations

import struct
from math import log
from typing import NamedTuple

from idealmax.core.coefficients import EXP2_SERIES, EXP2_STEP, EXP2_TABLE
from idealmax.cpu.floats import (
    FLOATS,
    HEADROOM,
    Floats,
    as_exponent,
    nearest_integer,
    polynomial,
    power_of_two,
)
from idealmax.cpu.pairs import INF, Pair, exact_sum
from idealmax.cpu.simd import Value, fma, in_step, look_up, maximum, minimum, rarely, select, table_size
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


def _bits(number: float, dtype: str) -> int:
    return int.from_bytes(struct.pack(">f" if dtype == "float32" else ">d", number), "big", signed=True)


def _from_table(rounded: Value) -> tuple[Value, Value]:
    """`2^n` as `power·(1 + low)`. The low bits of `rounded` count n + bias in steps of the table.

    The power is 0 where that count is.
    """
    dtype, size, count = rounded.dtype, table_size(), rounded.bits()
    entries = EXP2_TABLE[dtype][:: len(EXP2_TABLE[dtype]) // size]
    places = FLOATS[dtype].fraction_bits - (size.bit_length() - 1)
    # The shift makes the count's whole part the exponent field. The table corrects the fraction beneath it.
    fractions = [_bits(high, dtype) - _bits(1, dtype) - (j << places) for j, (high, _) in enumerate(entries)]
    power = (count << places) + look_up(fractions, count)
    return power.view(dtype), look_up([_bits(low, dtype) for _, low in entries], count).view(dtype)


def _slope(r: Value) -> Value:
    """`(2^r − 1)/r`, for |r| up to half a step of the table."""
    return polynomial(r, EXP2_STEP[r.dtype, table_size()])


class Shift(NamedTuple):
    """Each slice's exponentials are `e = 2^(k·(x − offset) − height + lift)`."""

    theta: Theta
    coefficients: tuple[float, ...]
    """An entry of `EXP2`: the polynomial that serves a narrow result, with no table. Others have none."""
    peak: Value
    """The largest entry, or 0 if all are dead."""
    offset: Value
    """The peak if it is far from 0, so that subtracting it is exact (Sterbenz's lemma); else 0."""
    height: Value
    """The whole number nearest to `k·(peak − offset)`."""
    rounder: Value
    """Adding it rounds to a step of the table, or without one to a whole number, and applies the shift."""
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
        steps = 1 if coefficients else table_size()
        rounder = (floats.rounder / steps + floats.depth) - height
        floor = (height - floats.depth) * theta.binade
        stretches = False if theta.odd is None else theta.odd.stretches
        unusual, extreme = far.any() | stretches, (peak == INF).any() | stretches
        return Shift(
            theta, coefficients, peak, select(far, peak, 0), height, rounder, floor, unusual, extreme
        )

    @property
    def is_fine(self) -> bool:
        """Whether the result is as wide as the work. A narrower one could not show the low parts."""
        return not self.coefficients

    def _settle(self, x: Value, origin: Value, difference: Value) -> Value:
        """`difference` as the extreme lanes need it: inf − inf is 0 here, and θ's stretch is applied."""
        return self.theta.stretched(select(x == origin, 0, difference))

    def _less_offset(self, x: Value) -> Value:
        difference = x - self.offset
        return rarely(self.extreme, lambda: self._settle(x, self.offset, difference), difference)

    def _reduced(self, z: Value) -> tuple[Value, Value]:
        """The shifted n, in the low bits of a float, and r without k's low part."""
        rounded = in_step(fma(z, self.theta.k.hi, self.rounder))
        return rounded, in_step(fma(z, self.theta.k.hi, self.rounder - rounded))

    def exp(self, x: Value) -> Value:
        """`e`, with little more error than its last rounding. It is 0 for −inf and NaN for NaN."""
        z = maximum(self.floor, rarely(self.unusual, lambda: self._less_offset(x), x))
        rounded, r = self._reduced(z)
        if not self.is_fine:
            return polynomial(r, (1, *self.coefficients)) * as_exponent(rounded)
        r = in_step(fma(z, self.theta.k.lo, r))
        slope = _slope(r)
        power, low = _from_table(rounded)
        return fma(power, in_step(fma(slope, r, low)), power)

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

    def _peak_less_offset(self) -> Value:
        return self._settle(self.peak, self.offset, self.peak)

    def peak_exp(self) -> Pair:
        """`exp(peak)` without its last rounding, which a narrow result could not show."""
        if not self.is_fine:
            return Pair.of(self.exp(self.peak))
        z, k_lo = self._peak_less_offset(), self.theta.k.lo
        rounded, rough = self._reduced(z)
        r, (power, low) = fma(z, k_lo, rough), _from_table(rounded)
        excess, low = _slope(r) * r, fma(fma(z, k_lo, rough - r), log(2), low)
        hi = fma(power, excess, power)
        return Pair(hi, fma(hi, low, fma(power, excess, power - hi)))

    def precise_peak_exp(self) -> Pair:
        """The same with no error to speak of, in five times the operations."""
        hi, lo = self.theta.k.times(self._peak_less_offset())
        return _exp2(Pair(hi - self.height, lo)).scaled(2.0 ** FLOATS[hi.dtype].lift)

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
