"""Values by group, in scratch memory, for rows whose entries name their groups."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from idealmax.cpu.reducers import Reducer
from idealmax.cpu.simd import (
    Pointer,
    Value,
    Variable,
    concat,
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
"""Rows past the last group, so that a table can be walked in whole vectors."""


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
    """`count` rows shaped like `example`, a tree of vectors of one type.

    A row holds a number of each leaf, side by side so that they share a cache line. A vector that is loaded
    or stored has neighbouring rows in its lanes. Other tables come `before` it, with that many bytes a row.
    """

    def __init__(self, room: Pointer, count: Value, example: Any, before: int = 0) -> None:
        self.room, self.count, self.example, self.before = room, count, example, before
        self.zero, self.columns = leaves(example)[0].full(0), len(leaves(example))
        self.row_values = 1 << (self.columns - 1).bit_length()
        self.row_bytes = self.row_values * self.zero.itemsize

    @staticmethod
    def bytes_for(count: Any, row_bytes: int) -> Any:
        return (count + _SLACK) * row_bytes

    def followed_by(self, example: Any) -> Table:
        return Table(self.room, self.count, example, self.before + self.row_bytes)

    def moved(self, offset: Value) -> Table:
        return Table(self.room + offset, self.count, self.example, self.before)

    def _at(self, row: Value) -> Pointer:
        return self.room + self.bytes_for(self.count, self.before) + row * self.row_bytes

    def _tree(self, values: list[Value]) -> Any:
        remaining = iter(values)
        return mapped(lambda _: next(remaining), self.example)

    def _columns(self, rows: Value) -> Any:
        """From rows that lie one after another in a vector."""
        return self._tree(
            [rows.shuffle(range(k, rows.lanes, self.row_values)) for k in range(self.row_values)]
        )

    def _rows(self, tree: Any) -> Value:
        """The reverse."""
        columns, lanes = leaves(tree), leaves(tree)[0].lanes
        joined = concat(columns + columns[:1] * (self.row_values - len(columns)))
        return joined.shuffle(k * lanes + lane for lane in range(lanes) for k in range(self.row_values))

    def load(self, first: Value) -> Any:
        return self._columns(self._at(first).load(self.zero.dtype, self.zero.lanes * self.row_values))

    def store(self, first: Value, values: Any) -> None:
        self._at(first).store(self._rows(values))

    def fill(self, reducer: Reducer) -> None:
        for first in loop(0, self.count, self.zero.lanes):
            self.store(first, reducer.start(self.zero))

    def _row(self, row: Value) -> Any:
        address, dtype, size = self._at(row), self.zero.dtype, self.zero.itemsize
        return self._tree([(address + k * size).load(dtype) for k in range(self.columns)])

    def _set_row(self, row: Value, values: Any) -> None:
        for k, value in enumerate(leaves(values)):
            (self._at(row) + k * value.itemsize).store(value)

    def add(self, reducer: Reducer, ids: Ids, terms: Any) -> None:
        """Reduce each entry's term into its group's row."""
        at, zero = ids.at, self.zero
        terms = at.padded(terms, reducer.neutral(zero.widen(at.lanes)))
        with when(ids.uniform):
            state = reducer.across(reducer.add(reducer.start(zero), split(terms, zero.lanes)))
            self._set_row(ids.first, reducer.merge(state, self._row(ids.first)))
        with when(~ids.uniform):
            spills = mapped(_spill, terms)
            for first in loop(0, at.lanes // 4):
                for quarter in range(4):  # distant entries are less likely to wait for each other's row
                    lane = first + quarter * (at.lanes // 4)
                    term = mapped(
                        lambda v, space, i=lane: (space + i * v.itemsize).load(v.dtype), terms, spills
                    )
                    row = ids[lane]
                    self._set_row(row, reducer.add(self._row(row), [term]))

    def look_up(self, ids: Ids, derive: Callable[[Any], Any] = lambda row: row) -> Any:
        """Each entry's group's row, or what `derive` makes of it: once only, if all have one group."""
        at, dtype = ids.at, self.zero.dtype
        shared = derive(self._row(ids.first))
        found = Variable(
            mapped(lambda value: value if value.dtype == "bool" else value.widen(at.lanes), shared)
        )
        with when(~ids.uniform):
            rows = [self._at(ids[lane]).load(dtype, self.row_values) for lane in range(at.lanes)]
            joined = concat(rows) if self.row_values > 1 else vector([row.lane(0) for row in rows])
            found.set(derive(self._columns(joined)))
        return found.get()


def _spill(value: Value) -> Pointer:
    space = stack(value.lanes * value.itemsize)
    space.store(value)
    return space
