"""logcumsumexp and its gradient."""

from __future__ import annotations

from typing import NamedTuple

from idealmax.core.backend import LIKELY
from idealmax.cpu.exp import Shift
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.log import rough_log1p_ratio
from idealmax.cpu.pairs import INF, Pair, product
from idealmax.cpu.simd import Value, Variable, either, fma, mapped, maximum, minimum, select, when
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.tile import Cursor, Tile


class Carry(NamedTuple):
    """The entries so far: their peak and its shift, the peak's exponential, and the sum of the others'."""

    peak: Value
    shift: Shift
    top: Value
    rest: Pair


class Prefixes(NamedTuple):
    """For each entry: the peak so far, its own exponential, the peak's, and the sum of all but the peak's."""

    peak: Value
    e: Value
    top: Value
    rest: Value


class Scan(Kernel):
    splits = False
    one_row = True
    longest_panel = 2**15  # beyond, a panel has too few columns to beat gathering one

    def reduce(self, tile: Tile, theta: Theta) -> None:
        """All is done in `write`."""


class LogCumSumExp(Scan):
    """With the flag `shares`, it writes each entry's probability among those up to it instead.

    A likely entry's is written as `−(1 − share)`, which keeps the digits of what the earlier ones have.
    """

    def write(self, tile: Tile, theta: Theta, state: None, piece: None) -> None:
        lanes = 2 * tile.lanes if self.variant.one_row else tile.lanes
        theta = mapped(lambda value: value.widen(lanes) if value.lanes else value, theta)
        zero = tile.zero.widen(lanes)
        dead = zero.full(-INF)
        carry = Variable(Carry(dead, self.shift(theta, dead), zero, Pair.of(zero)))
        for at in tile.scan(lanes):
            x, before = at.padded(theta.orient(at("x")), dead), carry.get()
            rises, prefixes = (x > before.peak).any(), Variable(Prefixes(dead, zero, zero, zero))
            with when(~rises):
                e = before.shift.exp(x)
                rest, last = _add_up(at, before.rest, at.running(Value.__add__, e, zero))
                carry.set(before._replace(rest=last))
                prefixes.set(Prefixes(before.peak, e, before.top, rest))
            with when(rises):
                prefixes.set(self._rise(at, theta, carry, x))
            at.store("y", self._finish(theta, prefixes.get()))

    def _finish(self, theta: Theta, prefixes: Prefixes) -> Value:
        peak, e, top, rest = prefixes
        top = select(top > 0, top, 1)
        if self.has("shares"):
            return select(e > LIKELY * (top + rest), -rest, e) / (top + rest)
        logarithm, highest = rough_log1p_ratio(rest, top), theta.stretched(peak)
        return highest + logarithm if theta.value is None else fma(highest, theta.value.hi, logarithm)

    def _rise(self, at: Cursor, theta: Theta, carry: Variable[Carry], x: Value) -> Prefixes:
        """Take in entries among which is a new peak.

        Each stands under the shift of its own running peak, so that a row may rise as steeply as it likes.
        """
        zero, dead, before = x.full(0), x.full(-INF), carry.get()
        peaks = maximum(at.running(maximum, maximum(x, dead), dead), before.peak)
        shift, earlier_peaks = self.shift(theta, peaks), at.previous(peaks, before.peak)
        e, earlier_top = shift.exp(x), shift.exp(earlier_peaks)
        top = maximum(e, earlier_top)
        # Each entry converts the rest so far to its shift, and adds the lower of itself and the earlier peak.
        step, power = shift.conversion(self.shift(theta, earlier_peaks))
        added = at.running(_compose, (step.hi * power, minimum(earlier_top, e)), (zero.full(1), zero))[1]
        factor, power = shift.conversion(before.shift)
        rest, last = _add_up(at, before.rest.times(factor).scaled(power), added)
        carry.set(Carry(at.last(peaks), self.shift(theta, at.last(peaks)), at.last(top), last))
        return Prefixes(peaks, e, top, rest)


def _add_up(at: Cursor, carried: Pair, added: Value) -> tuple[Value, Pair]:
    """The rest at each entry, and that at the last one with its low part."""
    return carried.hi + (carried.lo + added), at.last(carried).plus(at.last(added)).normalised()


class LogCumSumExpGradient(Scan):
    """From the last entry to the first: `x` holds the shares as written above, and `dx = θ·share·owed`.

    What is owed to an entry is its own `dy`, and what the entry after it did not keep.
    """

    streams = ("x", "dy")
    in_float64 = True

    def write(self, tile: Tile, theta: Theta, state: None, piece: None) -> None:
        zero, nan_flag = tile.zero, tile.take("x", self.dtype) * 0
        left = Variable(zero)
        for at in tile.scan():
            written, dy = at("x"), at("dy")
            share, earlier = either(written.bits() < 0, (1 + written, -written), (written, 1 - written))
            # Each entry maps what reaches it to what it leaves by `(1 − share)·(reached + dy)`.
            maps = at.running(_compose, (earlier, earlier * dy), (zero.full(1), zero))
            leaves = fma(maps[0], left.get(), maps[1])
            owed = at.previous(leaves, left.get()) + dy
            at.store("y", theta.times(product(share, owed)) + nan_flag)
            left.set(at.last(leaves))


def _compose(first: tuple[Value, Value], second: tuple[Value, Value]) -> tuple[Value, Value]:
    """Of two affine maps, each a factor and a term."""
    return first[0] * second[0], fma(second[0], first[1], second[1])
