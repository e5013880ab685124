"""KL divergence and its gradients. The options apply to both streams, `x` and `other`."""

from __future__ import annotations

from typing import Any, ClassVar, NamedTuple

from idealmax.core.backend import LIKELY
from idealmax.cpu.exp import Shift
from idealmax.cpu.floats import FLOATS
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.kernels.weights import others_share, weighted_gap
from idealmax.cpu.pairs import INF, Pair
from idealmax.cpu.passes import Mass, exponentials, find_peak, gaps, probabilities
from idealmax.cpu.reducers import Max, NanFlag, Sum, SumBesideTop, Together
from idealmax.cpu.simd import Value, constant, fma, maximum, rarely, select
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.tile import UNROLL, Cursor, Fetch, Tile
from idealmax.cpu.variant import Role

_SHRINK = 2.0**-40
"""Log-ratios are held times this, so that neither they nor their sum overflow before their mean does."""


class Origins(NamedTuple):
    """What a slice's entries are measured from. The fields also name the operands that can give them."""

    x_peak: Value
    other_peak: Value
    other_at_x_peak: Value | None
    """Only with the flag `for x`."""


class TwoInputs(Kernel):
    streams = ("x", "other")
    roles: ClassVar[dict[str, Role]] = dict.fromkeys(Origins._fields, "slice")

    def read(self, stream: str, fetch: Fetch) -> Value:
        return self.with_options(fetch, stream)

    def find_origins(self, tile: Tile, theta: Theta) -> Origins:
        peak, other_peak = (find_peak(tile, theta, stream) for stream in self.streams)

        def beside_peak(at: Cursor) -> Value:
            x, other = (at(theta).orient(at(stream)) for stream in self.streams)
            return select(x == at(peak), other, -INF)

        return Origins(peak, other_peak, tile.fold(Max(), beside_peak) if self.has("for x") else None)


class Peaks(TwoInputs):
    """Long slices get their origins first, so that all pieces of a divergence stand under the same shifts."""

    def reduce(self, tile: Tile, theta: Theta) -> Origins:
        return self.find_origins(tile, theta)

    def merge(self, theta: Theta, earlier: Origins, later: Origins) -> Origins:
        beside = earlier.other_at_x_peak
        if beside is not None and later.other_at_x_peak is not None:
            beside = select(later.x_peak > earlier.x_peak, later.other_at_x_peak, beside)
        return Origins(
            maximum(earlier.x_peak, later.x_peak), maximum(earlier.other_peak, later.other_peak), beside
        )

    def conclude(self, tile: Tile, theta: Theta, state: Origins) -> None:
        for name, origin in zip(Origins._fields, state, strict=True):
            if origin is not None:
                tile.put(name, origin)


class State(NamedTuple):
    origins: Origins
    sums: tuple[Any, ...]


class Comparison(TwoInputs):
    """One pass that sums some `terms` of both streams. They cancel, hence float64."""

    in_float64 = True

    def reducer(self) -> Together:
        raise NotImplementedError

    def terms(self, at: Cursor, ours: Shift, theirs: Shift) -> tuple[Value, ...]:
        raise NotImplementedError

    @property
    def sum(self) -> Sum:
        return Sum(UNROLL if self.bits < 53 else 1)

    def shifts(self, theta: Theta, origins: Origins) -> tuple[Shift, Shift]:
        """For x, and for `other`."""
        beside = origins.other_at_x_peak
        return self.shift(theta, origins.x_peak), self.shift(
            theta, origins.other_peak if beside is None else beside
        )

    def reduce(self, tile: Tile, theta: Theta) -> State:
        if self.has("x_peak"):
            origins = Origins._make(
                tile.take(n, self.dtype) if self.has(n) else None for n in Origins._fields
            )
        else:
            origins = self.find_origins(tile, theta)
        ours, theirs = self.shifts(theta, origins)

        def step(at: Cursor) -> tuple[Value, ...]:
            at.prefetch()
            return self.terms(at, ours, theirs)

        return State(origins, tile.fold(self.reducer(), step))

    def merge(self, theta: Theta, earlier: State, later: State) -> State:
        return State(earlier.origins, self.reducer().merge(earlier.sums, later.sums))

    def ratio(self, at: Cursor, ours: Shift, theirs: Shift) -> Value:
        """`log(p/q)`, up to a constant per slice, times `_SHRINK`."""
        other = at(theirs.theta).orient(at("other"))
        return gaps(at, ours) * _SHRINK - weighted_gap(at(theirs), constant(_SHRINK, self.dtype), other)

    def moment(self, at: Cursor, e: Value, ours: Shift, theirs: Shift) -> Value:
        """The ratio times the exponential without its lift. It is not finite where the divergence is not."""
        x, other = (at(ours.theta).orient(at(stream)) for stream in self.streams)
        gap, other_gap = gaps(at, ours), gaps(at, theirs, stream="other")
        unlift = 2.0 ** -FLOATS[self.dtype].lift
        term = select(gap > -INF, e * fma(gap, _SHRINK * unlift, other_gap * -(_SHRINK * unlift)), 0)

        def carefully() -> Value:
            """A live entry may have no probability; it still must not be dead in `other` alone."""
            term = select(gap > -INF, e * (self.ratio(at, ours, theirs) * unlift), 0)
            return select((x > -INF) & (other == -INF), INF, term)

        return rarely(((x > -INF) & (abs(other_gap) == INF)).any(), carefully, term)

    def mean_ratio(self, p: Mass, moment: Pair) -> Value:
        """`Σ p·ratio`, or +inf where the divergence is infinite."""
        mean = p.weight().scaled(2.0 ** FLOATS[self.dtype].lift).apply(moment.rounded())
        return select(abs(mean) < INF, mean, INF)


