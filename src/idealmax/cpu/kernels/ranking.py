"""The first k entries of a row by rank.

A floor from the maxima of groups leaves few more than k candidates, and each finds its rank by counting those
above it. That has no branch on the entries. Where it would have too many candidates, a heap takes over.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from idealmax.cpu.kernels.heap import Entry, highest
from idealmax.cpu.kernels.walk import Packed, Walk, group_maxima, next_above, row_keys
from idealmax.cpu.pairs import INF
from idealmax.cpu.reducers import Max, Min, pairwise
from idealmax.cpu.simd import Pointer, Value, Variable, loop, minimum, select, stack, when, word
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.tile import UNROLL, Tile

SHORT_ROW_BYTES = 2048
"""The stack has room to rank all of such a row."""
MOST_COUNTED_VECTORS = 48
"""Counting takes time in proportion to k². For a k of more vectors than this, the heap is faster."""
_LONG, _MORE_CANDIDATES = 8192, 24
"""A longer row takes its floor from its beginning alone, which leaves about so many more than k candidates.
"""
_SPARE = 128
"""Entries after each column, for a step's stores and for the entries that it adds at once."""


def bytes_for(k: Any, itemsize: int = 8) -> Any:
    """The room for a `Ranking`: three columns for k entries, and three of twice the length for candidates."""
    return 9 * (k + _SPARE) * itemsize


class Ranking:
    """`find` leaves the entries in the columns `keys` and `positions`."""

    def __init__(self, room: Pointer, k: Value, zero: Value) -> None:
        self.zero, self.size, self.integer = zero, zero.itemsize, zero.bits().dtype
        column = (k + _SPARE) * self.size
        self.keys, self.positions, self.work = room, room + column, room + 2 * column
        self.candidates = Packed(self.work.address(), (room + 4 * column).address(), word(0))
        self.ranks, self.taken, self.capacity = room + 6 * column, room + 8 * column, 2 * k + _SPARE

    @staticmethod
    def on_stack(k: Value, zero: Value) -> Ranking:
        """For up to `SHORT_ROW_BYTES` of keys."""
        return Ranking(stack(bytes_for(SHORT_ROW_BYTES // zero.itemsize, zero.itemsize)), k, zero)

    def __getitem__(self, rank: Value) -> Entry:
        key, position = (column + rank * self.size for column in (self.keys, self.positions))
        return Entry(key.load(self.zero.dtype), position.load(self.integer).to("int64"))

    def find(self, row: Tile, theta: Theta, k: Value) -> None:
        """For a row without NaN."""
        walk, key, count = Walk.along(row), partial(row_keys, theta), Variable(self.capacity)
        with when(k <= MOST_COUNTED_VECTORS * walk.lanes):
            count.set(self._collect(walk, key, self._floor(walk, key, k), k))
        with when(count.get() < self.capacity, likely=True):
            self._sort(count.get(), k)
        with when(count.get() == self.capacity, likely=False):
            heap = highest(row, theta, k, self.work)
            heap.sort(k)
            for rank in loop(0, k):
                self._put(rank, heap[rank + 1].key, heap[rank + 1].position.to(self.integer))

    def _put(self, rank: Value, key: Value, position: Value) -> None:
        (self.keys + rank * self.size).store(key)
        (self.positions + rank * self.size).store(position)

    def _counted(self, count: Value) -> Iterator[tuple[Value, Value, Value]]:
        """Loop over vectors of the first `count` candidates: their place, their keys, and how many exceed
        each.
        """
        dtype, lanes = self.zero.dtype, self.zero.lanes
        for first in loop(0, count, lanes):
            keys = (self.work + first * self.size).load(dtype, lanes)
            counts = [Variable(self.zero) for _ in range(UNROLL)]
            for other in loop(0, count, UNROLL):
                for offset, above in enumerate(counts):
                    exceeds = (self.work + (other + offset) * self.size).load(dtype) > keys
                    above.set(select(exceeds, above.get() + 1, above.get()))
            yield first, keys, pairwise(Value.__add__, [above.get() for above in counts]).to(self.integer)

    def _floor(self, walk: Walk, key: Any, k: Value) -> Value:
        """A key that at least k entries reach."""
        floor, stretches = Variable(self.zero.full(-INF)), 3 * k // (2 * walk.step) + 1
        with when(walk.n > 2 * k):
            part = select(walk.n > _LONG, walk.n * k // (k + _MORE_CANDIDATES), walk.n)
            group_maxima(Walk(walk.zero, part, walk.cursor), key, stretches, self.work)
            groups = Variable(stretches * walk.step)
            maxima = self.work.load(self.zero.dtype, walk.step)
            for fewer in (2 * walk.lanes, walk.lanes):
                with when(8 * k <= 5 * fewer):
                    self.work.store(Max().across(maxima, fewer))
                    groups.set(word(fewer))
            floor.set(self.zero.full(INF))
            for _, keys, above in self._counted(groups.get()):
                floor.set(minimum(select(above < k.to(self.integer), keys, INF), floor.get()))
        return Min().across(floor.get()).widen(walk.lanes)

    def _collect(self, walk: Walk, key: Any, floor: Value, k: Value) -> Value:
        """Copy the entries from the floor up, and count them. The count stops at the capacity."""
        packed, low, is_long = Variable(self.candidates), Variable(floor), walk.n > 8 * walk.step * k
        for at in walk.scan():
            keys = key(at)
            # In a short row, whether a step has any is too hard to predict.
            with when((Max().across(keys, walk.lanes) >= low.get()).any() | ~is_long):
                packed.set(packed.get().appended(keys, at.position, low.get(), None, self.capacity))
                with when(packed.get().n > k + walk.lanes, likely=False):  # later ties rank too low
                    low.set(next_above(floor))
        (self.work + packed.get().n * self.size).store(self.zero.full(-INF).widen(UNROLL * walk.lanes))
        return packed.get().n

    def _sort(self, count: Value, k: Value) -> None:
        """Ties have the same count above them, and take the following places in their order."""
        size, positions = self.size, Pointer.at(self.candidates.others)
        for first, _, above in self._counted(count):
            (self.ranks + first * size).store(minimum(above, k.to(self.integer)))
        for first in loop(0, k + 1, self.zero.lanes):
            (self.taken + first * size).store(self.zero.bits())
        for number in loop(0, count):
            above = (self.ranks + number * size).load(self.integer)
            taken = self.taken + above.to("int64") * size
            rank = minimum((above + taken.load(self.integer)).to("int64"), k)  # place k takes all the others
            taken.store(taken.load(self.integer) + 1)
            key, position = (column + number * size for column in (self.work, positions))
            self._put(rank, key.load(self.zero.dtype), position.load(self.integer))
