"""The Jensen–Shannon divergence and its gradient. `share` is x's part in the mixture m."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar, NamedTuple

from idealmax.core.backend import LIKELY
from idealmax.cpu.floats import FLOATS
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.log import rough_log1p_ratio
from idealmax.cpu.pairs import Pair
from idealmax.cpu.passes import Mass, exponentials, find_peak
from idealmax.cpu.reducers import Add, PositiveSum, Sum, Together
from idealmax.cpu.simd import Value, fma, maximum, minimum, select
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.tile import UNROLL, Cursor, Fetch, Tile
from idealmax.cpu.variant import Role, Variant

_LIFT = 2.0**64
"""Probabilities are held times this, so that no arithmetic on one that matters is subnormal."""


class Softmaxes(NamedTuple):
    at: Callable[[Cursor], tuple[Value, Value]]
    """p and q, lifted."""
    nan_flag: Value


class JensenShannon(Kernel):
    """`Σ (β·p·log(p/m) + (1 − β)·q·log(q/m))`.

    The two terms nearly cancel where p is near q. But both logarithms come from the one difference `p − q`,
    so the error shrinks with that difference, and the working type suffices.
    """

    streams = ("x", "other")
    roles: ClassVar[dict[str, Role]] = {"share": "scalar", "other_share": "scalar"}
    splits = False  # no term is known before both whole slices are summed
    longest_panel = 2**16  # beyond, even two columns at a time would take too much scratch

    def __init__(self, variant: Variant, scalars: dict[str, Value]) -> None:
        super().__init__(variant, scalars)
        self.shares = scalars["share"].to(self.dtype), scalars["other_share"].to(self.dtype)

    def read(self, stream: str, fetch: Fetch) -> Value:
        return self.with_options(fetch, stream)

    def reduce(self, tile: Tile, theta: Theta) -> Softmaxes:
        peaks = [find_peak(tile, theta, stream) for stream in self.streams]
        ours, theirs = (self.shift(theta, peak) for peak in peaks)

        def both(at: Cursor) -> tuple[Value, Value]:
            return exponentials(at, ours), exponentials(at, theirs, "other")

        totals = tile.fold(Together(PositiveSum(2), PositiveSum(2)), both)
        masses = [Mass(peak, total, None) for peak, total in zip(peaks, totals, strict=True)]
        weights: list[Pair] = [mass.weight().scaled(_LIFT) for mass in masses]

        def softmaxes(at: Cursor) -> tuple[Value, Value]:
            p, q = (at(weight).apply(e) for weight, e in zip(weights, both(at), strict=True))
            return p, q

        return Softmaxes(softmaxes, masses[0].nan_flag() + masses[1].nan_flag())

    def log_ratio(self, p: Value, q: Value, share: Value, other_share: Value) -> Value:
        """`log(p/m)`. A p that is 0, or far too small to matter beside q, counts as a little more."""
        floor = 2.0 ** (28 - FLOATS[self.dtype].bias)
        m, excess = fma(share, p, other_share * q), other_share * (p - q)
        size = rough_log1p_ratio(abs(excess), maximum(minimum(p, m), fma(maximum(p, m), floor, floor)))
        return select(excess < 0, -size, size)

    def conclude(self, tile: Tile, theta: Theta, state: Softmaxes) -> None:
        share, other_share = self.shares

        def step(at: Cursor) -> Value:
            at.prefetch()
            p, q = state.at(at)
            theirs = other_share * q * self.log_ratio(q, p, other_share, share)
            return fma(share * p, self.log_ratio(p, q, share, other_share), theirs)

        divergence = tile.fold(Sum(UNROLL), step).rounded() * (1 / _LIFT)
        tile.put("result", maximum(divergence, 0) + state.nan_flag)


class JensenShannonGradient(JensenShannon):
    """For x: `θ·dy·β·p·(r − Σ p·r)`, where `r = log(p/m)`. A likely entry is summed apart from the others."""

    def conclude(self, tile: Tile, theta: Theta, state: Softmaxes) -> None:
        pass

    def write(self, tile: Tile, theta: Theta, state: Softmaxes, piece: None) -> None:
        def entry(at: Cursor) -> tuple[Value, Value, Value]:
            p, q = state.at(at)
            return p, self.log_ratio(p, q, *self.shares), p > LIKELY * _LIFT

        def terms(at: Cursor) -> tuple[Value, ...]:
            at.prefetch()
            p, ratio, likely = entry(at)
            return select(likely, 0, p), select(likely, 0, p * ratio), select(likely, p * ratio, 0)

        total, moment, likely_moment = tile.fold(Together(Sum(UNROLL), Sum(UNROLL), Add()), terms)
        others, moment = total.rounded() * (1 / _LIFT), moment.rounded() * (1 / _LIFT)
        mean, slice_dy = (
            fma(likely_moment, 1 / _LIFT, moment),
            tile.take("slice_dy", self.dtype) * self.shares[0],
        )
        at_likely = others * mean - moment

        def step(at: Cursor) -> Value:
            p, ratio, likely = entry(at)
            slope = select(likely, at(at_likely), p * (ratio - at(mean)) * (1 / _LIFT))
            return select(p > 0, at(theta).times(at(slice_dy) * slope), 0) + at(state.nan_flag)

        tile.output(step)
