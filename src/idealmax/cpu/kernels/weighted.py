"""`log |Σ b·exp(x)|` and the sum's sign."""

from __future__ import annotations

from typing import ClassVar, NamedTuple

from idealmax.cpu.floats import FLOATS
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.log import log1p_ratio
from idealmax.cpu.pairs import INF, Pair
from idealmax.cpu.passes import exponentials, find_peak
from idealmax.cpu.reducers import Sum, Together
from idealmax.cpu.simd import Value, either, select
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.tile import Cursor, Fetch, Tile
from idealmax.cpu.variant import Role


class Weighted(NamedTuple):
    peak: Value
    top: Pair
    """`Σ b` over the entries at the peak."""
    rest: Pair
    """`Σ b·exp(x − peak)` over the others."""


class WeightedLogSumExp(Kernel):
    """Terms of both signs cancel, hence float64."""

    streams = ("x", "b")
    roles: ClassVar[dict[str, Role]] = {"sign": "slice"}
    in_float64 = True

    def read(self, stream: str, fetch: Fetch) -> Value:
        value = super().read(stream, fetch)
        return select(fetch("b", self.dtype) == 0, -INF, value) if stream == "x" else value

    def reduce(self, tile: Tile, theta: Theta) -> Weighted:
        peak, unlift = find_peak(tile, theta), 2.0 ** -FLOATS[self.dtype].lift
        shift = self.shift(theta, peak)

        def step(at: Cursor) -> tuple[Value, Value]:
            at.prefetch()
            b, highest = at("b"), at("x") == at(shift.peak)
            return select(highest, b, 0), select(highest, 0, b * (exponentials(at, shift) * unlift))

        top, rest = tile.fold(Together(Sum(2), Sum(2)), step)
        return Weighted(peak, top, rest.times(shift.peak_exp().scaled(unlift).reciprocal()))

    def merge(self, theta: Theta, earlier: Weighted, later: Weighted) -> Weighted:
        upper, lower = either(later.peak > earlier.peak, (later, earlier), (earlier, later))
        shift = self.shift(theta, upper.peak)
        factor = shift.peak_exp().reciprocal().apply(shift.exp(lower.peak))
        tied = Weighted(upper.peak, upper.top.plus(lower.top), upper.rest.plus(lower.rest))
        below = upper._replace(rest=upper.rest.plus(lower.top.plus(lower.rest).times(factor)))
        return either(upper.peak == lower.peak, tied, below)

    def conclude(self, tile: Tile, theta: Theta, state: Weighted) -> None:
        total = state.top.plus(state.rest).rounded()
        sign = select(total > 0, 1, select(total < 0, -1, total))
        excess = (
            state.top.scaled(sign)
            .plus(total.full(-1))
            .normalised()
            .plus(state.rest.scaled(sign))
            .normalised()
        )
        near_one = log1p_ratio(excess, Pair.of(total.full(1))).hi
        result = state.peak + select(abs(excess.hi) < 0.25, near_one, abs(total).apply("log"))
        if self.has("sign"):
            tile.put("sign", select(result != result, result, sign))
        else:
            result = select(total < 0, float("nan"), result)
        tile.put("result", result)
