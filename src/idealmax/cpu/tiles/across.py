"""Tiles of the segments of neighbouring slices. A vector holds one position of those slices.

The positions come sorted by segment, in the operand `order`, and its `offsets` bound the segments.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from idealmax.cpu.reducers import Reducer
from idealmax.cpu.simd import (
    StackArray,
    Value,
    Variable,
    concat,
    constant,
    earlier,
    here,
    iota,
    loop,
    mapped,
    minimum,
    stack,
    when,
    word,
)
from idealmax.cpu.simd.masked import load_where, store_where
from idealmax.cpu.tiles.ragged import integer_at
from idealmax.cpu.tiles.tile import Cursor, Tile, accumulate, tidily
from idealmax.cpu.tiles.view import View

_AHEAD = 24
"""Places in the order by which a prefetch leads the first pass."""


class Neighbours:
    """`count` slices, no more than `lanes`. The first lies `back` slices before the one that `single` has."""

    def __init__(self, single: Tile, back: Value, count: Value, lanes: int) -> None:
        self.single, self.count, self.lanes = single, count, lanes
        self.views = {name: view.moved(-back * view.across) for name, view in single.views.items()}
        self.filled = iota("int32", lanes) < count.to("int32")

    def load(self, view: View, position: Value, dtype: str) -> Value:
        """Lanes past the last slice hold 0, or repeat it."""
        form, address = view.operand.format, view.at(0, position)
        raw, stride = Variable(constant(0, form.raw, self.lanes)), word(0) + view.across
        adjacent = stride == form.itemsize
        with when(adjacent, likely=True):
            raw.set(load_where(address, form.raw, self.filled))
        with when(stride == 0, likely=False):
            raw.set(view.load(address).widen(self.lanes))
        with when(~adjacent & (stride != 0), likely=False):
            offsets = (minimum(lane, self.count - 1) * view.across for lane in range(self.lanes))
            raw.set(view.gather([address.pinned() + offset for offset in offsets]))
        return form.decode(raw.get(), dtype)

    def store(self, view: View, position: Value, value: Value) -> None:
        raw, address = view.operand.format.encode(value), view.at(0, position)
        with when(view.across == raw.itemsize, likely=True):
            store_where(address, raw, self.filled)
        with when(view.across != raw.itemsize, likely=False):
            space = stack(self.lanes * raw.itemsize)
            space.store(raw)
            for lane in loop(0, self.count):
                (address + lane * view.across).store(view.load(space + lane * raw.itemsize))


class Across(Tile):
    """`count` segments from number `first` on, in each of the `neighbours`.

    Segments are passed one after another. A per-slice value has the neighbours' lanes for each in turn.
    """

    def __init__(self, neighbours: Neighbours, first: Value, count: Value, segments: int) -> None:
        single = neighbours.single
        self.block, self.number, self.start, self.views = (
            single.block,
            single.number,
            single.start,
            neighbours.views,
        )
        self.neighbours, self.first, self.count, self.segments = neighbours, first, count, segments
        self.lanes, self.n = segments * neighbours.lanes, self._offset(count) - self._offset(0)
        self.zero, self.passes = constant(0, single.zero.dtype, self.lanes), 0

    def _offset(self, row: Value | int) -> Value:
        return integer_at(self.views["offsets"], self.first + row)

    def _rows(self) -> list[Value]:
        """The segment for each run of lanes."""
        return [minimum(row, self.count - 1) for row in range(self.segments)]

    def take(self, name: str, dtype: str, position: Value | int = 0) -> Value:
        values = StackArray(constant(0, dtype, self.neighbours.lanes), self.segments)
        for row in loop(0, self.count):
            values[row] = self.neighbours.load(self.views[name], self.first + row, dtype)
        return concat([values[row] for row in self._rows()])

    def put(self, name: str, value: Value, position: Value | int = 0) -> None:
        lanes, space = self.neighbours.lanes, stack(value.lanes * value.itemsize)
        space.store(value)
        for row in loop(0, self.count):
            own = (space + row * (lanes * value.itemsize)).load(value.dtype, lanes)
            self.neighbours.store(self.views[name], self.first + row, own)

    def fold(self, reducer: Reducer, step: Callable[[Cursor], Any]) -> Any:
        zero = constant(0, self.zero.dtype, self.neighbours.lanes)
        totals, before, self.passes = StackArray(reducer.start(zero), self.segments), here(), self.passes + 1
        for row in loop(0, self.count):
            start, state = self._offset(row), Variable(reducer.start(zero))
            length, spread = self._offset(row + 1) - start, partial(self._own_lanes, before, here(), row)
            for done in tidily(reducer, state, length, 1):
                accumulate(reducer, state, step(_Cursor(self, start + done, spread)), zero, None)
            totals[row] = reducer.finish(state.get())
        return mapped(lambda *parts: concat(parts), *(totals[row] for row in self._rows()))

    def _own_lanes(self, before_rows: Any, before_entries: Any, row: Value, value: Value) -> Value:
        """The current segment's part of a per-slice value, fetched outside the loop over its entries."""
        lanes, space = self.neighbours.lanes, stack(value.lanes * value.itemsize)
        with earlier(before_rows):
            space.store(value)
        with earlier(before_entries):
            return (space + row * (lanes * value.itemsize)).load(value.dtype, lanes)


class _Cursor(Cursor):
    """The position at `place` in the order."""

    def __init__(self, tile: Across, place: Value, spread: Callable[[Value], Value]) -> None:
        self.tile, self.own_lanes, order = tile, spread, tile.views["order"]
        self.first = integer_at(order, place)
        if tile.passes == 1:
            coming = integer_at(order, minimum(place + _AHEAD, tile.neighbours.single.n - 1))
            for name in (name for name in ("x", "dy", "y") if name in tile.views):
                tile.views[name].at(0, coming).prefetch(name == "y")

    def _fetch(self, name: str, dtype: str) -> Value:
        return self.tile.neighbours.load(self.tile.views[name], self.first, dtype)

    def load(self, stream: str) -> Value:
        return self.tile.block.reader.read(stream, self._fetch)

    def spread(self, value: Value) -> Value:
        return self.own_lanes(value)

    def store(self, name: str, value: Value) -> None:
        self.tile.neighbours.store(self.tile.views[name], self.first, value)