class Divergence(Comparison):
    """`Σ p·(gap − other gap) − log Σ exp(gap) + log Σ exp(other gap)`."""

    def reducer(self) -> Together:
        return Together(self.sum, self.sum, self.sum)

    def terms(self, at: Cursor, ours: Shift, theirs: Shift) -> tuple[Value, ...]:
        e = exponentials(at, ours)
        return e, exponentials(at, theirs, "other"), self.moment(at, e, ours, theirs)

    def conclude(self, tile: Tile, theta: Theta, state: State) -> None:
        origins, (total, other_total, moment) = state
        p, q = Mass(origins.x_peak, total, None), Mass(origins.other_peak, other_total, None)
        ours, theirs = self.shifts(theta, origins)
        logarithms = q.log_total(theirs).plus(p.log_total(ours).scaled(-1))
        divergence = maximum(0, logarithms.plus(self.mean_ratio(p, moment) / _SHRINK).rounded())
        tile.put("result", select(p.peak == -INF, 0, divergence) + p.nan_flag() + q.nan_flag())


class DivergenceGradient(Comparison):
    """For x: `θ·dy·p·(ratio − Σ p·ratio)`, with the flag `for x`.

    Both streams are measured from x's peak. The ratio is then exactly 0 at a likely entry, and holds no
    large constant where `other` has its own peak far above the entries that matter.
    """

    def reducer(self) -> Together:
        return Together(self.sum, self.sum, NanFlag())

    def terms(self, at: Cursor, ours: Shift, theirs: Shift) -> tuple[Value, ...]:
        e = exponentials(at, ours)
        return e, self.moment(at, e, ours, theirs), NanFlag.term(at("other"))

    def write(self, tile: Tile, theta: Theta, state: State, piece: None) -> None:
        origins, (total, moment, nan_flag) = state
        mass, (ours, theirs) = Mass(origins.x_peak, total, None), self.shifts(theta, origins)
        outdone = (origins.other_peak == INF) & (theirs.peak < INF)  # q is then 0 at x's peak
        mean, nan_flag = select(outdone, INF, self.mean_ratio(mass, moment)), nan_flag + mass.nan_flag()
        softmax, slice_dy = probabilities(self, theta, mass, None), tile.take("slice_dy", self.dtype)

        def step(at: Cursor) -> Value:
            p = softmax(at)
            slope = p / _SHRINK * (self.ratio(at, ours, theirs) - at(mean))
            return select((p > 0) & (at(mean) < INF), at(theta).times(at(slice_dy) * slope), 0) + at(nan_flag)

        tile.output(step)


class OtherGradient(Comparison):
    """For `other`: `θ·dy·(q − p)`. Where both are likely, that is `(1 − p) − (1 − q)`."""

    def reducer(self) -> Together:
        return Together(SumBesideTop(self.sum), SumBesideTop(self.sum))

    def terms(self, at: Cursor, ours: Shift, theirs: Shift) -> tuple[Value, ...]:
        return exponentials(at, ours), exponentials(at, theirs, "other")

    def write(self, tile: Tile, theta: Theta, state: State, piece: None) -> None:
        origins, (apart, other_apart) = state
        mass, other = Mass(origins.x_peak, None, apart), Mass(origins.other_peak, None, other_apart)
        theirs, weight = self.shift(theta, other.peak), other.weight()
        softmax, slice_dy = probabilities(self, theta, mass, None), tile.take("slice_dy", self.dtype)
        at_peak, nan_flag = others_share(mass) - others_share(other), mass.nan_flag() + other.nan_flag()

        def step(at: Cursor) -> Value:
            p, q = softmax(at), at(weight).apply(exponentials(at, theirs, "other"))
            slope = select((p > LIKELY) & (q > LIKELY), at(at_peak), q - p)
            live = (at(theta).orient(at("other")) > -INF) & (at(mass.peak) > -INF)
            return select(live, at(theta).times(at(slice_dy) * slope), 0) + at(nan_flag)

        tile.output(step)
