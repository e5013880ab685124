"""Tiles whose vectors run along each slice, straight from the caller's memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from idealmax.cpu.reducers import Max, Reducer
from idealmax.cpu.simd import (
    Format,
    Pointer,
    StackArray,
    Value,
    Variable,
    concat,
    earlier,
    either,
    here,
    iota,
    loop,
    mapped,
    select,
    stack,
    when,
)
from idealmax.cpu.simd.memory import LINE
from idealmax.cpu.tiles.line import LineCursor
from idealmax.cpu.tiles.tile import UNROLL, Block, Cursor, Tile, accumulate, tidily
from idealmax.cpu.tiles.view import View, scatter
from idealmax.cpu.variant import Operand

ALIGNED_VECTORS = 8
"""In a row of no more vectors than this, aligning them costs more at the ends than it saves."""
_WRITES_AHEAD = 2048
"""Bytes by which a prefetch of the output leads the pass, which may be storing there."""


def stash_output(operands: Iterable[Operand], dtype: str) -> str | None:
    """The output that can hold working values until it is written, if there is one."""
    fits = (o.name for o in operands if o.role == "write" and o.access == "unit" and o.format.raw == dtype)
    return next(fits, None)


class Rows(Tile):
    """Slices are passed one after another, but the arithmetic between passes has one in each lane.

    A slice is at least one vector long. Its last vector overlaps the one before, so no access needs a mask.
    """

    def __init__(
        self, block: Block, number: Value, first: Value, count: Value, start: Value, n: Value
    ) -> None:
        super().__init__(block, number, first, count, start, n)
        self.stash = stash_output(block.variant.operands, self.zero.dtype)
        if self.stash in self.views:
            self.views["stash"] = self.views[self.stash]
        else:
            size = self.zero.itemsize
            operand = Operand("stash", Format(self.zero.dtype, size), "slice", "unit", False)
            origin = block.stash + -size * start
            self.views["stash"] = View(operand, origin, block.geometry.panel_bytes, [(n, size)])

    def slices(self) -> list[Value]:
        return [self.count.full(0)] * self.lanes if self.block.variant.one_row else super().slices()

    def fold(self, reducer: Reducer, step: Callable[[Cursor], Any]) -> Any:
        start = reducer.start(self.zero)
        totals, before, spreads = StackArray(start, self.lanes), here(), _Spreads()
        for row in loop(0, 1 if self.block.variant.one_row else self.count):
            state, pending = Variable(start), []  # type: Variable[Any], list[Callable[[], None]]
            at = partial(_Cursor, self, row, partial(spreads.lane, before, here(), row))
            # Vectors that overlap others are read first and written last, since the output may be the input.
            last = step(at(self.n - self.lanes, self.lanes, pending))
            if reducer.is_idempotent:
                accumulate(reducer, state, last, self.zero, None)
                for cursor in self._aligned(reducer, row, at, pending):
                    accumulate(reducer, state, step(cursor), self.zero, None)
            else:
                self._add_up(reducer, state, last, lambda first, lanes, at=at: step(at(first, lanes)))
            for store in pending:
                store()
            totals[row] = reducer.finish(state.get())
        return _merge_lanes(reducer, [totals[row] for row in self.slices()])

    def _aligned(
        self, reducer: Reducer, row: Value, at: Callable[..., Cursor], pending: list[Callable[[], None]]
    ) -> Iterator[Cursor]:
        """Loop over a row but for its last vector, for a pass whose result cannot depend on the alignment."""
        lanes, wide, first = self.lanes, UNROLL * self.lanes, self.n.full(0)
        guide = self.views.get("x" if isinstance(reducer, Max) else "y")
        if guide is not None and guide.operand.access == "unit":
            yield at(first, lanes, pending)
            skew = -(guide.at(row, self.start).address() // guide.operand.format.itemsize) & (lanes - 1)
            first = select(self.n > ALIGNED_VECTORS * lanes, skew, 0)
        covered = (self.n - 1 - first) & -lanes  # by whole vectors, which leaves the last something to do
        for done in loop(0, covered & -wide, wide):
            yield at(first + done, wide)
        for done in loop(covered & -wide, covered, lanes):
            yield at(first + done, lanes)

    def _add_up(self, reducer: Reducer, state: Variable[Any], last: Any, terms: Callable[..., Any]) -> None:
        """Add the terms of each step of a row during the next step.

        They are ready by then. Added at once, they would clog the processor's queue while they wait. The
        `last` vector's terms, and those of the leading vectors that fill no step, wait for the first step.
        """
        lanes, wide, integer = self.lanes, UNROLL * self.lanes, self.zero.bits().dtype
        covered, neutral = (self.n - 1) & -lanes, reducer.neutral(self.zero)
        fresh = iota(integer, lanes) >= (covered + lanes - self.n).to(integer)
        waiting = Variable(mapped(lambda value: value.widen(wide), neutral))

        def push(new: Any) -> None:
            waiting.set(mapped(lambda a, b: concat([a, *b.split(lanes)[:-1]]), new, waiting.get()))

        push(either(fresh, last, neutral))
        first = covered & wide - 1
        for done in loop(0, first, lanes):
            push(terms(done, lanes))
        for done in tidily(reducer, state, covered & -wide, wide):
            new = terms(first + done, wide)
            accumulate(reducer, state, waiting.get(), self.zero, None)
            waiting.set(new)
        accumulate(reducer, state, waiting.get(), self.zero, None)

    def scan(self, lanes: int = 0, start: Value | int = 0, stop: Value | None = None) -> Iterator[LineCursor]:
        """With cursors of any width, over all of the slice or those that begin in a range."""
        for first in loop(start, self.n if stop is None else stop, lanes or self.lanes):
            yield LineCursor(self, first, lanes or self.lanes)


class _Spreads:
    """The current row's lane of per-slice values, each fetched once and outside the loops."""

    def __init__(self) -> None:
        self.known: dict[int, tuple[Value, Value]] = {}

    def lane(self, before_rows: Any, before_entries: Any, row: Value, value: Value) -> Value:
        if id(value) not in self.known:
            space = stack(value.lanes * value.itemsize)
            with earlier(before_rows):
                space.store(value)
            with earlier(before_entries):
                self.known[id(value)] = value, (space + row * value.itemsize).load(value.dtype)
        return self.known[id(value)][1]


