"""Cross-entropy with a class index or with probabilities, and its gradient."""

from __future__ import annotations

from typing import Any, ClassVar, NamedTuple

from idealmax.cpu.exp import Shift
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.pairs import INF, Pair, product
from idealmax.cpu.passes import Mass, Merger, gaps, probabilities, weigh
from idealmax.cpu.reducers import Sum, Together
from idealmax.cpu.simd import Value, constant, maximum, minimum, select
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.tile import Cursor, Tile
from idealmax.cpu.variant import Role


class Share(NamedTuple):
    """Some weights q on a slice: their sum, and `Σ q·gap`."""

    total: Pair
    moment: Pair

    def loss(self, log_total: Pair) -> Value:
        """`−Σ q·logp`."""
        return self.total.rounded() * log_total.hi - self.moment.rounded()

    def merge(self, lower: Share, drop: Value) -> Share:
        moment = self.moment.plus(lower.moment).plus(product(lower.total.rounded(), drop))
        return Share(self.total.plus(lower.total), moment)


class State(NamedTuple):
    mass: Mass
    soft: Share | None
    """Of the target's probabilities."""
    smooth: Share | None
    """Of 1/n on each live entry."""
    live: Pair | None
    """The live entries' fraction."""


class CrossEntropy(Kernel):
    """The operand `index` or the stream `target` gives the target; `weight` has one value per position."""

    streams: tuple[str, ...] = ("x", "target", "weight")
    roles: ClassVar[dict[str, Role]] = {"index": "slice", "smoothing": "scalar"}

    def _weighted(self, at: Cursor, amount: Value) -> Value:
        return amount * at("weight") if self.has("weight") else amount

    def _live(self, at: Cursor, theta: Theta, tile: Tile) -> Value:
        """1/n where an entry is live. Sums of gaps could overflow, but their mean cannot."""
        return select(at(theta).orient(at("x")) > -INF, 1 / tile.block.geometry.n.to(self.kind), 0)

    def reduce(self, tile: Tile, theta: Theta) -> State:
        soft, smooth, sums = self.has("target"), self.has("smoothing"), Together(Sum(2), Sum(2))

        def terms(at: Cursor, shift: Shift, _: Value) -> Any:
            gap, live = gaps(at, shift), self._live(at, theta, tile) if smooth else None
            amounts = (at("target") if soft else None, live)
            weights = (None if amount is None else self._weighted(at, amount) for amount in amounts)
            return *(None if q is None else (q, product(q, gap)) for q in weights), live

        reducer = Together(sums if soft else None, sums if smooth else None, Sum(2) if smooth else None)
        mass, (*shares, live) = weigh(self, tile, theta, apart=True, also=(reducer, terms))
        soft_share, smooth_share = (share and Share(*share) for share in shares)
        return State(mass, soft_share, smooth_share, live)

    def merge(self, theta: Theta, earlier: State, later: State) -> State:
        merger = Merger.of(self, theta, earlier.mass, later.mass)
        upper, lower = merger.order(earlier, later)
        soft, smooth = (a and a.merge(b, merger.drop) for a, b in zip(upper[1:3], lower[1:3], strict=True))
        return State(
            merger.mass(earlier.mass, later.mass), soft, smooth, upper.live and upper.live.plus(lower.live)
        )

    def _target(self, tile: Tile, shift: Shift, state: State) -> Share:
        """The target's weights, before smoothing."""
        if state.soft is not None:
            return state.soft
        index = maximum(tile.take("index", "int64"), 0)
        weight = tile.take("weight", self.kind, index) if self.has("weight") else tile.zero.full(1)
        gap = shift.gap(shift.theta.orient(tile.pick("x", index)))
        return Share(Pair.of(weight), Pair.of(product(weight, gap)))

    def _mixture(self, state: State) -> tuple[Value, Value | None]:
        """What the target's weights and the smooth ones are multiplied by."""
        if state.live is None:
            return constant(1, self.kind), None
        smoothing, live = self.scalars["smoothing"], state.live.rounded()
        return (1 - smoothing).to(self.kind), select(live > 0, smoothing.to(self.kind) / live, 0)

    def _unless_ignored(self, tile: Tile, value: Value) -> Value:
        return select(tile.take("index", "int64") < 0, 0, value) if self.has("index") else value

    def conclude(self, tile: Tile, theta: Theta, state: State) -> None:
        shift, (kept, spread) = self.shift(theta, state.mass.peak), self._mixture(state)
        log_total = state.mass.log_total(shift)
        loss = self._target(tile, shift, state).loss(log_total)
        if state.smooth is not None and spread is not None:
            loss = product(kept, loss) + product(spread, state.smooth.loss(log_total))
        tile.put("result", self._unless_ignored(tile, loss + state.mass.spoilage()))


class CrossEntropyGradient(CrossEntropy):
    """Also writes `θ·seed·(p·Σ q − q)`."""

    def _marks(self, tile: Tile) -> Value:
        """The target's position in this piece, or one outside it."""
        relative = tile.take("index", "int64") - tile.start
        return minimum(maximum(relative, -1), tile.n).to(tile.zero.bits().kind)

    def write(self, tile: Tile, theta: Theta, state: State, own: State | None) -> None:
        kept, spread = self._mixture(state)
        total = kept * self._target(tile, self.shift(theta, state.mass.peak), state).total.rounded()
        if state.smooth is not None and spread is not None:
            total = total + spread * state.smooth.total.rounded()
        p, seed = probabilities(self, theta, state.mass, None), tile.take("seed", self.kind)
        marks = self._marks(tile) if self.has("index") else None
        counted, spoilage = (
            self._unless_ignored(tile, v) for v in (tile.zero.full(1), state.mass.spoilage())
        )

        def step(at: Cursor) -> Value:
            live = self._live(at, theta, tile)
            q = at(kept) * (at("target") if marks is None else (at.position == at(marks)).to(self.kind))
            q = self._weighted(at, q if spread is None else q + at(spread) * live)
            dx = at(theta).times(at(seed) * (p(at) * at(total) - q))
            return select(live * at(counted) > 0, dx, at(spoilage))

        tile.output(step)


class IndexGradient(CrossEntropyGradient):
    """The common case, a class index without smoothing, needs nothing of x but its stashed exponentials."""

    streams = ("x",)
    stashes = True

    def write(self, tile: Tile, theta: Theta, state: State, own: State | None) -> None:
        mass, shift, index = state.mass, self.shift(theta, state.mass.peak), tile.take("index", "int64")
        seed = tile.take("seed", self.kind) * self._target(tile, shift, state).total.hi
        spoilage, marks = self._unless_ignored(tile, mass.spoilage()), self._marks(tile)
        # 1 − p at the target is the others' share, which keeps its digits where the target is the peak.
        x, (top, rest) = theta.orient(tile.pick("x", maximum(index, 0))), mass.apart  # type: ignore[misc]
        others = mass.weight().apply(select(x == mass.peak, 0, top - shift.exp(x)) + rest.rounded())
        at_target = select(x > -INF, theta.times(-seed * others), spoilage)
        p, cutoff = (
            probabilities(self, theta, mass, own and own.mass),
            select(index < 0, tile.zero.full(INF), 0),
        )

        def step(at: Cursor) -> Value:
            share = p(at)
            dx = select(share > at(cutoff), at(theta).times(at(seed) * share), at(spoilage))
            return select(at.position == at(marks), at(at_target), dx)

        tile.output(step)
