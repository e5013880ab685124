"""The k highest entries of a long row, kept in a heap while the row streams by."""

from __future__ import annotations

from typing import Any, NamedTuple

from idealmax.cpu.floats import FLOATS
from idealmax.cpu.pairs import INF
from idealmax.cpu.reducers import Min
from idealmax.cpu.simd import (
    Pointer,
    Value,
    Variable,
    constant,
    either,
    loop,
    maximum,
    minimum,
    repeat,
    select,
    stack,
    when,
)
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.tile import UNROLL

ENTRY_BYTES = 16


class Entry(NamedTuple):
    """Scalars, or a vector of each."""

    key: Value
    position: Value

    def outranks(self, other: Entry) -> Value:
        return (self.key > other.key) | ((self.key == other.key) & (self.position < other.position))


class Heap:
    """The lowest-ranked entry is at position 1, and the children of position i are at 2i and 2i + 1."""

    def __init__(self, room: Pointer, dtype: str) -> None:
        self.room, self.dtype = room, dtype

    def __getitem__(self, position: Value | int) -> Entry:
        address = self.room + position * ENTRY_BYTES
        return Entry(address.load(self.dtype), address.word(1))

    def __setitem__(self, position: Value, entry: Entry) -> None:
        address = self.room + position * ENTRY_BYTES
        address.store(entry.key)
        (address + 8).store(entry.position)

    def replace_lowest(self, entry: Entry, size: Value) -> None:
        hole = Variable((size.full(1), size > 1))
        for _ in repeat(lambda: hole.get()[1]):
            position = hole.get()[0]
            left, right = 2 * position, minimum(2 * position + 1, size)
            child, lower = either(self[left].outranks(self[right]), (right, self[right]), (left, self[left]))
            sinks = entry.outranks(lower)
            self[position] = lower
            hole.set((select(sinks, child, position), sinks & (2 * child <= size)))
        self[hole.get()[0]] = entry

    def sort(self, size: Value) -> None:
        """Leave the entries at positions 1 to `size` by rank."""
        for done in loop(0, size - 1):
            last = size - done
            lowest, moved = self[1], self[last]
            self.replace_lowest(moved, last - 1)
            self[last] = lowest


def highest(tile: Any, theta: Theta, k: Value, room: Pointer) -> Heap:
    """The first k entries by rank of a row without NaN."""
    dtype, lanes = tile.zero.dtype, UNROLL * tile.lanes
    heap, keys = Heap(room, dtype), stack(lanes * tile.zero.itemsize)
    for position in loop(1, k + 1):  # the row's first k entries will replace these
        heap[position] = Entry(constant(-INF, dtype), tile.n)
    floor = Variable(_below(tile, theta, tile.n - k, k))
    threshold, next_look = Variable(floor.get()), Variable(4 * k)
    for at in tile.scan(lanes):
        key = at.padded(at(theta).orient(at("x")), tile.zero.full(-INF).widen(lanes))
        contends = key > threshold.get()
        with when(contends.any() | (at.first < k), likely=False):
            with when((contends.flags().apply("ctpop") > lanes // 2) & (at.first >= next_look.get())):
                floor.set(_look_ahead(tile, theta, at.first, k, floor.get()))
                next_look.set(at.first + k)
            keys.store(key)
            flags = Variable(((contends & (key > floor.get())) | at.before(k)).flags())
            for _ in repeat(lambda: flags.get() != 0):  # noqa: B023
                lane = flags.get().lowest_bit()
                flags.set(flags.get() & (flags.get() - 1))
                entry = Entry((keys + lane * key.itemsize).load(dtype), at.first + lane)
                with when(entry.outranks(heap[1])):
                    heap.replace_lowest(entry, k)
            threshold.set(maximum(heap[1].key, floor.get()))
    return heap


def _look_ahead(tile: Any, theta: Theta, first: Value, k: Value, floor: Value) -> Value:
    """A higher floor for a row that rises from `first` on, from the entries at doubling distances."""
    search = Variable((k, floor))
    for _ in repeat(lambda: first + search.get()[0] + k <= tile.n):
        distance, best = search.get()
        search.set((2 * distance, maximum(_below(tile, theta, first + distance, k), best)))
    return search.get()[1]


def _below(tile: Any, theta: Theta, start: Value, k: Value) -> Value:
    """A key below k entries from `start` on. Without it, all of a rising row would pass through the heap."""
    lowest = Variable(tile.zero.full(INF))
    for at in tile.scan(start=start, stop=start + k):
        lowest.set(Min().merge(theta.orient(at("x")), lowest.get()))
    floats = FLOATS[tile.zero.dtype]
    key = minimum(Min().across(lowest.get()), floats.largest)
    return key - maximum(abs(key) * 2.0 ** (1 - floats.fraction_bits), 2.0 ** (1 - floats.bias))
