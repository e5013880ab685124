"""The gradients of logsumexp, and of the four functions whose result is all that the gradient needs."""

from __future__ import annotations

from typing import Any

from idealmax.cpu.floats import FLOATS
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.kernels.core import Softmax
from idealmax.cpu.pairs import INF, Pair, product
from idealmax.cpu.passes import Mass, probabilities
from idealmax.cpu.reducers import Sum, Together
from idealmax.cpu.simd import Value, constant, fma, maximum, select
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.tile import UNROLL, Cursor, Tile

_SUMS = Together(Sum(UNROLL), Sum(UNROLL))


class LogSumExpGradient(Softmax):
    def write(self, tile: Tile, theta: Theta, state: Mass, own: Mass | None) -> None:
        softmax, seed = probabilities(self, theta, state, own), tile.take("seed", self.kind)
        tile.each(lambda at: at.store("y", at(theta).times(product(softmax(at), at(seed)))))


class SoftmaxGradient(Kernel):
    """`θ·g·(dy − Σ g·dy / Σ g)`. The stream `x` is the forward result, and g a power of it."""

    streams = ("x", "dy")

    def weight(self, y: Value) -> Value:
        """g: 0 at a dead entry, and NaN for NaN."""
        return maximum(0, y)

    def reduce(self, tile: Tile, theta: Theta) -> tuple[Pair, Pair]:
        def step(at: Cursor) -> tuple[Value, Value]:
            at.prefetch()
            g = self.weight(at("x"))
            return g, product(g, at("dy"))

        return tile.fold(_SUMS, step)

    def merge(self, theta: Theta, earlier: Any, later: Any) -> Any:
        return _SUMS.merge(earlier, later)

    def write(self, tile: Tile, theta: Theta, state: tuple[Pair, Pair], own: None) -> None:
        total, moment = (pair.rounded() for pair in state)
        mean, spoilage = moment / total, total * 0

        def step(at: Cursor) -> None:
            g = self.weight(at("x"))
            at.store("y", select(g > 0, at(theta).times(g * (at("dy") - at(mean))), at(spoilage)))

        tile.each(step)


class SparsemaxGradient(SoftmaxGradient):
    def weight(self, y: Value) -> Value:
        return select(y > 0, 1, maximum(0, y))


class Entmax15Gradient(SoftmaxGradient):
    def weight(self, y: Value) -> Value:
        return maximum(0, y).apply("sqrt")


class LogSoftmaxGradient(SoftmaxGradient):
    """`θ·(dy − exp(y)·Σ dy)`."""

    def weight(self, y: Value) -> Value:
        return select(y > -INF, 1, maximum(0, y))

    def write(self, tile: Tile, theta: Theta, state: tuple[Pair, Pair], own: None) -> None:
        unshifted = self.shift(Theta.ordinary(self.kind), constant(0, self.kind))
        total, spoilage = -state[1].rounded(), state[0].hi * 0

        def step(at: Cursor) -> None:
            y = at("x")
            p = unshifted.exp(y) * 2.0 ** -FLOATS[self.kind].lift
            at.store("y", select(y > -INF, at(theta).times(fma(p, at(total), at("dy"))), at(spoilage)))

        tile.each(step)
