"""A copy of the few entries of a long row that sampling's filters might keep."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from idealmax.cpu.exp import Shift
from idealmax.cpu.floats import FLOATS
from idealmax.cpu.kernels.cut import Pool, keep_count
from idealmax.cpu.kernels.walk import Packed, Walk, column_bytes, group_maxima, row_keys
from idealmax.cpu.pairs import INF
from idealmax.cpu.reducers import Add, Max, Min, pairwise
from idealmax.cpu.simd import (
    Pointer,
    Value,
    Variable,
    either,
    fma,
    loop,
    mapped,
    maximum,
    minimum,
    rarely,
    select,
    split,
    stack,
    when,
    word,
)
from idealmax.cpu.tiles.tile import Tile

_SPARE = 4
"""The spare columns hold one in this many of the candidates."""
_LIGHT = 2.0**-6
"""Sums of less than this share of the weight seen so far are too small for their rounding to move a cut."""
_MOST_PROBES = 640
"""Entries from which a row's tail is estimated. More would cost what the narrower band saves."""
_STANDARD_ERRORS = 3.5
"""How far an estimate may be off. If it is further, the row is searched again, which only costs time."""


def row_pool(row: Tile, shift: Shift) -> Pool:
    """A row's entries where they lie."""
    key = partial(row_keys, shift.theta)
    return Pool(Walk.along(row), key, lambda at: at(shift).exp(key(at)), shift.exp)


class Band(NamedTuple):
    """Keys between which a cut very probably lies, and about which share of the row reaches the lower."""

    low: Value
    high: Value
    reaching: Value


