"""entmax for any α above 1, and its gradient. Below, β is α − 1.

With an *anchor* entry of probability q, an entry whose score is d above the anchor's has the probability
`(q^β + β·d)^(1/β)`. Up to α = 2 the anchor is the peak. Beyond, a probability rises infinitely steeply from
the threshold, so the anchor is the lowest entry that has any. Either way the probabilities are convex in q
and move no faster than it does. Newton's steps from above therefore never overshoot, and lose no digits.
"""

from __future__ import annotations

from typing import ClassVar, NamedTuple

from idealmax.cpu.exp import Shift
from idealmax.cpu.kernel import RESULT_BITS, Kernel
from idealmax.cpu.kernels.entmax import Sparsemax
from idealmax.cpu.log import rough_log1p_ratio
from idealmax.cpu.pairs import INF, Pair
from idealmax.cpu.passes import find_peak, gaps
from idealmax.cpu.powers import TINY, exp, power
from idealmax.cpu.reducers import Max, Min, NanFlag, Sum, Together
from idealmax.cpu.simd import Value, Variable, either, maximum, minimum, rarely, repeat, select, when
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.tile import UNROLL, Cursor, Tile
from idealmax.cpu.variant import Role, Variant

_EPSILON = 2.0**-52


class Guess(NamedTuple):
    """What gives every entry of a slice its probability."""

    peak: Shift
    anchor: Shift
    q: Value
    q_to_beta: Value
    largest: Value
    """The peak's probability."""


class Entmax(Kernel):
    """For α up to 2."""

    roles: ClassVar[dict[str, Role]] = {"beta": "scalar"}
    splits, in_float64, longest_panel = False, True, Sparsemax.longest_panel

    def __init__(self, variant: Variant, scalars: dict[str, Value]) -> None:
        super().__init__(variant, scalars)
        self.beta = scalars["beta"].to("float64")
        self.minus_inverse = -1 / self.beta
        self.tolerance = 2.0 ** -(RESULT_BITS[variant.result] + 1)

    def anchor(self, tile: Tile, theta: Theta, peak: Value) -> tuple[Value, Value]:
        """With a q that is not too small."""
        return peak, peak.full(1)

    def allowance(self, guess: Guess) -> Value | float:
        """By how much the sum may exceed 1. It moves at least 1/q times as fast as q."""
        return self.tolerance

    def guess(self, peak: Shift, anchor: Shift, q: Value) -> Guess:
        return Guess(peak, peak, q, power(self, q, Pair.of(self.beta.widen(q.lanes))), q)

    def is_out(self, rise: Value, base: Value) -> Value:
        return base <= 0

    def terms(self, at: Cursor, guess: Guess) -> tuple[Value, Value]:
        """An entry's probability, and q times its slope in q. It is found from its ratio to the largest."""
        rise = self.beta * gaps(at, guess.anchor)
        base, zero = at(guess.q_to_beta) + rise, rise.full(0)
        out = self.is_out(rise, base)

        terms = Variable((zero, zero))
        with when((~out).any()):
            safe = maximum(TINY, base)
            log_ratio = rough_log1p_ratio(-self.beta * gaps(at, guess.peak), safe) * self.minus_inverse
            p = at(guess.largest) * exp(self, log_ratio)
            found = either(rise == 0, (at(guess.q),) * 2, (p, p * (at(guess.q_to_beta) / safe)))
            terms.set(either(out, (zero, zero), found))
        return terms.get()

    def leap(self, total: Value, slope: Value) -> Value:
        """A factor for q that is safe too, and from afar much less: Newton's step for `total^β` in `q^β`."""
        beta = Pair.of(self.beta.widen(total.lanes))
        ratio = 1 - (1 - power(self, total, beta.scaled(-1))) * total / slope
        return power(self, ratio + 2.0**-24, beta.reciprocal())  # the margin covers all roundings

    def reduce(self, tile: Tile, theta: Theta) -> tuple[Guess, Value]:
        highest = find_peak(tile, theta)
        entry, start = self.anchor(tile, theta, highest)
        peak, anchor = self.shift(theta, highest), self.shift(theta, entry)
        search = Variable((self.guess(peak, anchor, start), tile.zero, tile.zero == 0))
        for _ in repeat(lambda: search.get()[2].any()):
            guess, _, searching = search.get()
            total, slope = tile.fold(Together(Sum(2), Sum(UNROLL)), lambda at, g=guess: self.terms(at, g))  # type: ignore[misc]
            residual = (total.hi - 1) + total.lo
            searching &= (residual > 2 * _EPSILON) & (residual > self.allowance(guess))
            # A step stops just short, since its rounding error may be large beside the q that it leads to.
            share = maximum(residual / slope.rounded() * (1 - 32 * _EPSILON), _EPSILON)
            factor = Variable(maximum(1 - share, _EPSILON))
            with when((residual > 1).any()):
                leap = self.leap(total.rounded(), slope.rounded())
                factor.set(select((residual > 1) & (leap < factor.get()), leap, factor.get()))
            q = select(searching, guess.q * factor.get(), guess.q)
            search.set((self.guess(peak, anchor, q), residual * 0, searching & (q > _EPSILON**2)))
        return search.get()[:2]

    def write(self, tile: Tile, theta: Theta, state: tuple[Guess, Value], piece: None) -> None:
        guess, nan_flag = state
        tile.output(lambda at: self.terms(at, guess)[0] + at(nan_flag))


