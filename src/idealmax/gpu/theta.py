"""θ in the forms that the passes need."""

from __future__ import annotations

from typing import NamedTuple

import triton
import triton.language as tl

from idealmax.core import coefficients
from idealmax.gpu.call import Call, Value
from idealmax.gpu.tile import INF, load_per_slice

LOG2_E = tl.constexpr(coefficients.LOG2_E[0])
_LARGEST = tl.constexpr((2 - 2.0**-23) * 2.0**127)
# Any float32 but 0 overflows when multiplied by this, and underflows when divided by it.
_SATURATING = tl.constexpr(2.0**300)


class Theta(NamedTuple):
    """|θ| is `half·stretch²·value`: three powers of two and a float32, each within range."""

    whole: Value
    """|θ| in float64."""
    bounded: Value
    """`whole`, but never 0 or infinite. No float32 can tell them apart."""
    sign: Value
    """1, −1, or 0 where θ is."""
    half: Value
    """1/2 where θ < 1, else 1: `x − peak` may overflow where a small θ would bring it back into range."""
    stretch: Value
    value: Value
    k_hi: Value
    """`value·log2(e)`, in two parts: an exponential is computed as a power of two."""
    k_lo: Value


@triton.jit
def narrow(x: Value) -> tuple[Value, Value]:
    """A float64 as the sum of two float32s."""
    hi = x.to(tl.float32)
    return hi, (x - hi.to(tl.float64)).to(tl.float32)


@triton.jit
def _power_of_two(n: Value) -> Value:
    return ((n + 1023).to(tl.int64) << 52).to(tl.float64, bitcast=True)


@triton.jit
def split_theta(scale: Value, reciprocal: tl.constexpr, odd: tl.constexpr) -> Theta:
    """From a float64 θ, or temperature if `reciprocal`. A float64 inverse is exact enough for float32."""
    whole = 1 / tl.abs(scale) if reciprocal else tl.abs(scale)
    sign = tl.where(scale < 0, -1.0, tl.where(whole == 0, 0.0, 1.0))
    half = tl.where(whole < 1, 0.5, 1.0)
    if odd:
        least, most = tl.full((), 1 / _SATURATING, tl.float64), tl.full((), _SATURATING, tl.float64)
        bounded = tl.minimum(tl.maximum(whole, least), most)
        third = (bounded.to(tl.int64, bitcast=True) >> 52).to(tl.int32) // 3 - 1023 // 3
        stretch = _power_of_two(third).to(tl.float32)
        value = bounded * _power_of_two(-2 * third)
    else:
        bounded, stretch, value = whole, 1.0, whole
    value = tl.where(whole < 1, value + value, value)
    k_hi, k_lo = narrow(value * tl.full((), LOG2_E, tl.float64))
    return Theta(whole, bounded, sign, half, stretch, value.to(tl.float32), k_hi, k_lo)


@triton.jit
def unit_theta() -> Theta:
    return split_theta(tl.full((), 1.0, tl.float64), False, False)


@triton.jit
def load_theta(call: Call, group: Value, scale: Value) -> Theta:
    if call.scale is not None:
        scales = load_per_slice(call.layout, call.scale, group)
        theta = split_theta(scales.to(tl.float64), call.reciprocal, True)
    elif call.scaled:
        theta = split_theta(tl.full((), scale, tl.float64), call.reciprocal, call.odd)
    else:
        theta = unit_theta()
    return theta


@triton.jit
def orient(call: Call, theta: Theta, x: Value) -> Value:
    """The entries as a positive θ would need them: negated for softmin, 0 for θ = 0. The dead stay dead."""
    if call.odd:
        ceiling = tl.where(theta.sign == 0, _LARGEST, INF)  # for θ = 0, +inf is an entry like any other
        x = tl.where(x == -INF, x, tl.minimum(x, ceiling, propagate_nan=tl.PropagateNan.ALL) * theta.sign)
    return x


@triton.jit
def stretched(theta: Theta, x: Value) -> Value:
    return x * theta.stretch * theta.stretch


@triton.jit
def times_theta(call: Call, theta: Theta, x: Value) -> Value:
    """`θ·x`, where 0·inf is 0 and NaN stays."""
    x = stretched(theta, x) * (theta.value * theta.half)
    if call.odd:
        x = tl.where(x == x, tl.where(theta.sign == 0, 0.0, x * theta.sign), x)
    return x
