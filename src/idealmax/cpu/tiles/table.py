"""Values by group, in scratch memory, for rows whose entries name their groups."""

from __future__ import annotations

from collections.abc import Callable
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
    split,
    stack,
    vector,
    when,
)
from idealmax.cpu.tiles.line import LineCursor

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
    """`count` rows shaped like `example`, a tree of vectors, with each of its leaves as a column."""

    def __init__(self, room: Pointer, count: Value, example: Any, bytes_before: int = 0) -> None:
        self.room, self.count, self.example = room, count, example
        self.offsets = list(accumulate((leaf.itemsize for leaf in leaves(example)), initial=bytes_before))

    @staticmethod
    def bytes_for(count: int, row_bytes: int) -> int:
        return (count + _SLACK) * row_bytes

    def followed_by(self, example: Any) -> Table:
        return Table(self.room, self.count, example, self.offsets[-1])

    def moved(self, offset: Value) -> Table:
        return Table(self.room + offset, self.count, self.example, self.offsets[0])

    def _each(self, action: Callable[..., Any], *trees: Any) -> Any:
        columns = (self.room + (self.count + _SLACK) * offset for offset in self.offsets)
        return mapped(lambda *values: action(next(columns), *values), self.example, *trees)

    def load(self, row: Value, scalar: bool = False) -> Any:
        return self._each(
            lambda column, v: (column + row * v.itemsize).load(v.dtype, 0 if scalar else v.lanes)
        )

    def store(self, row: Value, values: Any) -> None:
        self._each(lambda column, v, value: (column + row * v.itemsize).store(value), values)

    def fill(self, reducer: Reducer) -> None:
        zero = leaves(self.example)[0].full(0)
        for first in loop(0, self.count, zero.lanes):
            self.store(first, reducer.start(zero))

    def add(self, reducer: Reducer, ids: Ids, terms: Any) -> None:
        """Reduce each entry's term into its group's row."""
        at, zero = ids.at, leaves(self.example)[0].full(0)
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


def _spill(value: Value) -> Pointer:
    space = stack(value.lanes * value.itemsize)
    space.store(value)
    return space
