"""The gradients of logsumexp, and of the four functions whose result is all that the gradient needs."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from idealmax.cpu.floats import FLOATS
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.kernels.core import Softmax
from idealmax.cpu.pairs import INF, Pair, product
from idealmax.cpu.passes import Mass, probabilities
from idealmax.cpu.reducers import Spoilage, Sum, Together
from idealmax.cpu.simd import Value, constant, fma, maximum, rarely, select
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.tile import UNROLL, Cursor, Tile


class LogSumExpGradient(Softmax):
    def write(self, tile: Tile, theta: Theta, state: Mass, own: Mass | None) -> None:
        softmax, seed = probabilities(self, theta, state, own), tile.take("seed", self.kind)
        tile.output(lambda at: at(theta).times(product(softmax(at), at(seed))))


class Sums(NamedTuple):
    moment: Pair
    """`Σ g·dy`."""
    total: Pair | None
    """`Σ g`, where it is wanted."""
    spoilage: Value
    doubtful: Value
    """NaN if the first look at the moment gave NaN, else 0."""


class SoftmaxGradient(Kernel):
    """`θ·g·(dy − Σ g·dy / Σ g)`. The stream `x` is the forward result, and g a power of it."""

    streams = ("x", "dy")
    divides = False
    """Whether `Σ g` is not just 1."""

    def weight(self, y: Value) -> Value:
        """g: 0 at a dead entry, and NaN for NaN."""
        return maximum(0, y) if self.has("where") or self.has("masked") else y

    def _sums(self) -> Together:
        return Together(Sum(UNROLL), Sum(UNROLL) if self.divides else None)

    def reduce(self, tile: Tile, theta: Theta) -> Sums:
        def hopeful(at: Cursor) -> tuple[Value, Value | None]:
            g = self.weight(at("x"))
            return g * at("dy"), g if self.divides else None

        def careful(at: Cursor) -> tuple[Value, Value]:
            g = self.weight(at("x"))
            return product(g, at("dy")), Spoilage.term(g)

        # Only a NaN sum needs a second look: it may come from an infinite dy at a dead entry.
        moment, total = tile.fold(self._sums(), hopeful)
        again = partial(tile.fold, Together(Sum(UNROLL), Spoilage()), careful)
        doubtful = Spoilage.term(moment.hi)
        moment, spoilage = rarely((doubtful != 0).any(), again, (moment, tile.zero))
        return Sums(moment, total, spoilage, doubtful)

    def merge(self, theta: Theta, earlier: Sums, later: Sums) -> Sums:
        moment, total = self._sums().merge(earlier, later)
        return Sums(moment, total, earlier.spoilage + later.spoilage, earlier.doubtful + later.doubtful)

    def write(self, tile: Tile, theta: Theta, state: Sums, own: None) -> None:
        mean = (
            state.moment.rounded() if state.total is None else state.moment.rounded() / state.total.rounded()
        )
        # Otherwise every dy is finite, and so is its distance from the mean, which a g of 0 then cancels.
        troubled = ((state.doubtful != 0) | ~(abs(mean) < 2.0**64)).any()

        def step(at: Cursor) -> Value:
            g = self.weight(at("x"))
            dx = at(theta).times(g * (at("dy") - at(mean)))
            return rarely(at(troubled), lambda: select(g > 0, dx, at(state.spoilage)), dx)

        tile.output(step)


class SparsemaxGradient(SoftmaxGradient):
    divides = True

    def weight(self, y: Value) -> Value:
        return select(y > 0, 1, maximum(0, y))


class Entmax15Gradient(SoftmaxGradient):
    divides = True

    def weight(self, y: Value) -> Value:
        return maximum(0, y).apply("sqrt")


class LogSoftmaxGradient(SoftmaxGradient):
    """`θ·(dy − exp(y)·Σ dy)`."""

    def weight(self, y: Value) -> Value:
        return select(y > -INF, 1, maximum(0, y))

    def write(self, tile: Tile, theta: Theta, state: Sums, own: None) -> None:
        unshifted = self.shift(Theta.ordinary(self.kind), constant(0, self.kind))
        total, spoilage = -state.moment.rounded(), state.spoilage

        def step(at: Cursor) -> Value:
            y = at("x")
            p = at(unshifted).exp(y) * 2.0 ** -FLOATS[self.kind].lift
            return select(y > -INF, at(theta).times(fma(p, at(total), at("dy"))), at(spoilage))

        tile.output(step)
