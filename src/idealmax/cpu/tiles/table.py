"""Values by group, in scratch memory, for rows whose entries name their groups."""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate
from typing import Any

from idealmax.cpu.reducers import Reducer
from idealmax.cpu.simd import Pointer, Value, Variable, leaves, loop, mapped, split, stack, vector, when
from idealmax.cpu.tiles.line import LineCursor

_SLACK = 16
"""Rows past the last group, so that a column can be walked in whole vectors."""


class Ids:
    """The groups of a cursor's entries. Sorted ids come in runs, within which a table is touched once."""

    def __init__(self, at: LineCursor) -> None:
        self.at, self.view = at, at.tile.views["ids"]
        ids = at.fetch("ids", "int64")
        self.first = ids.lane(0)
        self.uniform = ~(ids != self.first).any()

    def __getitem__(self, lane: Value) -> Value:
        return self.view.load(self.view.at(0, self.at.first + lane))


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

    def _each(self, action: Callable[..., Any], *trees: Any) -> Any:
        columns = (self.room + (self.count + _SLACK) * offset for offset in self.offsets)
        return mapped(lambda *values: action(next(columns), *values), self.example, *trees)

    def load(self, row: Value, scalar: bool = False) -> Any:
        return self._each(
            lambda column, v: (column + row * v.itemsize).load(v.kind, 0 if scalar else v.lanes)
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
        with when(ids.uniform):
            terms_here = at.padded(terms, reducer.neutral(zero.widen(at.lanes)))
            state = reducer.across(reducer.add(reducer.start(zero), split(terms_here, zero.lanes)))
            self.store(ids.first, reducer.merge(state, self.load(ids.first, True)))
        with when(~ids.uniform):
            spills = mapped(_spill, terms)
            for lane in loop(0, at.count):
                term = mapped(lambda v, space, i=lane: (space + i * v.itemsize).load(v.kind), terms, spills)
                row = ids[lane]
                self.store(row, reducer.add(self.load(row, True), [term]))

    def look_up(self, ids: Ids) -> Any:
        """Each entry's group's row."""
        at = ids.at
        rows = Variable(mapped(lambda value: value.widen(at.lanes), self.load(ids.first, True)))
        with when(~ids.uniform):
            everyone = at.fetch("ids", "int64")
            found = [self.load(everyone.lane(lane), True) for lane in range(at.lanes)]
            rows.set(mapped(lambda *scalars: vector(scalars), *found))
        return rows.get()


def _spill(value: Value) -> Pointer:
    space = stack(value.lanes * value.itemsize)
    space.store(value)
    return space
