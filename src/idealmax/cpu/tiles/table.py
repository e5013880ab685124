"""Values by group, in scratch memory, for slices whose entries name their groups."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any

from idealmax.cpu.reducers import Reducer
from idealmax.cpu.simd import (
    Pointer,
    Value,
    Variable,
    forget_memory,
    leaves,
    loop,
    mapped,
    minimum,
    split,
    stack,
    vector,
    when,
)
from idealmax.cpu.tiles.line import LineCursor
from idealmax.cpu.tiles.tile import Tile

_SLACK = 16
"""Rows past the last group, so that a column can be walked in whole vectors."""


class Ids:
    """The groups of a cursor's entries. Sorted ids come in runs, within which a table is touched once."""

    def __init__(self, at: LineCursor) -> None:
        ids = at.fetch("ids", "int64")
        self.at, self.first = at, ids.lane(0)
        self.uniform, self.space = ~(ids != self.first).any(), stack(8 * at.lanes)
        with when(~self.uniform):
            self.space.store(ids)
            forget_memory(self.space)

    def __getitem__(self, lane: Value | int) -> Value:
        return self.space.word(lane)


class Table:
    """`count` rows shaped like `example`, a tree of vectors, with each of its leaves as a column.

    It is for one slice: a row holds a number of each leaf, and a vector holds neighbouring rows.
    """

    def __init__(self, room: Pointer, count: Value, example: Any, bytes_before: int = 0) -> None:
        self.room, self.count, self.example = room, count, example
        self.offsets = list(accumulate((leaf.itemsize for leaf in leaves(example)), initial=bytes_before))
        self.zero = next((leaf.full(0) for leaf in leaves(example)), count)

    @property
    def slices(self) -> int:
        return 1

    @staticmethod
    def bytes_for(count: Any, row_bytes: int, slices: int) -> Any:
        return (count * slices + _SLACK) * row_bytes

    def followed_by(self, example: Any) -> Table:
        return type(self)(self.room, self.count, example, self.offsets[-1])

    def moved(self, offset: Value) -> Table:
        return type(self)(self.room + offset, self.count, self.example, self.offsets[0])

    def vectors(self, start: Value | int = 0, stop: Value | None = None) -> Iterator[Value]:
        """Loop over the first row of each vector."""
        return loop(start, self.count if stop is None else stop, self.zero.lanes // self.slices)

    def _each(self, row: Value, action: Callable[..., Any], *trees: Any) -> Any:
        columns = (self.room + self.bytes_for(self.count, offset, self.slices) for offset in self.offsets)

        def at_row(leaf: Value, *values: Value) -> Any:
            return action(next(columns) + row * (self.slices * leaf.itemsize), leaf, *values)

        return mapped(at_row, self.example, *trees)

    def load(self, row: Value, scalar: bool = False) -> Any:
        return self._each(row, lambda address, leaf: address.load(leaf.dtype, 0 if scalar else leaf.lanes))

    def store(self, row: Value, values: Any) -> None:
        self._each(row, lambda address, _, value: address.store(value), values)

    def fill(self, reducer: Reducer) -> None:
        for first in self.vectors():
            self.store(first, reducer.start(self.zero))

    def ids(self, at: Any) -> Any:
        """The groups at a cursor, as `add` and `look_up` take them."""
        return Ids(at)

    def take(self, tile: Tile, name: str, first: Value) -> Value:
        """A vector of an operand that has a value per group."""
        view = tile.views[name]
        raw = view.gather([view.at(0, minimum(first + lane, self.count - 1)) for lane in range(tile.lanes)])
        return view.operand.format.decode(raw, tile.zero.dtype)

    def put(self, tile: Tile, name: str, first: Value, values: Value) -> None:
        view = tile.views[name]
        raw = view.operand.format.encode(values)
        whole = (first + tile.lanes <= self.count) & (view.along[0][1] == raw.itemsize)
        with when(whole):
            view.at(0, first).store(raw)
        with when(~whole):
            for lane in loop(0, minimum(self.count - first, tile.lanes)):
                view.at(0, first + lane).store(raw.lane(lane))

    def add(self, reducer: Reducer, ids: Ids, terms: Any) -> None:
        """Reduce each entry's term into its group's row."""
        at, zero = ids.at, self.zero
        terms = at.padded(terms, reducer.neutral(zero.widen(at.lanes)))
        with when(ids.uniform):
            state = reducer.across(reducer.add(reducer.start(zero), split(terms, zero.lanes)))
            self.store(ids.first, reducer.merge(state, self.load(ids.first, True)))
        with when(~ids.uniform):
            spills = mapped(_spill, terms)
            for first in loop(0, at.lanes // 4):
                for quarter in range(4):  # distant entries are less likely to wait for each other's row
                    lane = first + quarter * (at.lanes // 4)
                    term = mapped(
                        lambda v, space, i=lane: (space + i * v.itemsize).load(v.dtype), terms, spills
                    )
                    row = ids[lane]
                    self.store(row, reducer.add(self.load(row, True), [term]))

    def look_up(self, ids: Ids, derive: Callable[[Any], Any] = lambda row: row) -> Any:
        """Each entry's group's row, or what `derive` makes of it: once only, if all have one group."""
        at = ids.at
        shared = derive(self.load(ids.first, True))
        found = Variable(
            mapped(lambda value: value if value.dtype == "bool" else value.widen(at.lanes), shared)
        )
        with when(~ids.uniform):
            rows = [self.load(ids[lane], True) for lane in range(at.lanes)]
            found.set(derive(mapped(lambda *scalars: vector(scalars), *rows)))
        return found.get()


class TableAcross(Table):
    """For a tile with a slice in each lane. A row holds a vector of each leaf, and a cursor has one id."""

    @property
    def slices(self) -> int:
        return self.zero.lanes

    def ids(self, at: Any) -> Value:
        view = at.tile.views["ids"]
        return view.operand.format.decode(view.load(view.at(0, at.first)), "int64")

    def take(self, tile: Tile, name: str, first: Value) -> Value:
        return tile.take(name, tile.zero.dtype, first)

    def put(self, tile: Tile, name: str, first: Value, values: Value) -> None:
        tile.put(name, values, first)

    def add(self, reducer: Reducer, ids: Any, terms: Any) -> None:
        self.store(ids, reducer.add(self.load(ids), [terms]))

    def look_up(self, ids: Any, derive: Callable[[Any], Any] = lambda row: row) -> Any:
        return derive(self.load(ids))


def _spill(value: Value) -> Pointer:
    space = stack(value.lanes * value.itemsize)
    space.store(value)
    return space
