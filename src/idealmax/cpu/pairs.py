"""Numbers held as the unevaluated sum of two floats, for about twice the working precision."""

from __future__ import annotations

from typing import NamedTuple

from idealmax.cpu.simd import Number, Value, constant, fma, maximum, minimum, select

INF = float("inf")


class Pair(NamedTuple):
    """`hi + lo`, where `lo` is far smaller than `hi` but need not be below its last place."""

    hi: Value
    lo: Value

    @staticmethod
    def of(value: Value) -> Pair:
        return Pair(value, value.full(0))

    @staticmethod
    def constant(hi: float, lo: float) -> Pair:
        return Pair(constant(hi, "float64"), constant(lo, "float64"))

    def to(self, dtype: str) -> Pair:
        """Narrow a float64 pair."""
        if dtype == self.hi.dtype:
            return self
        hi = self.hi.to(dtype)
        return Pair(hi, (self.hi - hi.to("float64") + self.lo).to(dtype))

    def rounded(self) -> Value:
        """The nearest float. An infinite `hi` leaves `lo` meaningless."""
        return select(abs(self.hi) < INF, self.hi + self.lo, self.hi)

    def wide(self) -> Value:
        """The nearest float64."""
        return self.hi.to("float64") + self.lo.to("float64")

    def normalised(self) -> Pair:
        return ordered_sum(self.hi, self.lo)

    def plus(self, other: Pair | Value) -> Pair:
        if isinstance(other, Value):
            hi, error = exact_sum(self.hi, other)
            return Pair(hi, self.lo + error)
        hi, error = exact_sum(self.hi, other.hi)
        return Pair(hi, self.lo + other.lo + error)

    def times(self, other: Pair | Value) -> Pair:
        if isinstance(other, Value):
            hi = self.hi * other
            return Pair(hi, fma(self.lo, other, fma(self.hi, other, -hi)))
        hi, lo = self.times(other.hi)
        return Pair(hi, fma(self.hi, other.lo, lo))

    def scaled(self, power_of_two: Number) -> Pair:
        return Pair(self.hi * power_of_two, self.lo * power_of_two)

    def reciprocal(self) -> Pair:
        hi = 1 / (self.hi + self.lo)
        return Pair(hi, hi * fma(-hi, self.lo, fma(-hi, self.hi, 1)))

    def apply(self, x: Value) -> Value:
        """`x` times this number, rounded once."""
        return fma(x, self.hi, x * self.lo)


def product(weight: Value, x: Value) -> Value:
    """`weight·x`, where a weight of 0 makes 0 of any x."""
    return select(weight == 0, 0, weight * x)


def exact_sum(a: Value, b: Value) -> Pair:
    """Knuth's TwoSum."""
    hi = a + b
    b_part = hi - a
    return Pair(hi, (a - (hi - b_part)) + (b - b_part))


def ordered_sum(a: Value, b: Value) -> Pair:
    """Dekker's Fast2Sum: exact where `|a| ≥ |b|` or `a` is 0."""
    hi = a + b
    return Pair(hi, b - (hi - a))


def positive_sum(a: Value, b: Value) -> Pair:
    """`exact_sum` of non-negative numbers: Fast2Sum, with the larger first."""
    hi = a + b
    return Pair(hi, minimum(a, b) - (hi - maximum(a, b)))
