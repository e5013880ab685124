"""The gradients of softmax, log_softmax, logsumexp, sparsemax and entmax15."""

from __future__ import annotations

from functools import partial
from math import factorial, log
from typing import Any, NamedTuple

from idealmax.core.backend import LIKELY
from idealmax.cpu.exp import Shift
from idealmax.cpu.floats import polynomial
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.kernels.core import Softmax
from idealmax.cpu.kernels.weights import Weights
from idealmax.cpu.pairs import INF, Pair, product
from idealmax.cpu.passes import Mass, Merger, probabilities, sum_exp
from idealmax.cpu.reducers import Add, NanFlag, PositiveSum, Sum, Together
from idealmax.cpu.simd import Value, fma, maximum, rarely, select
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.tile import UNROLL, Cursor, Fetch, Tile

_EXPM1_TERMS = {"float32": 8, "float64": 15}
"""Of Taylor's series for `(exp(y) − 1)/y`, where exp(y) is above `LIKELY`."""


class LogSumExpGradient(Softmax):
    def write(self, tile: Tile, theta: Theta, state: Mass, piece: Mass | None) -> None:
        softmax, slice_dy = probabilities(self, theta, state, piece), tile.take("slice_dy", self.dtype)
        tile.output(lambda at: at(theta).times(product(softmax(at), at(slice_dy))))


class Sums(NamedTuple):
    """The likely entry, if there is one, is summed apart from the others."""

    moment: Pair
    """`Σ g·dy` over the others."""
    total: Pair
    """`Σ g` over the others."""
    likely_moment: Value
    likely_total: Value | None
    nan_flag: Value
    doubtful: Value
    """NaN if the first look at the moment gave NaN, else 0."""


class SoftmaxGradient(Kernel):
    """`θ·g·(dy − Σ g·dy / Σ g)`. The stream `x` is the forward result, and g a power of it.

    That difference cancels at a likely entry, which gets minus the sum of the others' gradients instead.
    """

    streams = ("x", "dy")
    one_row = True  # several rows of x, dy and y would not stay in the first-level cache between the passes
    divides = False
    """Whether `Σ g` is not just 1."""

    def weight(self, y: Value) -> Value:
        """g: 0 at a dead entry, and NaN for NaN."""
        return maximum(0, y) if self.has("where") or self.has("masked") else y

    def _sums(self) -> Together:
        return Together(Sum(UNROLL), PositiveSum(UNROLL), Add(), Add() if self.divides else None)

    def reduce(self, tile: Tile, theta: Theta) -> Sums:
        def hopeful(at: Cursor) -> tuple[Value | None, ...]:
            y = at("x")
            g, likely = self.weight(y), y > LIKELY
            terms = g * at("dy"), g if self.divides else None
            of_likely = (None if term is None else select(likely, term, 0) for term in terms)
            return select(likely, 0, terms[0]), select(likely, 0, g), *of_likely

        def careful(at: Cursor) -> tuple[Value, Value]:
            y = at("x")
            g = select(y > LIKELY, 0, self.weight(y))
            return product(g, at("dy")), NanFlag.term(g)

        # Only a NaN sum needs a second look: it may come from an infinite dy at a dead entry.
        moment, *sums = tile.fold(self._sums(), hopeful)
        again = partial(tile.fold, Together(Sum(UNROLL), NanFlag()), careful)
        doubtful = NanFlag.term(moment.hi)
        moment, nan_flag = rarely((doubtful != 0).any(), again, (moment, tile.zero))
        return Sums._make((moment, *sums, nan_flag, doubtful))

    def merge(self, theta: Theta, earlier: Sums, later: Sums) -> Sums:
        return Sums(*Together(*self._sums().members, Add(), Add()).merge(earlier, later))

    def write(self, tile: Tile, theta: Theta, state: Sums, piece: None) -> None:
        moment, total = state.moment.rounded(), state.total.rounded()
        mean = moment + state.likely_moment
        if state.likely_total is not None:
            mean = mean / (total + state.likely_total)
        at_likely = total * mean - moment
        # Otherwise every dy is finite, and so is its distance from the mean, which a g of 0 then cancels.
        troubled = ((state.doubtful != 0) | ~(abs(mean) < 2.0**64)).any()

        def step(at: Cursor) -> Value:
            y = at("x")
            g = self.weight(y)
            dx = at(theta).times(select(y > LIKELY, at(at_likely), g * (at("dy") - at(mean))))
            return rarely(at(troubled), lambda: select(g > 0, dx, at(state.nan_flag)), dx)

        tile.output(step)


