"""Where sampling's filters cut a slice, found by bisection rather than by sorting."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from idealmax.core.draws import TOP_P_SLACK
from idealmax.cpu.floats import FLOATS
from idealmax.cpu.kernels.walk import Packed, next_above
from idealmax.cpu.pairs import INF
from idealmax.cpu.reducers import Add, Max, Min, PositiveSum, Together
from idealmax.cpu.simd import (
    Value,
    Variable,
    either,
    loop,
    maximum,
    minimum,
    rarely,
    repeat,
    select,
    when,
    word,
)
from idealmax.cpu.tiles.tile import UNROLL

Column = Callable[[Any], Value]

_PASSES_BY_VALUE = 12
"""Halving the bracket's width suits keys of one magnitude. After this many passes, the number of floats in it
is halved instead, which closes any bracket within as many more passes as a float has bits."""
_FEW_STEPS = 8
"""A pass of no more steps than this mostly waits for its own result, so repacking would gain nothing."""
_CAREFUL, _QUICK = PositiveSum(1), PositiveSum(UNROLL)
"""A rounded addition beside the peak could lose more than an entry at the cut weighs."""


class Pool(NamedTuple):
    """The entries that may be drawn: their keys, by which they rank, and their exponentials."""

    tile: Any
    """A `Tile` with a slice in each lane, or a `Walk`."""
    key: Column
    weight: Column
    exp: Callable[[Value], Value]
    """The weight of a per-slice key."""
    packed: Packed | None = None
    """The copy that `tile` walks, if it is one."""
    spare: Packed | None = None
    """Then, where a search may pack up to `spare.n` of its entries."""
    is_even: bool = False
    """Whether its weights are all of about one size."""

    @property
    def sum(self) -> PositiveSum:
        return _QUICK if self.is_even else _CAREFUL

    def of(self, packed: Packed) -> Pool:
        """Another copy of the same row's entries."""
        tile = packed.walk(self.tile.zero)
        return self._replace(
            tile=tile, key=lambda at: at("key"), weight=lambda at: at("other"), packed=packed
        )


class Cut(NamedTuple):
    """Keeps the entries above `key`, and the first `quota` of those that equal it.

    The quota is a float64, which is infinite where it is known to cover them all.
    """

    key: Value
    quota: Value

    @staticmethod
    def at(key: Value) -> Cut:
        return Cut(key, key.to("float64").full(INF))

    def tighter(self, other: Cut) -> Cut:
        same = Cut(self.key, minimum(self.quota, other.quota))
        return either(self.key == other.key, same, either(self.key > other.key, self, other))


def keep_all(zero: Value) -> Cut:
    """Every live entry."""
    return Cut.at(zero.full(-FLOATS[zero.dtype].largest))


def keep_count(pool: Pool, peak: Value, count: Value) -> Cut:
    """The first `count` entries by rank."""
    key, above, ties = _bisect(pool, False, count, peak)
    return Cut(key, select(count - above < ties, count - above, INF))


def keep_weight(pool: Pool, peak: Value, goal: Value) -> Cut:
    """The fewest entries whose weight reaches `goal`, and at least one if the pool holds the slice's peak."""
    key, above, ties = _bisect(pool, True, goal, peak)
    needed = ((goal - above) / pool.exp(key).to("float64") - TOP_P_SLACK[key.dtype]).apply("ceil")
    quota = maximum(needed, (key == peak).to("float64"))
    return Cut(key, select(quota < ties, quota, INF))


def keep_heavy(pool: Pool, peak: Value, share: Value) -> Cut:
    """The entries with at least that `share` of the peak's weight."""
    least = maximum(
        (share * pool.exp(peak).to("float64")).to(peak.dtype), 2.0 ** (1 - FLOATS[peak.dtype].bias)
    )
    lowest = pool.tile.fold(Min(), lambda at: select(pool.weight(at) >= at(least), pool.key(at), INF))
    return Cut.at(minimum(lowest, peak))


def kept_weight(pool: Pool, cut: Cut) -> Value:
    def step(at: Any) -> tuple[Value, Value]:
        key, edge = pool.key(at), at(cut.key)
        return select(key > edge, pool.weight(at), 0), select(key == edge, key.full(1), 0)

    above, ties = pool.tile.fold(Together(pool.sum, _QUICK), step)
    return above.wide() + minimum(ties.wide(), cut.quota) * pool.exp(cut.key).to("float64")


class _Bracket(NamedTuple):
    """Both ends are keys, so it soon closes."""

    low: Value
    high: Value
    above: Value
    """The weight of the entries above `high`."""


