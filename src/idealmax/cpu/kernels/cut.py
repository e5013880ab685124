"""Where sampling's filters cut a slice, found by bisection rather than by sorting."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from idealmax.cpu.floats import FLOATS
from idealmax.cpu.pairs import INF
from idealmax.cpu.reducers import Max, Min, Sum, Together
from idealmax.cpu.simd import Value, Variable, constant, either, maximum, minimum, repeat, select
from idealmax.cpu.tiles.tile import UNROLL, Cursor, Tile

Column = Callable[[Cursor], Value]

_PASSES_BY_VALUE = 12
"""Halving the bracket's width suits keys of one magnitude. After this many passes, the number of floats in it
is halved instead, which closes any bracket within as many more passes as a float has bits."""


class Pool(NamedTuple):
    """The entries that may be drawn: their keys, by which they rank, and their exponentials."""

    tile: Tile
    key: Column
    weight: Column
    exp: Callable[[Value], Value]
    """The weight of a per-slice key."""


class Cut(NamedTuple):
    """Keeps the entries above `key`, and the first `quota` (a float64) of those that equal it."""

    key: Value
    quota: Value

    def tighter(self, other: Cut) -> Cut:
        same = Cut(self.key, minimum(self.quota, other.quota))
        return either(self.key == other.key, same, either(self.key > other.key, self, other))


def keep_all(zero: Value) -> Cut:
    return Cut(zero.full(-INF), zero.to("float64"))


def keep_count(pool: Pool, peak: Value, count: Value) -> Cut:
    """The first `count` entries by rank."""
    key, above = _bisect(pool, lambda at: pool.key(at).full(1), count, peak)
    return Cut(key, count - above)


def kept_weight(pool: Pool, cut: Cut) -> Value:
    def step(at: Cursor) -> tuple[Value, Value]:
        key, edge = pool.key(at), at(cut.key)
        return select(key > edge, pool.weight(at), 0), select(key == edge, key.full(1), 0)

    above, ties = pool.tile.fold(Together(Sum(UNROLL), Sum(UNROLL)), step)
    return above.wide() + minimum(ties.wide(), cut.quota) * pool.exp(cut.key).to("float64")


def keep_share(pool: Pool, peak: Value, share: Value, total: Value) -> Cut:
    """The fewest entries whose weight reaches `share` of `total`, but for rounding; at least one."""
    goal = share * total * (1 - 4 * 2.0 ** -FLOATS[peak.dtype].fraction_bits)
    key, above = _bisect(pool, pool.weight, goal, select(share < 1, peak, -INF))
    quota = maximum(((goal - above) / pool.exp(key).to("float64")).apply("ceil"), 1)
    return either(share < 1, Cut(key, quota), keep_all(pool.tile.zero))


def _bisect(pool: Pool, weight: Column, goal: Value, peak: Value) -> tuple[Value, Value]:
    """The highest key such that it and those above weigh `goal`, and the weight of those above.

    If all fall short, the lowest live key. Both ends of the bracket are always keys, so it soon closes.
    """
    lowest = pool.tile.fold(Min(), lambda at: select(pool.key(at) > -INF, pool.key(at), INF))
    bracket, passes = Variable((lowest, peak, goal.full(0))), Variable(constant(0, "int64"))
    for _ in repeat(lambda: (bracket.get()[0] < bracket.get()[1]).any()):
        low, high, above = bracket.get()
        halfway = low * 0.5 + minimum(high, FLOATS[high.dtype].largest) * 0.5
        middle = maximum(select(passes.get() < _PASSES_BY_VALUE, halfway, _middle_float(low, high)), low)
        passes.set(passes.get() + 1)
        pivot = select(middle < high, middle, low)

        def step(at: Cursor, pivot: Value = pivot) -> tuple[Value, ...]:
            key = pool.key(at)
            over = key > at(pivot)
            return select(over, weight(at), 0), select(over, key, INF), select(over, -INF, key)

        total, next_up, next_down = pool.tile.fold(Together(Sum(UNROLL), Min(), Max()), step)
        narrowed = either(total.wide() >= goal, (next_up, high, above), (low, next_down, total.wide()))
        bracket.set(either(low < high, narrowed, (low, high, above)))
    return minimum(bracket.get()[0], peak), bracket.get()[2]


def _middle_float(low: Value, high: Value) -> Value:
    """The float with as many others between it and `low` as between it and `high`."""
    first, last = (select(end < 0, -abs(end).bits(), abs(end).bits()) for end in (low, high))
    middle = (first >> 1) + (last >> 1)
    magnitude = abs(middle).view(low.dtype)
    return select(middle < 0, -magnitude, magnitude)
