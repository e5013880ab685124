"""Cross-entropy with a class index or with probabilities, and its gradient."""

from __future__ import annotations

from typing import Any, ClassVar, NamedTuple

from idealmax.core.backend import LIKELY
from idealmax.cpu.exp import Shift
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.kernels.weights import Weights, weighted_gap
from idealmax.cpu.pairs import INF, Pair, product
from idealmax.cpu.passes import Mass, Merger, probabilities, sum_exp
from idealmax.cpu.reducers import Sum, Together
from idealmax.cpu.simd import Value, maximum, minimum, select
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.tile import Cursor, Tile
from idealmax.cpu.variant import Role


class Share(NamedTuple):
    """Some weights q on a slice, and `Σ q·gap`."""

    weights: Weights
    moment: Pair

    def loss(self, log_total: Pair) -> Value:
        """`−Σ q·logp`."""
        return self.weights.total.rounded() * log_total.hi - self.moment.rounded()

    def merge(self, lower: Share, shift: Shift, lower_peak: Value) -> Share:
        drop = weighted_gap(shift, lower.weights.total.rounded(), lower_peak)
        return Share(self.weights.merge(lower.weights), self.moment.plus(lower.moment).plus(drop))


class State(NamedTuple):
    mass: Mass
    soft: Share | None
    """Of the target's probabilities."""
    smooth: Share | None
    """Of a small constant on each live entry."""
    live: Pair | None
    """The sum of that constant, without the classes' weights."""
    picked: Value | None
    """The entry at the class index, or −inf if another piece has it. It is read before x is written over."""


class CrossEntropy(Kernel):
    """The operand `index` or the stream `target` gives the target; `weight` has one value per position.

    Beside `target`, an `index` only says which slices are ignored. A gradient may be written over x.
    Every factor that may be below 1 is applied before a sum, which then overflows only if the loss does.
    """

    streams: tuple[str, ...] = ("x", "target", "weight")
    roles: ClassVar[dict[str, Role]] = {"index": "slice", "smoothing": "scalar", "z_loss": "scalar"}

    def _weighted(self, at: Cursor, amount: Value) -> Value:
        return amount * at("weight") if self.has("weight") else amount

    def _kept(self, amount: Value) -> Value:
        """What smoothing leaves of the target."""
        return amount * (1 - self.scalars["smoothing"]).to(self.dtype) if self.has("smoothing") else amount

    def _smooth(self, tile: Tile, x: Value) -> Value:
        """smoothing/n where an entry is live, or more if that could underflow."""
        each = maximum(self.scalars["smoothing"], 2.0**-60) / tile.block.geometry.n.to("float64")
        return select(x > -INF, each.to(self.dtype), 0)

    def _spread(self, live: Pair) -> Value:
        """The factor that makes the smooth weights add up to `smoothing`."""
        return select(live.hi > 0, self.scalars["smoothing"].to(self.dtype) / live.rounded(), 0)

    def _class(self, tile: Tile) -> Value:
        """The index, or 0 if it is ignored."""
        return maximum(tile.take("index", "int64"), 0)

    def _pick(self, tile: Tile, theta: Theta) -> Value:
        index = self._class(tile)
        if not self.variant.split:
            return theta.orient(tile.pick("x", index))
        nearest = minimum(maximum(index, tile.start), tile.start + tile.n - 1)
        return select(nearest == index, theta.orient(tile.pick("x", nearest)), -INF)

    def reduce(self, tile: Tile, theta: Theta) -> State:
        soft, smooth, gradient = self.has("target"), self.has("smoothing"), self.has("y")
        picked = None if soft else self._pick(tile, theta)
        sums = Together(Sum(2), Sum(2) if gradient else None, Sum(2))

        def terms(at: Cursor, shift: Shift, _: Value) -> Any:
            shifted, x = at(shift), at(theta).orient(at("x"))

            def share(amount: Value) -> tuple[Value | None, ...]:
                q = self._weighted(at, amount)
                return q, select(x == shifted.peak, 0, q) if gradient else None, weighted_gap(shifted, q, x)

            live = self._smooth(tile, x) if smooth else None
            return (
                share(self._kept(at("target"))) if soft else None,
                None if live is None else share(live),
                live,
            )

        reducer = Together(sums if soft else None, sums if smooth else None, Sum(2) if smooth else None)
        mass, (*shares, live) = sum_exp(self, tile, theta, apart=True, also=(reducer, terms))
        soft_share, smooth_share = (share and Share(Weights(*share[:2]), share[2]) for share in shares)
        return State(mass, soft_share, smooth_share, live, picked)

    def merge(self, theta: Theta, earlier: State, later: State) -> State:
        merger = Merger.of(self, theta, earlier.mass, later.mass)
        upper, lower = merger.order(earlier, later)
        shift, shares = self.shift(theta, upper.mass.peak), zip(upper[1:3], lower[1:3], strict=True)
        soft, smooth = (a and a.merge(b, shift, lower.mass.peak) for a, b in shares)
        live = upper.live and upper.live.plus(lower.live)
        picked = None if upper.picked is None else maximum(upper.picked, lower.picked)
        return State(merger.mass(earlier.mass, later.mass), soft, smooth, live, picked)

    def _target(self, tile: Tile, shift: Shift, state: State) -> Share:
        if (x := state.picked) is None:
            return state.soft  # type: ignore[return-value]
        q = tile.take("weight", self.dtype, self._class(tile)) if self.has("weight") else tile.zero.full(1)
        q = self._kept(q)
        weights = Weights(Pair.of(q), Pair.of(select(x == shift.peak, 0, q)))
        return Share(weights, Pair.of(weighted_gap(shift, q, x)))

    def _unless_ignored(self, tile: Tile, value: Value) -> Value:
        return select(tile.take("index", "int64") < 0, 0, value) if self.has("index") else value

    def conclude(self, tile: Tile, theta: Theta, state: State) -> None:
        shift = self.shift(theta, state.mass.peak)
        log_total = state.mass.log_total(shift)
        loss = self._target(tile, shift, state).loss(log_total)
        if state.smooth is not None and state.live is not None:
            loss = loss + product(self._spread(state.live), state.smooth.loss(log_total))
        if self.has("z_loss"):
            logsumexp = state.mass.logsumexp(shift)
            loss = loss + product(self.scalars["z_loss"].to(self.dtype), logsumexp) * logsumexp
        tile.put("result", self._unless_ignored(tile, loss + state.mass.nan_flag()))


