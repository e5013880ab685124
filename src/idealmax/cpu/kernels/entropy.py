"""Entropy and KL divergence, and their gradients."""

from __future__ import annotations

from typing import Any, ClassVar, NamedTuple

from idealmax.cpu.exp import Shift
from idealmax.cpu.floats import FLOATS
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.pairs import INF, Pair
from idealmax.cpu.passes import Mass, Merger, exponentials, find_peak, gaps, probabilities, weigh
from idealmax.cpu.reducers import Max, Sum, Together
from idealmax.cpu.simd import Value, maximum, rarely, select
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.tile import UNROLL, Cursor, Fetch, Tile
from idealmax.cpu.variant import Role


def _finite(gap: Value) -> Value:
    """A gap to multiply its exponential by: raised to where that is 0 anyway."""
    return maximum(gap, -FLOATS[gap.kind].depth)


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
        return Spread(*weigh(self, tile, theta, apart=True, also=moment))

    def merge(self, theta: Theta, earlier: Spread, later: Spread) -> Spread:
        merger = Merger.of(self, theta, earlier.mass, later.mass)
        upper, lower = merger.order(earlier, later)
        lowered = lower.moment.plus(lower.mass.sum().times(_finite(merger.drop)))
        return Spread(merger.mass(earlier.mass, later.mass), upper.moment.plus(merger.convert(lowered)))

    def conclude(self, tile: Tile, theta: Theta, state: Spread) -> None:
        if self.has("result"):
            tile.put("result", state.mass.log_total(self.shift(theta, state.mass.peak)).hi - state.mean_gap())

    def write(self, tile: Tile, theta: Theta, state: Spread, own: None) -> None:
        if not self.has("y"):
            return
        shift, mean, spoilage = self.shift(theta, state.mass.peak), state.mean_gap(), state.mass.spoilage()
        softmax, seed = probabilities(self, theta, state.mass, None), -tile.take("seed", self.kind)

        def step(at: Cursor) -> Value:
            p = softmax(at)
            return select(p > 0, at(theta).times(at(seed) * p * gaps(at, shift, mean)), at(spoilage))

        tile.output(step)


class TwoInputs(Kernel):
    """The options apply to `x` and to `other`."""

    streams = ("x", "other")
    roles: ClassVar[dict[str, Role]] = {"x_peak": "slice", "other_peak": "slice"}

    def read(self, stream: str, fetch: Fetch) -> Value:
        return self.with_options(fetch, stream)


class Peaks(TwoInputs):
    """Long slices get their peaks first, so that all pieces of a divergence stand under the same shifts."""

    def reduce(self, tile: Tile, theta: Theta) -> tuple[Value, ...]:
        return tuple(find_peak(tile, theta, stream) for stream in self.streams)

    def merge(self, theta: Theta, earlier: Any, later: Any) -> Any:
        return Together(Max(), Max()).merge(earlier, later)

    def conclude(self, tile: Tile, theta: Theta, state: Any) -> None:
        for stream, peak in zip(self.streams, state, strict=True):
            tile.put(f"{stream}_peak", peak)


class Comparison(NamedTuple):
    p: Mass
    q: Mass
    moment: Pair
    """`Σ e·(gap − other gap)`. It is not finite if `other` rules out an entry that `x` allows."""


class Divergence(TwoInputs):
    """`Σ p·(gap − other gap) − log Σ exp(gap) + log Σ exp(other gap)`. These cancel, hence float64."""

    in_float64 = True

    def _reducer(self) -> Together:
        rounded = UNROLL if self.bits < 53 else 1
        return Together(Sum(rounded), Sum(rounded), Sum(rounded))

    def _shifts(self, theta: Theta, state: Comparison) -> tuple[Shift, Shift]:
        return self.shift(theta, state.p.peak), self.shift(theta, state.q.peak)

    def reduce(self, tile: Tile, theta: Theta) -> Comparison:
        known = self.has("x_peak")
        peaks = [
            tile.take(f"{s}_peak", self.kind) if known else find_peak(tile, theta, s) for s in self.streams
        ]
        ours, theirs = (self.shift(theta, peak) for peak in peaks)

        def step(at: Cursor) -> tuple[Value, ...]:
            at.prefetch()
            e, gap, other_gap = exponentials(at, ours), gaps(at, ours), gaps(at, theirs, stream="other")
            ratio = select(gap == -INF, 0, self._lowered(e) * (gap - other_gap))

            def at_limits() -> Value:
                """A live entry may have no probability; it still must not be dead in `other` alone."""
                x, other = (at(theta).orient(at(stream)) for stream in self.streams)
                return select((x > -INF) & (other == -INF), INF, ratio)

            return e, exponentials(at, theirs, "other"), rarely(ours.unusual, at_limits, ratio)

        p, q, moment = tile.fold(self._reducer(), step)
        return Comparison(Mass(peaks[0], p, None), Mass(peaks[1], q, None), moment)

    def _lowered(self, e: Value, power: int = -1) -> Value:
        """Exponentials without their lift, where their products with gaps could overflow."""
        return e * 2.0 ** (power * FLOATS[self.kind].lift) if self.variant.result == "float64" else e

    def merge(self, theta: Theta, earlier: Comparison, later: Comparison) -> Comparison:
        p, q, *rest = self._reducer().merge(*((s.p.total, s.q.total, *s[2:]) for s in (earlier, later)))
        return Comparison(earlier.p._replace(total=p), earlier.q._replace(total=q), *rest)

    def _mean_ratio(self, state: Comparison) -> Value:
        """+inf where the divergence is."""
        mean = Pair(*(self._lowered(part, 1) for part in state.p.weight())).apply(state.moment.rounded())
        return select(abs(mean) < INF, mean, INF)

    def conclude(self, tile: Tile, theta: Theta, state: Comparison) -> None:
        if not self.has("result"):
            return
        shifts = self._shifts(theta, state)
        ours, theirs = state.p.log_total(shifts[0]), state.q.log_total(shifts[1])
        divergence = maximum(0, theirs.plus(ours.scaled(-1)).plus(self._mean_ratio(state)).rounded())
        divergence = select(state.p.peak == -INF, 0, divergence)
        tile.put("result", divergence + state.p.spoilage() + state.q.spoilage())

    def write(self, tile: Tile, theta: Theta, state: Comparison, own: None) -> None:
        if not self.has("y"):
            return
        (ours, theirs), seed = self._shifts(theta, state), tile.take("seed", self.kind)
        spoilage, mean = state.p.spoilage() + state.q.spoilage(), self._mean_ratio(state)
        softmax, weight = probabilities(self, theta, state.p, None), state.q.weight()

        def for_x(at: Cursor) -> tuple[Value, Value]:
            p, ratio = softmax(at), gaps(at, ours, mean) - gaps(at, theirs, stream="other")
            return (p > 0) & (at(mean) < INF), p * ratio

        def for_other(at: Cursor) -> tuple[Value, Value]:
            live = (at(theta).orient(at("other")) > -INF) & (at(state.p.peak) > -INF)
            return live, at(weight).apply(exponentials(at, theirs, "other")) - softmax(at)

        def step(at: Cursor) -> Value:
            live, slope = for_other(at) if self.has("for other") else for_x(at)
            return select(live, at(theta).times(at(seed) * slope), 0) + at(spoilage)

        tile.output(step)
