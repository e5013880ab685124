"""Tiles whose slices are stretches of one vector, each of its own length, as the rows of a CSR matrix are."""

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
    here,
    iota,
    loop,
    mapped,
    maximum,
    minimum,
    stack,
    when,
)
from idealmax.cpu.simd.masked import load_where, store_where
from idealmax.cpu.tiles.rows import _merge_lanes, _Spreads
from idealmax.cpu.tiles.tile import UNROLL, Cursor, Tile, accumulate, tidily
from idealmax.cpu.tiles.view import View

REGISTERS = 2
"""Of per-slice values. With one, short slices would wait for the long chains of arithmetic between passes."""


class Ragged(Tile):
    """`count` slices from number `first` on, of the one row that `whole` has. Its `offsets` bound them.

    As in `Rows`, slices are passed one after another, and the arithmetic between passes has one in each
    lane. A slice may be empty or shorter than a vector, so its last vector is masked.
    """

    def __init__(self, whole: Tile, first: Value, count: Value) -> None:
        self.whole, self.first = whole, first
        super().__init__(
            whole.block, whole.number, first, count, whole.start, self._offset(count) - self._offset(0)
        )
        self.lanes, self.zero = REGISTERS * whole.lanes, whole.zero.widen(REGISTERS * whole.lanes)
        # Slices' last vectors overlap in memory, where a load would wait for the masked store before it.
        self.ends = {name: StackArray(whole.zero, self.lanes) for name in ("stash", "y")}
        self.views = {  # an operand with a value per slice has them along the row
            name: view._replace(origin=view.at(0, first), across=view.along[0][1])
            for name, view in whole.views.items()
        }

    def _offset(self, row: Value | int) -> Value:
        return integer_at(self.whole.views["offsets"], self.first + row)

    def _bounds(self, row: Value) -> tuple[Value, Value, Value]:
        """Where a slice begins, where its last vector does, and which lanes of that are inside it."""
        zero, (start, stop) = self.whole.zero, (self._offset(row), self._offset(row + 1))
        last, integer = start + (maximum(stop - start - 1, 0) & -zero.lanes), zero.bits().dtype
        return start, last, iota(integer, zero.lanes) < (stop - last).to(integer)

    def fold(self, reducer: Reducer, step: Callable[[Cursor], Any]) -> Any:
        zero, lanes = self.whole.zero, self.whole.lanes
        wide, totals = UNROLL * lanes, StackArray(reducer.start(zero), self.lanes)
        before, spreads = here(), _Spreads()
        for row in loop(0, self.count):
            (start, last, inside), state = self._bounds(row), Variable(reducer.start(zero))
            at = partial(_Cursor, self, row, partial(spreads.lane, before, here(), row), start)
            with when(last > start):
                unrolled = (last - start) & -wide
                for done in tidily(reducer, state, unrolled, wide):
                    accumulate(reducer, state, step(at(start + done, wide)), zero, None)
                for first in loop(start + unrolled, last, lanes):
                    accumulate(reducer, state, step(at(first, lanes)), zero, None)
            accumulate(reducer, state, step(at(last, lanes, inside)), zero, inside)
            totals[row] = reducer.finish(state.get())
        states = [totals[row] for row in self.slices()]
        merged = [
            _merge_lanes(reducer, states[first : first + lanes]) for first in range(0, self.lanes, lanes)
        ]
        return mapped(lambda *registers: concat(registers), *merged)

    def output(self, step: Callable[[Cursor], Value]) -> None:
        super().output(step)
        view = self.whole.views["y"]
        for row in loop(0, self.count):
            (_, last, inside), raw = self._bounds(row), view.operand.format.encode(self.ends["y"][row])
            store_where(view.at(0, 0) + last * raw.itemsize, raw, inside)


def integer_at(view: View, position: Value | int) -> Value:
    return view.operand.format.decode(view.load(view.at(0, position)), "int64")


class _Cursor(Cursor):
    """Entries from `first` on, of a slice that begins at `start`. Only the lanes `inside` it are accessed."""

    def __init__(
        self,
        tile: Ragged,
        row: Value,
        lane_of: Callable[[Value], Value],
        start: Value,
        first: Value,
        lanes: int,
        inside: Value | None = None,
    ) -> None:
        self.tile, self.whole, self.ends, self.row, self.lane_of = tile, tile.whole, tile.ends, row, lane_of
        self.first, self.lanes, self.inside = first, lanes, inside
        integer = tile.zero.bits().dtype
        self.position = iota(integer, lanes) + (first - start).to(integer)

    def _fetch(self, name: str, dtype: str) -> Value:
        if name in self.ends and self.inside is not None:
            return self.ends[name][self.row]
        view = self.whole.views[name]
        form, access = view.operand.format, view.operand.access
        address = view.at(0, 0) + self.first * form.itemsize
        if access == "zero" or name == "any_scale":
            raw = view.load(view.at(0, 0)).widen(self.lanes)
        elif access == "strided":
            space = stack(self.lanes * form.itemsize)
            for lane in loop(0, self.lanes):
                position = minimum(self.first + lane, self.whole.n - 1)
                (space + lane * form.itemsize).store(view.load(view.at(0, position)))
            raw = view.load(space, self.lanes)
        elif self.inside is None:
            raw = view.load(address, self.lanes)
        else:
            raw = load_where(address, form.raw, self.inside)
        return form.decode(raw, dtype)

    def load(self, stream: str) -> Value:
        return self.tile.block.reader.read(stream, self._fetch)

    def spread(self, value: Value) -> Value:
        return self.lane_of(value).widen(self.lanes)

    def store(self, name: str, value: Value) -> None:
        """Outputs are new, and so contiguous."""
        view = self.whole.views[name]
        if self.inside is None:
            raw = view.operand.format.encode(value)
            (view.at(0, 0) + self.first * raw.itemsize).store(raw)
        else:
            self.ends[name][self.row] = value