def _bisect(pool: Pool, weighted: bool, goal: Value, peak: Value) -> tuple[Value, Value, Value]:
    """The highest key such that it and those above weigh `goal`; the weight of those above; and its ties.

    Unless `weighted`, each entry weighs 1. If all fall short, it is the lowest live key.
    """

    def ends(at: Any) -> tuple[Value, Value]:
        key = pool.key(at)
        return select(key > -INF, key, INF), key

    lowest, highest = pool.tile.fold(Together(Min(), Max()), ends)
    bracket = Variable(_Bracket(lowest, highest, goal.full(0)))
    # The entries that are still searched, and the weight of those that repacking has dropped from above them.
    searched, passes = Variable((pool.packed, goal.full(0))), Variable(word(0))

    def remaining() -> Pool:
        packed = searched.get()[0]
        return pool if packed is None else pool.of(packed)

    for _ in repeat(lambda: (bracket.get().low < bracket.get().high).any()):
        (low, high, above), left = bracket.get(), remaining()
        halfway = low * 0.5 + minimum(high, FLOATS[high.dtype].largest) * 0.5
        middle = maximum(select(passes.get() < _PASSES_BY_VALUE, halfway, _middle_float(low, high)), low)
        passes.set(passes.get() + 1)
        total, next_up, next_down = _split(left, weighted, select(middle < high, middle, low))
        total = total + searched.get()[1]
        narrowed = either(total >= goal, _Bracket(next_up, high, above), _Bracket(low, next_down, total))
        bracket.set(either(low < high, narrowed, _Bracket(low, high, above)))
        if pool.spare is not None:
            with when(left.tile.n > _FEW_STEPS * left.tile.step):
                packed = _repack(left, pool.spare, weighted, narrowed)
                searched.set(either(packed.n < pool.spare.n, (packed, narrowed.above), searched.get()))
    key, left = minimum(bracket.get().low, peak), remaining()
    ties = left.tile.fold(Add(), lambda at: (left.key(at) == at(key)).to(key.dtype))
    return key, bracket.get().above, select(ties < 2**24, ties, INF).to("float64")


def _split(pool: Pool, weighted: bool, pivot: Value) -> tuple[Value, Value, Value]:
    """The weight above the pivot, the lowest key above it, and the highest of the others."""

    def step(at: Any) -> tuple[Value, ...]:
        key = pool.key(at)
        over, weight = key > at(pivot), pool.weight(at) if weighted else key.full(1)
        return select(over, weight, 0), select(over, key, INF), select(over, -INF, key)

    total, next_up, next_down = pool.tile.fold(Together(pool.sum if weighted else _QUICK, Min(), Max()), step)
    return total.wide(), next_up, next_down


def _repack(pool: Pool, spare: Packed, weighted: bool, bracket: _Bracket) -> Packed:
    """Copy the entries within the bracket to the spare columns, where they may already lie."""
    packed = Variable(spare._replace(n=word(0)))
    for at in pool.tile.scan():
        key, weight = pool.key(at), pool.weight(at) if weighted else None
        packed.set(packed.get().appended(key, weight, bracket.low, bracket.high, spare.n))
    packed.get().pad(pool.tile.zero)
    return packed.get()


def _middle_float(low: Value, high: Value) -> Value:
    """The float with as many others between it and `low` as between it and `high`."""
    first, last = (select(end < 0, -abs(end).bits(), abs(end).bits()) for end in (low, high))
    middle = (first >> 1) + (last >> 1)
    magnitude = abs(middle).view(low.dtype)
    return select(middle < 0, -magnitude, magnitude)


def keeps_in_lanes(pool: Pool, cut: Cut, value: Column) -> None:
    """For short slices: store in the stream "spare" each entry's `value` if the cut keeps it, or else 0."""
    ties = Variable(cut.quota.full(0))
    for at in pool.tile.scan():
        key = pool.key(at)
        tied = key == cut.key
        at.store("spare", select((key > cut.key) | (tied & (ties.get() < cut.quota)), value(at), 0))
        ties.set(ties.get() + tied.to("float64"))


def keeps_in_row(pool: Pool, cut: Cut) -> Column:
    """For a walk: which of a cursor's entries the cut keeps."""
    end = select(cut.quota.lane(0) < INF, _ties_end(pool, cut), 2**62)
    before, after = (
        cut.key.lane(0),
        next_above(cut.key.lane(0)),
    )  # the lowest key kept on each side of the end

    def keeps(at: Any) -> Value:
        straddles = (at.first < end) & (end < at.first + at.lanes)
        lowest = select(at.first < end, before, after).widen(at.lanes)
        return pool.key(at) >= rarely(straddles, lambda: select(at.before(end), before, after), lowest)

    return keeps


def _ties_end(pool: Pool, cut: Cut) -> Value:
    """The position after the last entry that equals the cut's key and is within a finite quota."""
    walk, quota = pool.tile, select(cut.quota < INF, cut.quota, 0).lane(0).to("int64")
    search = Variable((quota, word(0)))
    for _ in repeat(lambda: (search.get()[0] > 0) & (search.get()[1] < walk.n)):
        left, first = search.get()
        at = walk.cursor(first, walk.step)
        flags = Variable((pool.key(at) == at(cut.key)).flags())
        count = flags.get().apply("ctpop")
        search.set((left - count, first + walk.step))
        with when(left <= count, likely=False):
            for _ in loop(1, left):
                flags.set(flags.get() & (flags.get() - 1))
            search.set((word(0), first + flags.get().lowest_bit() + 1))
    return search.get()[1]