class SparsemaxGradient(SoftmaxGradient):
    divides = True

    def weight(self, y: Value) -> Value:
        return select(y > 0, 1, maximum(0, y))


class Entmax15Gradient(SoftmaxGradient):
    divides = True

    def weight(self, y: Value) -> Value:
        return maximum(0, y).apply("sqrt")


class LogSoftmaxGradient(Kernel):
    """`θ·(dy − exp(y)·Σ dy)`, where the stream `x` is the forward result y.

    At a likely entry that is `(1 − p)·Σ dy` less the others' dy, and y itself has all the digits of 1 − p.
    """

    streams = ("x", "dy")
    _sums = Together(Sum(UNROLL), Add(), Add())

    def reduce(self, tile: Tile, theta: Theta) -> tuple[Pair, Value, Value]:
        """The others' dy, and the likely entry's dy and y. A NaN counts as likely, and so is noticed."""

        def terms(at: Cursor) -> tuple[Value, ...]:
            y, dy = at("x"), at("dy")
            other = y <= log(LIKELY)
            return select(other & (y > -INF), dy, 0), select(other, 0, dy), select(other, 0, y)

        return tile.fold(self._sums, terms)

    def merge(self, theta: Theta, earlier: Any, later: Any) -> Any:
        return self._sums.merge(earlier, later)

    def write(self, tile: Tile, theta: Theta, state: tuple[Pair, Value, Value], piece: None) -> None:
        others, likely_dy, likely_y = state[0].rounded(), *state[1:]
        nan_flag, unshifted = NanFlag.term(likely_y), self.shift(Theta.ordinary(self.dtype), tile.zero)
        total, unit = others + likely_dy + nan_flag, 1 / unshifted.peak_exp().hi
        series = tuple(1 / factorial(k + 1) for k in range(_EXPM1_TERMS[self.dtype]))
        at_likely = -likely_y * polynomial(likely_y, series) * total - others

        def step(at: Cursor) -> Value:
            y = at("x")
            dx = fma(at(unshifted).exp(y) * at(unit), -at(total), at("dy"))
            dx = at(theta).times(select(y > log(LIKELY), at(at_likely), dx))
            return select(y > -INF, dx, at(nan_flag))

        tile.output(step)


class LogSoftmaxGradientFromLogits(Kernel):
    """The same from the logits. Autograd takes this one: in y, an entry that overflowed would look dead."""

    streams = ("x", "dy")
    stashes = True

    def read(self, stream: str, fetch: Fetch) -> Value:
        """`dy` is 0 at dead entries. The last pass could not tell them: the stash may have replaced x."""
        x = super().read("x", fetch)
        if stream == "x":
            return x
        dead = x == -INF
        if self.has("any_scale"):  # a negative θ makes +inf dead too
            infinite, plain = x == INF, dead
            dead = rarely(
                infinite.any(), lambda: plain | infinite & (fetch("any_scale", "float64") < 0), plain
            )
        return select(dead, 0, fetch(stream, self.dtype))

    def reduce(self, tile: Tile, theta: Theta) -> tuple[Mass, Weights]:
        def terms(at: Cursor, shift: Shift, _: Value) -> tuple[Value, Value]:
            dy = at("dy")
            return dy, select(at(shift.theta).orient(at("x")) == at(shift.peak), 0, dy)

        also = Together(Sum(UNROLL), Sum(UNROLL)), terms
        mass, sums = sum_exp(self, tile, theta, apart=True, also=also)
        return mass, Weights(*sums)

    def merge(self, theta: Theta, earlier: Any, later: Any) -> tuple[Mass, Weights]:
        merger = Merger.of(self, theta, earlier[0], later[0])
        upper, lower = merger.order(earlier[1], later[1])
        return merger.mass(earlier[0], later[0]), upper.merge(lower)

    def write(self, tile: Tile, theta: Theta, state: tuple[Mass, Weights], piece: Any) -> None:
        mass, sums = state
        softmax = probabilities(self, theta, mass, piece and piece[0])
        total, at_peak = sums.total.rounded(), sums.slope_at_peak(mass)

        def step(at: Cursor) -> Value:
            p = softmax(at)
            return at(theta).times(select(p > LIKELY, at(at_peak), at("dy") - product(p, at(total))))

        tile.output(step)
