"""The three functions to about 60 bits, at NumPy's speed. `distance` measures against these values."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from idealmax.ideal.double_double import Wide, exp, log1p, two_sum
from idealmax.ideal.slices import Slices

_TILE = 8192  # entries: the temporaries of a tile stay in the cache
_BOOST = 200  # small values are held times 2^200, so that their low parts do not underflow
_FLOOR = -800.0  # no exponential below this counts, in any type


class Expected(NamedTuple):
    """A tile's right result, `value / 2^boost`. ULPs are taken at the larger of it and `at_least`."""

    value: Wide
    boost: Any
    at_least: Any = 0.0


class _Theta(NamedTuple):
    """|θ| as `mantissa · 2^exponent`, so that no product overflows early. 0 and inf are exponents too."""

    mantissa: Wide
    exponent: Any


def expected_tiles(slices: Slices, function: str) -> Iterator[tuple[tuple[slice, slice], Expected]]:
    """The result with a row per slice, piece by piece. Iterate with NumPy's warnings off."""
    rows, n = slices.x.shape
    height = max(1, _TILE // max(n, 1))
    for start in range(0, rows, height):
        band = slice(start, start + height)
        for columns, expected in _band(slices.x[band], slices.scale[band], slices.reciprocal, function):
            yield (band, columns), expected


def _band(x: NDArray[Any], scale: Any, reciprocal: bool, function: str) -> Iterator[tuple[slice, Expected]]:
    theta = _theta(np.abs(scale), reciprocal)
    x = x.astype(np.float64)
    if np.any(scale < 0):
        x = np.where((scale < 0) & (x != -np.inf), -x, x)
    uniform = scale == (np.inf if reciprocal else 0)
    if uniform.any():
        x = np.where(uniform & (x > -np.inf), 0.0, x)
    peak = x.max(1, keepdims=True, initial=-np.inf)
    spoilt = np.where(np.isnan(peak), np.nan, 0.0)
    tiles = [slice(start, start + _TILE) for start in range(0, x.shape[1], _TILE)]

    # Entries equal to the peak are counted apart, so that a tiny rest keeps its digits.
    ties, rest, kept = np.zeros_like(peak), Wide(np.zeros_like(peak), np.zeros_like(peak)), []
    for tile in tiles:
        shifted = _shifted(x[:, tile], peak, theta)
        counts = shifted.hi > _FLOOR
        exponentials = exp(shifted.where(counts, Wide(0.0)), _BOOST).where(counts, Wide(0.0))
        tied = counts & (x[:, tile] == peak)
        ties += tied.sum(1, keepdims=True)
        rest += exponentials.where(~tied, Wide(0.0)).row_sums()
        kept.append(exponentials if function == "softmax" else shifted)
    rest += Wide(np.maximum(ties - 1, 0) * 2.0**_BOOST)

    if function == "softmax":
        share = (rest.ldexp(-_BOOST) + Wide(1.0)).reciprocal() + Wide(spoilt)
        yield from ((tile, Expected(e * share, _BOOST)) for tile, e in zip(tiles, kept, strict=True))
        return
    log_sum = rest.where(rest.hi < 1, log1p(rest.ldexp(-_BOOST)).ldexp(_BOOST))
    if function == "log_softmax":
        for tile, shifted in zip(tiles, kept, strict=True):
            yield tile, _plus(Wide(shifted.hi + spoilt, shifted.lo), -log_sum)
    else:
        highest = _times(Wide(peak), theta)
        boosted = _times(Wide(peak), theta, _BOOST)
        total = _plus(highest, log_sum, boosted)
        yield slice(None), total._replace(at_least=np.abs(highest.hi))


def _theta(scale: Any, reciprocal: bool) -> _Theta:
    ordinary = (scale > 0) & (scale < np.inf)
    mantissa, exponent = np.frexp(np.where(ordinary, scale, 1.0))
    exponent = np.where(ordinary, exponent, np.where(scale == 0, -4000, 4000)).astype(np.int32)
    return _Theta(Wide(mantissa).reciprocal(), -exponent) if reciprocal else _Theta(Wide(mantissa), exponent)


def _shifted(x: NDArray[np.float64], peak: Any, theta: _Theta) -> Wide:
    """θ·(x − peak): 0 at the peak, also an infinite one, and −inf at dead entries."""
    gap = two_sum(x, -peak)
    if np.isfinite(gap.lo).all():
        return _times(gap, theta)
    overflowed = ~np.isfinite(gap.lo)
    gap = two_sum(x / 2, -peak / 2).where(overflowed, gap)
    shifted = _times(gap, theta, overflowed.astype(np.int32))
    return Wide(-np.inf).where(x == -np.inf, Wide(0.0).where(x == peak, shifted))


def _times(x: Wide, theta: _Theta, boost: Any = 0) -> Wide:
    """θ·x·2^boost. Where the high part is infinite, the low part means nothing."""
    mantissa, exponent = np.frexp(x.hi)
    product = Wide(mantissa, np.ldexp(x.lo, -exponent)) * theta.mantissa
    return product.ldexp(exponent + theta.exponent + boost).where(np.isfinite(x.hi), x)


def _plus(score: Wide, boosted_term: Wide, boosted_score: Wide | None = None) -> Expected:
    """A score plus a logarithm. A score too large to boost is too large for the logarithm to matter."""
    small = np.abs(score.hi) < 2.0**500
    total = (boosted_score or score.ldexp(_BOOST)) + boosted_term
    return Expected(total.where(small, score), np.where(small, _BOOST, 0).astype(np.int32))
