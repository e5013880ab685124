"""sparsemax and entmax15, by Newton's method on their threshold."""

from __future__ import annotations

from idealmax.cpu.exp import Shift
from idealmax.cpu.floats import FLOATS
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.passes import find_peak, gaps
from idealmax.cpu.reducers import Sum, Together
from idealmax.cpu.simd import Value, Variable, maximum, repeat, select
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.tile import UNROLL, Cursor, Tile


class Sparsemax(Kernel):
    """`max(gap − τ, 0)`, with the τ at which a norm of it is `radius`.

    That norm is convex and falling in τ. So from the left, where the peak alone has all of it, Newton's steps
    never overshoot; a slice with one dominant entry is done after one pass.
    """

    splits = False
    longest_panel = 2**17  # beyond, even two columns at a time would take too much scratch
    radius = 1.0

    def terms(self, excess: Value) -> tuple[Value, Value]:
        return excess, select(excess > 0, excess.full(1), 0)

    def norm_and_slope(self, first: Value, second: Value) -> tuple[Value, Value]:
        """From the sums of the terms."""
        return first, second

    def probability(self, excess: Value) -> Value:
        return excess

    def reduce(self, tile: Tile, theta: Theta) -> tuple[Shift, Value]:
        peak, epsilon = find_peak(tile, theta), 2.0 ** -FLOATS[self.dtype].fraction_bits
        shift, search = self.shift(theta, peak), Variable((tile.zero.full(-self.radius), tile.zero == 0))
        for _ in repeat(lambda: search.get()[1].any()):
            tau, searching = search.get()

            def step(at: Cursor, tau: Value = tau) -> tuple[Value, Value]:
                return self.terms(maximum(0, gaps(at, shift, tau)))

            sums = tile.fold(Together(Sum(UNROLL), Sum(UNROLL)), step)
            norm, slope = self.norm_and_slope(*(total.rounded() for total in sums))
            residual, least = norm - self.radius, -tau * epsilon
            searching &= residual > 2 * least
            # A step stops just short, since its rounding error may be large beside the τ that it leads to.
            stride = maximum(residual / slope * (1 - 8 * epsilon), least)
            search.set((select(searching, tau + stride, tau + norm * 0), searching))
        return shift, search.get()[0]

    def write(self, tile: Tile, theta: Theta, state: tuple[Shift, Value], piece: None) -> None:
        shift, tau = state
        tile.output(lambda at: self.probability(maximum(0, gaps(at, shift, tau))))


class Entmax15(Sparsemax):
    """`(excess/2)²` sums to 1 where the Euclidean norm of the excess is 2."""

    radius = 2.0

    def terms(self, excess: Value) -> tuple[Value, Value]:
        return excess * excess, excess

    def norm_and_slope(self, first: Value, second: Value) -> tuple[Value, Value]:
        norm = first.apply("sqrt")
        return norm, second / norm

    def probability(self, excess: Value) -> Value:
        return excess * excess * 0.25
