"""The exponentials of a slice, shifted into range without a rounding error.

Rounding `x − peak` or its product with θ would turn an absolute error into the exponential's relative error.
So a float32 result keeps what the subtraction loses, and splits the unrounded product into a whole `n` and a
small `r`. It uses none of the hardware's approximate instructions.
"""

from __future__ import annotations

import triton
import triton.language as tl

from idealmax.gpu.call import Call, Value
from idealmax.gpu.theta import Theta, stretched
from idealmax.gpu.tile import INF
from idealmax.rules import coefficients

_LIFT = tl.constexpr(64)
TOP = tl.constexpr(2.0**64)
"""The peak's exponential. No term is then subnormal that could matter, even to the smallest normal sum."""

_DEPTH = tl.constexpr(127.0 + 64)  # an exponential is exactly 0 from this many binades below the peak's
_ROUNDER = tl.constexpr(1.5 * 2**23 + 127 + 64)  # adding it leaves a lifted exponent field in the low bits
_HORNER = tl.constexpr((*reversed(coefficients.EXP2["float32", 24]), 1.0))
_TERMS = tl.constexpr(len(_HORNER.value))


@triton.jit
def origin_of(peak: Value) -> Value:
    """What to subtract: the peak, or 0 if all are dead."""
    return tl.where(peak == -INF, 0.0, peak)


@triton.jit
def _difference(theta: Theta, x: Value, origin: Value) -> Value:
    return tl.fma(x, theta.half, -(origin * theta.half))


@triton.jit
def gap(theta: Theta, x: Value, origin: Value, minus: Value) -> Value:
    """`θ·(x − origin) − minus`: a score less the highest. inf − inf is 0, and NaN shows in `minus`."""
    difference = tl.minimum(_difference(theta, x, origin), 0.0)
    return tl.fma(stretched(theta, difference), theta.value, -minus)


@triton.jit
def exponentials(call: Call, theta: Theta, x: Value, origin: Value) -> Value:
    """`TOP·exp(θ·(x − origin))`. It is 0 for −inf and NaN for NaN."""
    if call.fine:
        a, b = x * theta.half, -(origin * theta.half)
        larger = tl.abs(a) > tl.abs(b)  # Dekker's Fast2Sum; unlike TwoSum it cannot overflow on the way
        difference = a + b
        lost = stretched(theta, tl.where(larger, b, a) - (difference - tl.where(larger, a, b)))
        z, floor = stretched(theta, difference), tl.full((), -_DEPTH, tl.float32) / theta.k_hi
        lost = tl.where(z > floor, lost, 0.0)
        z = tl.maximum(tl.where(x == origin, 0.0, z), floor, propagate_nan=tl.PropagateNan.ALL)
        rounded = tl.fma(z, theta.k_hi, _ROUNDER)
        r = tl.fma(z, theta.k_hi, -(rounded - _ROUNDER)) + tl.fma(z, theta.k_lo, lost * theta.k_hi)
        power = tl.full((), _HORNER[0], tl.float32)
        for i in tl.static_range(1, _TERMS):
            power = tl.fma(power, r, _HORNER[i])
        e = power * (rounded.to(tl.int32, bitcast=True) << 23).to(tl.float32, bitcast=True)
    else:
        e = tl.exp2(tl.fma(stretched(theta, _difference(theta, x, origin)), theta.k_hi, _LIFT))
        e = tl.where(x == origin, TOP, e)
    return e
