"""The working types, as data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from idealmax.cpu.simd import Value, fma, in_step


class Floats(NamedTuple):
    fraction_bits: int
    bias: int
    lift: int
    """A slice's largest exponential is made about 2^lift. Then no term is subnormal that could matter,
    even to a sum as small as the smallest normal number, and sums of 2^36 terms are still in range."""

    @property
    def rounder(self) -> float:
        """Adding this rounds to an integer, which then stands in the low bits."""
        return 1.5 * 2.0**self.fraction_bits

    @property
    def depth(self) -> int:
        """An exponential counts as 0 from this many binades below the largest."""
        return self.bias + self.lift

    @property
    def largest(self) -> float:
        return (2 - 2.0**-self.fraction_bits) * 2.0**self.bias


FLOATS = {"float32": Floats(23, 127, lift=64), "float64": Floats(52, 1023, lift=128)}

HEADROOM = 16
"""Results are made 2^HEADROOM too large, and scaled back once they are rounded. Otherwise the low part of
one near the smallest normal number would be subnormal, and its rounding would cost another half ULP."""


def nearest_integer(x: Value) -> Value:
    """For |x| up to 2^22."""
    rounder = FLOATS[x.dtype].rounder
    return (x + rounder) - rounder


def as_exponent(rounded: Value) -> Value:
    """Move the integer in the low bits to the exponent field. Its 0 gives 0.0."""
    return (rounded.bits() << FLOATS[rounded.dtype].fraction_bits).view(rounded.dtype)


def power_of_two(n: Value) -> Value:
    """2^n for whole n from 1 − bias to bias, and 0 for n = −bias."""
    floats = FLOATS[n.dtype]
    return as_exponent(n + (floats.rounder + floats.bias))


def nearest_log2_ratio(a: Value, b: Value) -> Value:
    """A whole number within 0.59 of `log2(a/b)`, for a ≥ b > 0: a float's bits are nearly its logarithm."""
    floats = FLOATS[a.dtype]
    difference = a.bits() - b.bits() + 2 ** (floats.fraction_bits - 1)
    whole = (difference >> floats.fraction_bits) & (
        2 * floats.bias + 1
    )  # masked, the shift need not be signed
    return (whole | a.full(floats.rounder).bits()).view(a.dtype) - floats.rounder


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """`c[0] + c[1]·x + …` by Horner's rule."""
    total = x.full(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = in_step(fma(total, x, coefficient))
    return total
