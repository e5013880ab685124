"""Entropy and its gradient."""

from __future__ import annotations

from typing import NamedTuple

from idealmax.cpu.floats import FLOATS
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.pairs import Pair
from idealmax.cpu.passes import Mass, Merger, gaps, probabilities, sum_exp
from idealmax.cpu.reducers import Sum
from idealmax.cpu.simd import Value, maximum, select
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.tile import UNROLL, Cursor, Tile


def _finite(gap: Value) -> Value:
    """A gap to multiply its exponential by: raised to where that is 0 anyway."""
    return maximum(gap, -FLOATS[gap.dtype].depth)


class Spread(NamedTuple):
    mass: Mass
    moment: Pair
    """`Σ e·gap`."""

    def mean_gap(self) -> Value:
        return self.mass.weight().apply(self.moment.rounded())


class Entropy(Kernel):
    """`log Σ exp(gap) − Σ p·gap`. Neither term is negative, so nothing cancels."""

    def reduce(self, tile: Tile, theta: Theta) -> Spread:
        moment = (Sum(UNROLL), lambda at, shift, e: e * _finite(gaps(at, shift)))
        return Spread(*sum_exp(self, tile, theta, apart=True, also=moment))

    def merge(self, theta: Theta, earlier: Spread, later: Spread) -> Spread:
        merger = Merger.of(self, theta, earlier.mass, later.mass)
        upper, lower = merger.order(earlier, later)
        lowered = lower.moment.plus(lower.mass.sum().times(_finite(merger.drop)))
        return Spread(merger.mass(earlier.mass, later.mass), upper.moment.plus(merger.convert(lowered)))

    def conclude(self, tile: Tile, theta: Theta, state: Spread) -> None:
        if self.has("result"):
            tile.put("result", state.mass.log_total(self.shift(theta, state.mass.peak)).hi - state.mean_gap())

    def write(self, tile: Tile, theta: Theta, state: Spread, piece: None) -> None:
        if not self.has("y"):
            return
        shift, mean, nan_flag = self.shift(theta, state.mass.peak), state.mean_gap(), state.mass.nan_flag()
        softmax, slice_dy = probabilities(self, theta, state.mass, None), -tile.take("slice_dy", self.dtype)

        def step(at: Cursor) -> Value:
            p = softmax(at)
            return select(p > 0, at(theta).times(at(slice_dy) * p * gaps(at, shift, mean)), at(nan_flag))

        tile.output(step)