class CrossEntropyGradient(CrossEntropy):
    """Also writes `θ·dy·(p·Σ q − q)`, plus `θ·dy·p·2·z_loss·logsumexp`."""

    def _pull(self, shift: Shift, mass: Mass) -> Value:
        """The derivative of the z-loss for the logsumexp."""
        return product(2 * self.scalars["z_loss"].to(self.dtype), mass.logsumexp(shift))

    def _marks(self, tile: Tile) -> Value:
        """The target's position in this piece, or one outside it."""
        relative = tile.take("index", "int64") - tile.start
        return minimum(maximum(relative, -1), tile.n).to(tile.zero.bits().dtype)

    def write(self, tile: Tile, theta: Theta, state: State, piece: State | None) -> None:
        mass, spread = state.mass, state.live and self._spread(state.live)
        weights = self._target(tile, self.shift(theta, mass.peak), state).weights
        total, at_peak = weights.total.rounded(), -weights.slope_at_peak(mass)
        if state.smooth is not None and spread is not None:
            total = total + spread * state.smooth.weights.total.rounded()
            at_peak = at_peak - spread * state.smooth.weights.slope_at_peak(mass)
        softmax, slice_dy = probabilities(self, theta, mass, None), tile.take("slice_dy", self.dtype)
        marks = None if self.has("target") else self._marks(tile)
        pull = self._pull(self.shift(theta, mass.peak), mass) if self.has("z_loss") else None
        counted, nan_flag = (self._unless_ignored(tile, v) for v in (tile.zero.full(1), mass.nan_flag()))
        cutoff = select(counted > 0, tile.zero.full(-INF), INF)

        def step(at: Cursor) -> Value:
            x, p = at(theta).orient(at("x")), softmax(at)
            q = self._kept(at("target") if marks is None else (at.position == at(marks)).to(self.dtype))
            q = self._weighted(at, q if spread is None else q + at(spread) * self._smooth(tile, x))
            dx = at(slice_dy) * select(p > LIKELY, at(at_peak), p * at(total) - q)
            if pull is not None:
                dx = dx + product(at(slice_dy) * p, at(pull))
            return select(x > at(cutoff), at(theta).times(dx), at(nan_flag))

        tile.output(step)


class IndexGradient(CrossEntropyGradient):
    """The common case, a class index without smoothing, needs nothing of x but its stashed exponentials."""

    streams = ("x",)
    stashes = True

    def write(self, tile: Tile, theta: Theta, state: State, piece: State | None) -> None:
        mass, shift, index = state.mass, self.shift(theta, state.mass.peak), tile.take("index", "int64")
        dy, x, (top, rest) = tile.take("slice_dy", self.dtype), state.picked, mass.apart  # type: ignore[misc]
        assert x is not None
        slice_dy = dy * self._target(tile, shift, state).weights.total.hi
        nan_flag, marks = self._unless_ignored(tile, mass.nan_flag()), self._marks(tile)
        # 1 − p at the target is the others' share, which keeps its digits where the target is the peak.
        others = mass.weight().apply(select(x == mass.peak, 0, top - shift.exp(x)) + rest.rounded())
        slope = -slice_dy * others
        if self.has("z_loss"):
            pull = product(dy, self._pull(shift, mass))
            slice_dy, slope = slice_dy + pull, slope + product(mass.weight().apply(shift.exp(x)), pull)
        at_target = select(x > -INF, theta.times(slope), nan_flag)
        p, cutoff = (
            probabilities(self, theta, mass, piece and piece.mass),
            select(index < 0, tile.zero.full(INF), 0),
        )

        def step(at: Cursor) -> Value:
            share = p(at)
            dx = select(share > at(cutoff), at(theta).times(at(slice_dy) * share), at(nan_flag))
            return select(at.position == at(marks), at(at_target), dx)

        tile.output(step)