def _merge_lanes(reducer: Reducer, states: list[Any]) -> Any:
    """Merge the lanes of `states[row]` into lane `row`, in the same order for every row."""
    lanes = len(states)
    while len(states) > 1:
        half = len(states) // 2
        low = [lanes + lane - half if lane & half else lane for lane in range(lanes)]
        high = [position + half for position in low]
        states = [
            reducer.merge(*(mapped(lambda u, v, o=order: u.shuffle(o, v), a, b) for order in (low, high)))
            for a, b in zip(states[:half], states[half:], strict=True)
        ]
    return states[0]


class _Cursor(Cursor):
    def __init__(
        self,
        tile: Rows,
        row: Value,
        lane_of: Callable[[Value], Value],
        first: Value,
        lanes: int,
        pending: list[Callable[[], None]] | None = None,
    ) -> None:
        self.tile, self.row, self.lane_of, self.lanes, self.pending = tile, row, lane_of, lanes, pending
        self.first = tile.start + first
        integer = tile.zero.bits().dtype
        self.position = iota(integer, lanes) + first.to(integer)

    def _address(self, view: View) -> Pointer:
        if view.operand.access == "unit":
            return view.at(self.row, 0) + self.first * view.operand.format.itemsize
        return view.at(self.row, 0)

    def _addresses(self, view: View) -> list[Pointer]:
        return [view.at(self.row, self.first + lane) for lane in range(self.lanes)]

    def _fetch(self, name: str, dtype: str) -> Value:
        view = self.tile.views[name]
        if view.operand.access == "strided":
            raw = view.gather(self._addresses(view))
        else:
            raw = view.load(self._address(view), self.lanes if view.operand.access == "unit" else 0)
        return view.operand.format.decode(raw, dtype).widen(self.lanes)

    def load(self, stream: str) -> Value:
        return self.tile.block.reader.read(stream, self._fetch)

    def spread(self, value: Value) -> Value:
        return self.lane_of(value).widen(self.lanes)

    def store(self, name: str, value: Value) -> None:
        view = self.tile.views[name]
        raw = view.operand.format.encode(value)
        if view.operand.access == "unit":
            write = partial(self._address(view).store, raw)
        else:
            write = partial(scatter, raw, self._addresses(view))
        if self.pending is None:
            write()
        else:
            self.pending.append(write)

    def if_included(self, compute: Callable[[], Value]) -> Value:
        if "where" not in self.tile.views or self.lanes == self.tile.lanes:
            return compute()
        result = Variable(self.tile.zero.widen(self.lanes))
        with when(self._fetch("where", "bool").any(), likely=True):
            result.set(compute())
        return result.get()

    def prefetch(self) -> None:
        """Inputs are fetched for the next tile or piece, outputs for this one."""
        tile = self.tile
        for view in tile.block.views.values():
            operand, size = view.operand, view.operand.format.itemsize
            if operand.access != "unit" or self.lanes == tile.lanes:
                continue
            if operand.role == "read":
                ahead = tile.n * size if tile.block.variant.split else tile.count * view.across
            elif operand.role == "write":
                ahead = tile.n.full(_WRITES_AHEAD)
            else:
                continue
            for line in range(0, self.lanes * size, LINE):
                (self._address(tile.views[operand.name]) + ahead + line).prefetch(operand.role == "write")
