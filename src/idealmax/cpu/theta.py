"""θ in the forms that the passes need."""

from __future__ import annotations

from math import log2
from typing import NamedTuple

from idealmax.core.backend import ORDINARY_SCALES
from idealmax.core.coefficients import LOG2_E
from idealmax.cpu.floats import FLOATS, power_of_two
from idealmax.cpu.pairs import INF, Pair
from idealmax.cpu.simd import Value, constant, maximum, minimum, rarely, select


class Oddities(NamedTuple):
    """What a θ that is negative, zero, infinite, huge or tiny needs in addition."""

    sign: Value
    """1, −1, or 0 where θ is."""
    ceiling: Value
    """The largest float where θ is 0, so that +inf is an entry like any other; else +inf."""
    stretch: tuple[Value, ...]
    """Powers of two, too large together to be one float. Where θ is 0 or infinite they saturate every gap."""
    infinite: Value
    """1 where θ is infinite, else 0."""
    reorients: Value
    """Whether `sign` or `ceiling` matters in any lane."""
    stretches: Value


class Theta(NamedTuple):
    """|θ| is `value` times the factors of `odd.stretch`. `value` is None for θ = 1."""

    value: Pair | None
    k: Pair
    """`value·log2(e)`: an exponential is computed as a power of two."""
    binade: Value
    """`1/k`: how far x moves while its exponential doubles."""
    odd: Oddities | None = None

    @staticmethod
    def ordinary(dtype: str, scale: Value | None = None, reciprocal: bool = False) -> Theta:
        value = None if scale is None else Pair.of(scale).reciprocal() if reciprocal else Pair.of(scale)
        k = Pair.constant(*LOG2_E)
        k = (k if value is None else value.times(k)).to(dtype)
        return Theta(value and value.to(dtype), k, 1 / k.hi)

    @staticmethod
    def general(dtype: str, scale: Value, reciprocal: bool) -> Theta:
        """From any float64 θ, or temperature if `reciprocal`. NaN makes every live entry NaN."""
        floats = FLOATS[dtype]
        significand, exponent = _decompose(abs(scale))
        if (
            reciprocal
        ):  # keep θ's significand at 1 or above: what overflows in stretching is then out of range
            significand, exponent = significand * 0.5, -1 - exponent
        stretched = abs(exponent) > log2(ORDINARY_SCALES[1])
        theta = Theta.ordinary(dtype, select(stretched, significand, abs(scale)), reciprocal)
        remaining, stretch = select(stretched, exponent, 0).to(dtype), []
        for _ in range(3):
            step = minimum(maximum(remaining, 1 - floats.bias), floats.bias)
            stretch.append(power_of_two(step))
            remaining = remaining - step
        negative, zero = scale < 0, scale == (INF if reciprocal else 0)
        sign = select(scale == scale, select(negative, -1, (~zero).to(dtype)), float("nan"))
        ceiling = select(zero, constant(floats.largest, dtype), INF)
        odd = Oddities(
            sign,
            ceiling,
            tuple(stretch),
            (exponent > 2048).to(dtype),
            (~(scale >= 0) | zero).any(),
            stretched.any(),
        )
        return theta._replace(odd=odd)

    def orient(self, x: Value) -> Value:
        """The entries as a positive θ needs them: negated for softmin, 0 for θ = 0. Dead ones stay dead."""
        if (odd := self.odd) is None:
            return x
        return rarely(odd.reorients, lambda: select(x == -INF, x, minimum(odd.ceiling, x) * odd.sign), x)

    def times(self, x: Value) -> Value:
        """`θ·x`, where an infinite θ leaves 0 as it is."""
        x = x if self.value is None else x * self.value.hi
        if (odd := self.odd) is None:
            return x
        return rarely(
            odd.reorients | odd.stretches, lambda: minimum(odd.ceiling, self.stretched(x)) * odd.sign, x
        )

    def stretched(self, x: Value) -> Value:
        for factor in self.odd.stretch if self.odd else ():
            x = x * factor
        return x


def _decompose(x: Value) -> tuple[Value, Value]:
    """A significand in [1, 2) and an exponent, as float64s. 0 and inf get exponents beyond every range."""
    subnormal = x < 2.0**-1022
    bits = select(subnormal, x * 2.0**64, x).bits()
    significand = ((bits & (2**52 - 1)) | (1023 << 52)).view("float64")
    exponent = (bits >> 52).to("int32").to("float64") - select(subnormal, x.full(1023 + 64), 1023)
    return significand, select(x == 0, -4096, select(x == INF, 4096, exponent))
