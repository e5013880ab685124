"""Exponentials, logarithms and powers in float64, for kernels whose terms are not a slice's softmax."""

from __future__ import annotations

from idealmax.cpu.floats import FLOATS
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.log import log1p_ratio, rough_log1p_ratio
from idealmax.cpu.pairs import Pair, exact_sum
from idealmax.cpu.simd import Value, fma, maximum, minimum, select
from idealmax.cpu.theta import Theta

TINY = 2.0**-1000
"""`log` takes a smaller number for this."""


def exp(kernel: Kernel, x: Value) -> Value:
    """For x up to 600, to the precision of the kernel's result. It is 0 for −inf and NaN for NaN."""
    return kernel.shift(Theta.ordinary("float64"), x.full(0)).exp(x) * 2.0 ** -FLOATS["float64"].lift


def log(x: Value, rough: bool = False) -> Pair:
    """For x up to 1/`TINY`. A `rough` one is within 2 ULP, and has no low part."""
    larger, smaller = maximum(1, x), maximum(TINY, minimum(1, x))
    if rough:
        size = Pair.of(rough_log1p_ratio(larger - smaller, smaller))
    else:
        size = log1p_ratio(exact_sum(larger, -smaller), Pair.of(smaller))
    return size.scaled(select(x < 1, -1, x.full(1)))


def power(kernel: Kernel, x: Value, exponent: Pair) -> Value:
    """`x^exponent`, for x > 0. What would overflow stops just short of it."""
    hi, lo = log(x).times(exponent)
    root = exp(kernel, minimum(709, hi) * 0.5)
    return root * select(abs(hi) < 709, fma(root, lo, root), root)