class Candidates:
    """Holds fewer than `capacity` entries of the `row`, in their order there."""

    def __init__(self, row: Pool, shift: Shift, room: Pointer, capacity: Value) -> None:
        self.shift, self.capacity, self.zero = shift, capacity, row.tile.zero
        whole, part = (column_bytes(size, self.zero.itemsize) for size in (capacity, capacity // _SPARE))
        self.keys, self.weights, self.positions, spare = (room.address() + i * whole for i in range(4))
        self.row = row._replace(spare=Packed(spare, spare + part, capacity // _SPARE))

    @staticmethod
    def bytes_for(capacity: int, itemsize: int) -> int:
        return 3 * column_bytes(capacity, itemsize) + 2 * column_bytes(capacity // _SPARE, itemsize)

    def pool(self, count: Value) -> Pool:
        return self.row.of(Packed(self.keys, self.weights, count))

    def position(self, index: Value) -> Value:
        """Where in the row the copy's entry `index` stands."""
        size = self.zero.itemsize
        return (Pointer.at(self.positions) + index * size).load(f"int{8 * size}").to("int64")

    def floor_for(self, k: Value) -> Value:
        """A key that at least k entries reach, and usually few more: from the maxima of about 4k groups."""
        walk = self.row.tile
        stretches = 4 * k // walk.step + 1
        group_maxima(walk, self.row.key, stretches, Pointer.at(self.keys))
        pool = self.pool(stretches * walk.step)
        cut = keep_count(pool, self.shift.peak, k.to("float64").widen(walk.lanes))
        found = pool.tile.fold(Add(), lambda at: (at("key") > -INF).to(self.zero.dtype))
        return select(found >= k.to(self.zero.dtype), cut.key, -INF)

    def collect(self, floor: Value) -> Value:
        """Copy the live entries at or above `floor`, and count them. The count stops at the capacity."""
        floor, packed = _live(floor), Variable(Packed(self.keys, self.positions, word(0)))
        for at in self.row.tile.scan():
            key = self.row.key(at)
            with when((Max().across(key, floor.lanes) >= floor).any()):
                packed.set(packed.get().appended(key, at.position, floor, None, self.capacity))
        return self._weighed(packed.get()._replace(others=self.weights)).n

    def _weighed(self, packed: Packed) -> Packed:
        packed.pad(self.zero)
        for at in packed.walk(self.zero).scan():
            at.store("other", at(self.shift).exp(at("key")))
        return packed

    def stash_weights(self) -> Value:
        """The whole row's weight. If the row fits, `stashed` can then give each entry's, until `collect`."""
        fits, lanes = self.row.tile.n < self.capacity, self.zero.lanes
        heavy = Variable(self.shift.exp(self.shift.peak) * _LIGHT)

        def weight(at: Any) -> Value:
            weight = self.row.weight(at)
            self._stash(select(fits, at.first, 0)).store(weight)
            rounded = pairwise(Value.__add__, weight.split(lanes))
            exact = lambda: pairwise(Value.__add__, weight.to("float64").split(lanes))  # noqa: E731
            heavy.set(fma(rounded, _LIGHT, limit := heavy.get()))
            return rarely((rounded > limit).any(), exact, rounded.to("float64"))

        return self._sum(weight)

    def _stash(self, position: Value) -> Pointer:
        return Pointer.at(self.weights) + position * self.zero.itemsize

    def stashed(self, usable: Value) -> Pool:
        """The row, with the weights that `stash_weights` left if they are `usable` and it fits."""
        usable = usable & (self.row.tile.n < self.capacity)

        def weight(at: Any) -> Value:
            weight = Variable(self.zero.widen(at.lanes))
            with when(usable, likely=True):
                weight.set(self._stash(at.first).load(self.zero.dtype, at.lanes))
            with when(~usable, likely=False):
                weight.set(self.row.weight(at))
            return weight.get()

        return self.row._replace(weight=weight)

    def _sum(self, term: Callable[[Any], Value]) -> Value:
        """A pass over the row, which sums in float64."""
        total, lanes = Variable(self.zero.to("float64")), self.zero.lanes
        for at in self.row.tile.scan():
            total.set(Add().add(total.get(), term(at).to("float64").split(lanes)))
        return Add().across(total.get()).widen(lanes)

    def estimate(self, tail: Value, floor: Value) -> Band:
        """Where the entries that rank last come to weigh `tail` times the peak, judging by a few of them.

        This is the first step of Floyd and Rivest's selection. The first probes are also the pivots, one in
        each lane, and the weight up to each pivot is estimated from all probes.
        """
        walk, size, dtype = self.row.tile, self.zero.itemsize, self.zero.dtype
        count = minimum((walk.n // 32 + walk.step) & -walk.step, _MOST_PROBES)
        keys, weights = stack(_MOST_PROBES * size), stack(_MOST_PROBES * size)
        unit = 1 / self.shift.exp(self.shift.peak).lane(0)
        for probe in loop(0, count):
            # Multiples of the golden ratio spread evenly over the row, however few, and match no period in
            # it.
            at = walk.cursor((((probe + 1) * 0x9E3779B9) & 0xFFFFFFFF) * walk.n >> 32, 1)
            (keys + probe * size).store(at(_scalars(self.shift.theta)).orient(at("x")))
        for first in loop(0, count, walk.step):
            key = (keys + first * size).load(dtype, walk.step)
            (weights + first * size).store(walk.cursor(first, walk.step)(self.shift).exp(key) * unit)
        pivots = keys.load(dtype, walk.step)
        sums = Variable((pivots.full(0), pivots.full(0)))
        for probe in loop(0, count):
            below, weight = (keys + probe * size).load(dtype) <= pivots, (weights + probe * size).load(dtype)
            total, squares = sums.get()
            sums.set(either(below, (total + weight, squares + weight * weight), (total, squares)))
        (total, squares), probes = sums.get(), count.to(dtype)
        error = _STANDARD_ERRORS * maximum(squares - total * total / probes, 0).apply("sqrt")
        wanted = tail.lane(0).to(dtype) * (probes / walk.n.to(dtype))
        low = maximum(Max().across(select(total + error < wanted, pivots, -INF)), floor.lane(0))
        high = Min().across(select(total - error > wanted, pivots, INF))
        reaching = (pivots >= _live(low)).flags().apply("ctpop").to(dtype) / walk.step
        return Band(low.widen(walk.lanes), high.widen(walk.lanes), reaching)

    def collect_band(self, row: Pool, band: Band) -> tuple[Pool, Value]:
        """Copy the entries within the band, without their positions; and weigh those below it."""
        low, packed = _live(band.low), Variable(Packed(self.keys, self.positions, word(0)))

        def below(at: Any) -> Value:
            key, weight = row.key(at), row.weight(at)
            packed.set(packed.get().appended(key, None, low, band.high, self.capacity))
            # None of these outweighs an entry at the cut, so a few may be added in the working type.
            return pairwise(
                Value.__add__, [select(k >= low, 0, w) for k, w in split((key, weight), low.lanes)]
            )

        weight = self._sum(below)
        return self.row.of(self._weighed(packed.get()))._replace(is_even=True), weight


def _live(floor: Value) -> Value:
    return maximum(floor, -FLOATS[floor.dtype].largest)


def _scalars(tree: Any) -> Any:
    return mapped(lambda value: value.lane(0), tree)
