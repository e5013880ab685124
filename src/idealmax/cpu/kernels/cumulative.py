"""logcumsumexp and its gradient."""

from __future__ import annotations

from typing import NamedTuple

from idealmax.cpu.floats import FLOATS
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.log import log1p_ratio
from idealmax.cpu.pairs import INF, Pair, product
from idealmax.cpu.simd import Value, Variable, fma, maximum, minimum, rarely, repeat, select
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.tile import Cursor, Tile


class Carry(NamedTuple):
    """The entries so far: their peak, and under its shift the sum of all exponentials but the peak's."""

    peak: Value
    rest: Pair


class Scan(Kernel):
    splits = False
    one_row = True

    def reduce(self, tile: Tile, theta: Theta) -> None:
        """All is done in `write`."""


class LogCumSumExp(Scan):
    """With the flag `shares`, it writes each entry's probability among those up to it instead."""

    def write(self, tile: Tile, theta: Theta, state: None, own: None) -> None:
        dead = tile.zero.full(-INF)
        carry = Variable(Carry(dead, Pair.of(tile.zero)))
        for at in tile.scan():
            x = at.padded(theta.orient(at("x")), dead)
            peaks = maximum(at.running(maximum, maximum(x, dead), dead), carry.get().peak)
            # Entries share a shift only while their running peaks are close. Nearly always all do.
            progress = Variable((tile.zero, tile.zero == 0))
            for _ in repeat(lambda: progress.get()[1].any()):  # noqa: B023
                y, waiting = progress.get()
                lowest = at.last(at.running(minimum, select(waiting, peaks, INF), -dead))
                rise = theta.stretched(peaks - lowest) * theta.k.hi
                now = waiting & ((peaks == lowest) | (rise < FLOATS[self.kind].lift // 2))
                result = self._advance(at, theta, carry, select(now, x, dead), select(now, peaks, dead))
                progress.set((select(now, result, y), waiting & ~now))
            at.store("y", progress.get()[0])

    def _advance(self, at: Cursor, theta: Theta, carry: Variable[Carry], x: Value, peaks: Value) -> Value:
        before, zero = carry.get(), x.full(0)
        peak = maximum(at.last(at.running(maximum, peaks, x.full(-INF))), before.peak)
        shift = self.shift(theta, peak)

        def converted() -> Pair:
            factor, power = shift.conversion(self.shift(theta, before.peak))
            return before.rest.times(factor).scaled(power)

        rest = rarely((peak > before.peak).any(), converted, before.rest)
        e, old_top = shift.exp(x), shift.exp(before.peak)
        top = maximum(at.running(maximum, maximum(e, zero), zero), old_top)
        added = at.running(Value.__add__, minimum(at.previous(top, old_top), e), zero)
        carry.set(Carry(peak, rest.plus(at.last(added)).normalised()))
        others, top = rest.hi + (rest.lo + added), select(top > 0, top, 1)
        if self.has("shares"):
            return e / (top + others)
        logarithm, highest = log1p_ratio(Pair.of(others), Pair.of(top)).hi, theta.stretched(peaks)
        return highest + logarithm if theta.value is None else fma(highest, theta.value.hi, logarithm)


class LogCumSumExpGradient(Scan):
    """From the last entry to the first: `x` holds the shares, and `dx = θ·share·owed`.

    What is owed to an entry is its own `dy`, and what the entry after it did not keep.
    """

    streams = ("x", "dy")
    in_float64 = True

    def write(self, tile: Tile, theta: Theta, state: None, own: None) -> None:
        zero, spoilage = tile.zero, tile.take("x", self.kind) * 0
        left = Variable(zero)
        for at in tile.scan():
            share, dy = at("x"), at("dy")
            # Each entry maps what reaches it to what it leaves by `(1 − share)·(reached + dy)`.
            maps = at.running(_compose, (1 - share, (1 - share) * dy), (zero.full(1), zero))
            leaves = fma(maps[0], left.get(), maps[1])
            owed = at.previous(leaves, left.get()) + dy
            at.store("y", theta.times(product(share, owed)) + spoilage)
            left.set(at.last(leaves))


def _compose(first: tuple[Value, Value], second: tuple[Value, Value]) -> tuple[Value, Value]:
    """Of two affine maps, each a factor and a term."""
    return first[0] * second[0], fma(second[0], first[1], second[1])