class SteepEntmax(Entmax):
    """For α above 2."""

    def __init__(self, variant: Variant, scalars: dict[str, Value]) -> None:
        # The anchor gets what the others leave, with all their errors. So those are float64's in any type.
        super().__init__(variant._replace(result="float64"), scalars)
        self.tolerance = 2.0 ** -(RESULT_BITS[variant.result] + 1)

    def guess(self, peak: Shift, anchor: Shift, q: Value) -> Guess:
        beta = Pair.of(self.beta.widen(q.lanes))
        q_to_beta, rise = select(q > 0, power(self, q, beta), 0), self.beta * anchor.gap(peak.peak)
        largest = select(rise > 0, power(self, q_to_beta + rise, beta.reciprocal()), q)
        return Guess(peak, anchor, q, q_to_beta, largest)

    def is_out(self, rise: Value, base: Value) -> Value:
        return rise < 0

    def leap(self, total: Value, slope: Value) -> Value:
        """Here that step could overshoot."""
        return total.full(1)

    def allowance(self, guess: Guess) -> Value:
        """The anchor may have all of it."""
        return self.tolerance * guess.largest

    def anchor(self, tile: Tile, theta: Theta, peak: Value) -> tuple[Value, Value]:
        """By bisection. An entry has some probability if those above it leave any when it has none."""
        shift = self.shift(theta, peak)

        def lowest(at: Cursor, wanted: Value) -> Value:
            return select(wanted, at(theta).orient(at("x")), INF)

        within_reach = tile.fold(Min(), lambda at: lowest(at, self.beta * gaps(at, shift) > -1))
        undecided = Variable((within_reach, peak))
        for _ in repeat(lambda: (undecided.get()[0] <= undecided.get()[1]).any()):
            bottom, top = undecided.get()
            middle = minimum(maximum(bottom * 0.5 + top * 0.5, bottom), top)
            guess = self.guess(shift, self.shift(theta, middle), tile.zero)

            def step(at: Cursor, guess: Guess = guess, middle: Value = middle) -> tuple[Value, ...]:
                x = at(theta).orient(at("x"))
                return self.terms(at, guess)[0], lowest(at, x > at(middle)), select(x < at(middle), x, -INF)

            total, above, below = tile.fold(Together(Sum(2), Min(), Max()), step)
            narrowed = either(total.rounded() >= 1, (above, top), (bottom, below))
            undecided.set(either(bottom <= top, narrowed, (bottom, top)))
        top = undecided.get()[1]
        anchor = tile.fold(Min(), lambda at: lowest(at, at(theta).orient(at("x")) > at(top)))
        # The threshold is no lower than the next entry down, which bounds q.
        reach = -self.beta * self.shift(theta, anchor).gap(top)
        most = power(self, reach, Pair.of(self.beta.widen(reach.lanes)).reciprocal())
        return anchor, select(reach < 1, most, 1)


class EntmaxGradient(Kernel):
    """`θ·g·(dy − Σ g·dy / Σ g)` for `g = y^(1 − β)`. The stream `x` is the forward result y.

    One g may dwarf the others: the largest y's, or beyond α = 2 the smallest's. So dy is measured from that
    entry's, whose gradient is then minus its share of the others' terms, and does not cancel.
    """

    streams = ("x", "dy")
    roles: ClassVar[dict[str, Role]] = {"beta": "scalar"}
    splits, in_float64, longest_panel = False, True, Sparsemax.longest_panel

    def weight(self, y: Value) -> Value:
        exponent = Pair.of((1 - self.scalars["beta"].to("float64")).widen(y.lanes))
        return rarely((y > 0).any(), lambda: select(y > 0, power(self, y, exponent), 0), y.full(0))

    def reduce(self, tile: Tile, theta: Theta) -> tuple[Value, ...]:
        sign = select(self.scalars["beta"] > 1, -1, tile.zero.lane(0).full(1))

        def rank(at: Cursor) -> Value:
            return select(at("x") > 0, at("x") * sign, -INF)

        first, nan_flag = tile.fold(Together(Max(), NanFlag()), lambda at: (rank(at), NanFlag.term(at("x"))))
        origin = tile.fold(Max(), lambda at: select(rank(at) == at(first), at("dy"), -INF))
        heaviest = maximum(TINY, self.weight(first * sign))

        def terms(at: Cursor) -> tuple[Value, Value]:
            g = self.weight(at("x"))
            return select(g > 0, g * (at("dy") - at(origin)), 0), g / at(heaviest)

        moment, total = tile.fold(Together(Sum(UNROLL), Sum(UNROLL)), terms)
        return origin, heaviest, moment.rounded() / total.rounded(), nan_flag

    def write(self, tile: Tile, theta: Theta, state: tuple[Value, ...], piece: None) -> None:
        def step(at: Cursor) -> Value:
            (origin, heaviest, excess, nan_flag), g = at(state), self.weight(at("x"))
            dx = at(theta).times(g * (at("dy") - origin) - g / heaviest * excess)
            return select(g > 0, dx, 0) + nan_flag

        tile.output(step)
