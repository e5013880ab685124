"""The exponentials of a slice, shifted into range without a rounding error.

Rounding `x − peak` or its product with θ would turn an absolute error into the exponential's relative error.
So a float32 result splits the unrounded product `x·θ·log2(e)` into a whole `n` and a small `r`, and shifts
only `n`, as the CPU's kernels do. It uses none of the hardware's approximate instructions.
"""

from __future__ import annotations

from typing import NamedTuple

import triton
import triton.language as tl

from idealmax.core import coefficients
from idealmax.gpu.call import Call, Value, Values
from idealmax.gpu.theta import Theta, stretched
from idealmax.gpu.tile import INF

_LIFT = tl.constexpr(64)
"""The peak's exponential is about 2^64. No term is then subnormal that could matter, even to a tiny sum."""
_UNLIFT = tl.constexpr(2.0**-64)
_DEPTH = tl.constexpr(127.0 + 64)  # an exponential is exactly 0 from this many binades below the peak's
_FAR = tl.constexpr(
    512.0
)  # past twice `_DEPTH`, entries that matter are so near the peak that x − peak is exact
_ROUNDER = tl.constexpr(1.5 * 2**23 + 127 + 64)  # adding it leaves a lifted exponent field in the low bits
_EXP2 = tl.constexpr(coefficients.SCALED_EXP2["float32"][::-1])
_WIDE_EXP2 = tl.constexpr((*reversed(coefficients.EXP2["float64", 24]), 1.0))
_TERMS = tl.constexpr(len(_EXP2.value))  # of both
_UNSCALE = tl.constexpr(2.0**-64 / _EXP2.value[-1])  # undoes the lift and the polynomial's value at 0


class Shift(NamedTuple):
    """What brings a slice's exponentials into range."""

    base: Value
    """Subtracted from x: the peak if that is exact, else 0."""
    top: Value
    """The peak, less `base` and stretched. Clamping to it turns the NaN of inf − inf into 0."""
    binades: Value
    """Subtracted from the exponent: the whole number nearest to the peak's."""
    unit: Value
    """The reciprocal of the peak's exponential, in the type of the sums."""


@triton.jit
def origin_of(peak: Value) -> Value:
    """The peak, or 0 if all are dead."""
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
def _polynomial(highest_first: Values, r: Value) -> Value:
    value = tl.full((), highest_first[0], r.dtype)
    for i in tl.static_range(1, _TERMS):
        value = tl.fma(value, r, tl.full((), highest_first[i], r.dtype))
    return value


@triton.jit
def shift_for(call: Call, theta: Theta, peak: Value) -> Shift:
    origin = origin_of(peak.to(tl.float32))
    if call.fine:
        z = stretched(theta, origin * theta.half)
        near = tl.abs(z * theta.k_hi) < _FAR
        z = tl.where(near, z, 0.0)
        binades = tl.fma(z, theta.k_hi, _ROUNDER) - _ROUNDER
        fraction = binades - z.to(tl.float64) * (theta.k_hi.to(tl.float64) + theta.k_lo)
        unit = _polynomial(_WIDE_EXP2, fraction) * tl.full((), _UNSCALE, tl.float64)
        shift = Shift(tl.where(near, 0.0, origin), z, binades, unit)
    else:
        shift = Shift(origin, 0.0, 0.0, _UNLIFT)
    return shift


@triton.jit
def exponentials(call: Call, theta: Theta, x: Value, shift: Shift) -> Value:
    """`exp(θ·(x − peak)) / shift.unit`. It is 0 for −inf. A NaN is passed over: it shows in the peak."""
    z = tl.minimum(stretched(theta, _difference(theta, x, shift.base)), shift.top)
    if call.fine:
        rounder = _ROUNDER - shift.binades
        z = tl.maximum(z, (shift.binades - _DEPTH) / theta.k_hi)
        rounded = tl.fma(z, theta.k_hi, rounder)
        r = tl.fma(z, theta.k_lo, tl.fma(z, theta.k_hi, rounder - rounded))
        e = _polynomial(_EXP2, r) * (rounded.to(tl.int32, bitcast=True) << 23).to(tl.float32, bitcast=True)
    else:
        e = tl.exp2(tl.fma(z, theta.k_hi, _LIFT))
    return e
