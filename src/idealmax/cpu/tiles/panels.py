"""Tiles that hold a different slice in each lane.

A block's entries are first copied to panels in scratch memory, position by position. That reads memory once
and in its own order, whatever the strides, and leaves the passes a small contiguous array. The peaks are
found on the way in, and the last pass is done on the way out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from idealmax.cpu.pairs import INF
from idealmax.cpu.reducers import Max, Reducer
from idealmax.cpu.simd import (
    Pointer,
    StackArray,
    Value,
    Variable,
    concat,
    constant,
    earlier,
    here,
    iota,
    loop,
    maximum,
    minimum,
    pinned,
    precedes,
    select,
    target,
    when,
    word,
)
from idealmax.cpu.tiles.tile import UNROLL, Block, Cursor, Tile, accumulate, tidily
from idealmax.cpu.tiles.view import View, scatter

MOST_TILES = 32
"""In a block. Their per-slice values wait on the stack for the last pass."""


class _Arrival(NamedTuple):
    """A place in the loop that fills the panels, and a group of one stream's entries there."""

    mark: Any
    number: Value
    position: Value
    entries: Value


class Panels(Tile):
    """One panel per stream. What a pass stores takes the place of the first."""

    arrivals: dict[str, _Arrival]
    last_pass: tuple[Callable[[Cursor], Value], Any] | None = None

    @classmethod
    def each_of(cls, block: Block, start: Value, n: Value, reads: bool, writes: bool) -> Iterator[Tile]:
        arrivals, group = {}, block.variant.group
        if reads:
            for tile, position in cls._groups(block, start, n):
                for stream in block.variant.streams:
                    entries = block.reader.read(stream, partial(tile.fetch, position))
                    tile.panel(stream, position).store(entries)
                    arrivals[stream] = _Arrival(here(), tile.number, position, entries)
        before = here()
        for worked in cls._tiles(block, start, n):
            worked.arrivals = arrivals
            yield worked
        if writes and "y" in block.views:
            step, mark = worked.last_pass or (lambda at: at("y"), None)
            carried = Carried(before, mark, worked.number, MOST_TILES)
            for tile, position in cls._groups(block, start, n):
                stride = min(group, max(1, UNROLL * tile.native // tile.lanes))
                cursors = (
                    _LateCursor(tile, position + first, stride * tile.lanes, carried)
                    for first in range(0, group, stride)
                )
                tile.deliver(position, concat([step(at) for at in cursors]))

    @classmethod
    def _tiles(cls, block: Block, start: Value, n: Value) -> Iterator[Panels]:
        for layer, number in cls._layers(block):
            yield from cls._tiles_in(layer, number, start, n)

    @staticmethod
    def _layers(block: Block) -> Iterator[tuple[Block, Value | int]]:
        """Loop over layers, each as a block, with the number of its first tile."""
        if block.layers is None or block.variant.split:
            yield block, 0
            return
        count, strides = block.layers
        for layer in loop(0, count):
            views = {name: view.moved(layer * strides[name]) for name, view in block.views.items()}
            yield block._replace(views=views), layer * block.tiles

    @classmethod
    def _tiles_in(cls, block: Block, numbered_from: Value | int, start: Value, n: Value) -> Iterator[Panels]:
        """The last tile overlaps the one before, so all are full unless the block is narrower than one."""
        lanes, count = block.variant.lanes, cls._count(block)
        for number in loop(0, block.tiles):
            first = minimum(number * lanes, block.size - count)
            yield cls(block, numbered_from + number, first, count, start, n)

    @classmethod
    def _count(cls, block: Block) -> Value:
        return minimum(block.variant.lanes, block.size)

    @classmethod
    def _groups(cls, block: Block, start: Value, n: Value) -> Iterator[tuple[Panels, Value]]:
        """Loop over the tiles and their groups of positions, in memory order."""
        raise NotImplementedError

    def _load(self, view: View, position: Value) -> Value:
        """A group of positions of an operand with unit access, counted from the slice's beginning."""
        raise NotImplementedError

    def _store(self, view: View, position: Value, raw: Value) -> None:
        raise NotImplementedError

    def prefetch(self, first: Value, lanes: int) -> None:
        """Ask for a cursor's share of the next block's inputs, and of this block's output."""
        raise NotImplementedError

    @property
    def native(self) -> int:
        return target.TARGET.vector_bytes // self.zero.itemsize

    def _positions(self, first: Value) -> list[Value]:
        return [first + step for step in range(self.block.variant.group)]

    def _everywhere(self, view: View, first: Value) -> list[Pointer]:
        return [view.at(slice_, position) for position in self._positions(first) for slice_ in self.slices()]

    def fetch(self, first: Value, name: str, dtype: str) -> Value:
        view, first = self.views[name], self.start + first
        decode = view.operand.format.decode
        if view.operand.access == "zero":
            return concat(
                [decode(view.load(view.at(0, p)), dtype).widen(self.lanes) for p in self._positions(first)]
            )
        if view.operand.access == "unit":
            return decode(self._load(view, first), dtype)
        return decode(self._gather(view, first), dtype)

    def _gather(self, view: View, first: Value) -> Value:
        """An operand in the opposite order to x's has runs too, the other way, and those are loaded whole."""
        if view.operand.nested or view.operand.role != "read":
            return view.gather(self._everywhere(view, first))
        group, lanes, size = self.block.variant.group, self.lanes, view.operand.format.itemsize
        raw = Variable(constant(0, view.operand.format.raw, group * lanes))
        if self.block.variant.layout == "columns":
            with when(crosses := word(size) == view.along[0][1]):
                origin = view.at(0, first).pinned()
                runs = concat([view.load(origin + slice_ * view.across, group) for slice_ in self.slices()])
                raw.set(runs.shuffle(lane * group + step for step in range(group) for lane in range(lanes)))
        else:
            with when(crosses := (word(size) == view.across) & (self.count == lanes)):
                raw.set(concat([view.load(view.at(0, p), lanes) for p in self._positions(first)]))
        with when(~crosses):
            raw.set(view.gather(self._everywhere(view, first)))
        return raw.get()

    def deliver(self, first: Value, entries: Value) -> None:
        view, first = self.views["y"], self.start + first
        raw = view.operand.format.encode(entries)
        if view.operand.access == "unit":
            self._store(view, first, raw)
        else:
            scatter(raw, self._everywhere(view, first))

    def panel(self, name: str, position: Value) -> Pointer:
        streams = self.block.variant.panels
        index = self.number * len(streams) + (streams.index(name) if name in streams else 0)
        return (
            self.block.scratch
            + index * self.block.geometry.panel_bytes
            + position * self.lanes * self.zero.itemsize
        )

    def highest(self, stream: str) -> Value:
        mark, number, position, entries = self.arrivals[stream]
        zero = self.zero.widen(max(self.lanes, self.native))
        peaks = StackArray(zero, MOST_TILES)
        with earlier(mark):
            group = Max().across(entries, zero.lanes)
            peaks[number] = pinned(maximum(group, select(position == 0, -INF, peaks[number])))
        return Max().across(peaks[self.number], self.lanes)

    def output(self, step: Callable[[Cursor], Value]) -> None:
        self.last_pass = step, here()

    def fold(self, reducer: Reducer, step: Callable[[Cursor], Any]) -> Any:
        # A tile of few slices fills each vector with several positions, whose states merge at the end.
        zero, short = self.zero.widen(max(self.lanes, self.native)), self.block.variant.layout == "short"
        wide = 2 * zero.lanes if short else UNROLL * self.native
        stacked, stride = zero.lanes // self.lanes, wide // self.lanes
        state, unrolled = Variable(reducer.start(zero)), self.n & -stride
        for position in loop(0, unrolled, stride) if short else tidily(reducer, state, unrolled, stride):
            accumulate(reducer, state, step(_Cursor(self, position, wide)), zero, None)
        for position in loop(unrolled, self.n, stacked):
            at = _Cursor(self, position, zero.lanes)
            fresh = at.position < self.n.to(at.position.dtype) if stacked > 1 else None
            accumulate(reducer, state, step(at), zero, fresh)
        return reducer.across(reducer.finish(state.get()), self.lanes)

    def scan(self, lanes: int = 0) -> Iterator[Cursor]:
        for position in loop(0, self.n):
            yield _Cursor(self, position, self.lanes)


def group_starts(n: Value, group: int) -> Iterator[Value]:
    """The last group overlaps the one before."""
    for position in loop(0, n, group):
        yield minimum(position, n - group)


class _Cursor(Cursor):
    def __init__(self, tile: Panels, first: Value, lanes: int) -> None:
        self.tile, self.first, self.lanes = tile, first, lanes
        integer = tile.zero.bits().dtype
        self.position = iota(integer, lanes, tile.lanes) + first.to(integer)

    def load(self, stream: str) -> Value:
        return self.tile.panel(stream, self.first).load(self.tile.zero.dtype, self.lanes)

    def spread(self, value: Value) -> Value:
        return value.widen(self.lanes)

    def store(self, name: str, value: Value) -> None:
        self.tile.panel(name, self.first).store(value)

    def prefetch(self) -> None:
        self.tile.prefetch(self.first, self.lanes)


class Carried:
    """Carries values from `mark` in the loop over tiles, which began after `before`, to a later pass."""

    def __init__(self, before: Any, mark: Any, number: Value, most: int) -> None:
        self.before, self.mark, self.number, self.most = before, mark, number, most
        self.known: dict[int, StackArray[Value]] = {}

    def take(self, value: Value, number: Value) -> Value:
        if precedes(value, self.before):
            return value
        if id(value.node) not in self.known:
            self.known[id(value.node)] = StackArray(value, self.most)
            with earlier(self.mark):
                self.known[id(value.node)][self.number] = value
        return self.known[id(value.node)][number]


class _LateCursor(_Cursor):
    def __init__(self, tile: Panels, first: Value, lanes: int, carried: Carried) -> None:
        super().__init__(tile, first, lanes)
        self.carried = carried

    def broadcast(self, value: Value) -> Value:
        return super().broadcast(self.carried.take(value, self.tile.number))
