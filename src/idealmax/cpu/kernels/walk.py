"""Passes in order over one row, or over a packed copy of some of its entries."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from typing import Any, NamedTuple, TypeVar

from idealmax.cpu.pairs import INF
from idealmax.cpu.reducers import Reducer
from idealmax.cpu.simd import (
    Pointer,
    Value,
    Variable,
    loop,
    mapped,
    maximum,
    minimum,
    select,
    split,
    store_kept,
    when,
)
from idealmax.cpu.simd.memory import LINE
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.line import LineCursor
from idealmax.cpu.tiles.tile import UNROLL, Tile, tidily

T = TypeVar("T")

_SLACK = 2 * UNROLL * LINE
"""Bytes after a column, for one step's stores and for alignment."""


class Walk:
    """Stands in for a tile of one row, so a per-slice value is the same in every lane.

    No two steps overlap. The last may reach past the end, where `at.padded` must supply what it reads.
    """

    def __init__(self, zero: Value, n: Value, cursor: Callable[[Value, int], LineCursor]) -> None:
        self.zero, self.n, self.cursor = zero, n, cursor
        self.lanes, self.step = zero.lanes, UNROLL * zero.lanes

    @staticmethod
    def along(row: Tile) -> Walk:
        return Walk(row.zero, row.n, partial(LineCursor, row))

    def scan(self, start: Value | int = 0, stop: Value | None = None) -> Iterator[LineCursor]:
        for first in loop(start, self.n if stop is None else stop, self.step):
            yield self.cursor(first, self.step)

    def fold(self, reducer: Reducer, step: Callable[[Any], Any]) -> Any:
        state = Variable(reducer.start(self.zero))
        for first in tidily(reducer, state, self.n, self.step):
            terms = split(step(self.cursor(first, self.step)), self.lanes)
            state.set(reducer.add(state.get(), terms))
        return mapped(lambda value: value.widen(self.lanes), reducer.across(reducer.finish(state.get())))


def each_row(tile: Tile, values: T) -> Iterator[tuple[Tile, T]]:
    """Loop over a tile of rows: each as a tile for scans, with its own `values` in every lane."""
    if tile.block.variant.one_row:
        yield tile, values
        return
    for number in loop(0, tile.count):
        row = copy(tile)
        row.views = {name: view.moved(number * view.across) for name, view in tile.views.items()}
        yield row, mapped(lambda value, lane=number: value.lane(lane).widen(value.lanes), values)


def put_in_row(row: Tile, name: str, scalar: Value, position: Value) -> None:
    view = row.views[name]
    view.at(0, position).store(view.operand.format.encode(scalar))


def row_keys(theta: Theta, at: LineCursor) -> Value:
    """What a row's entries rank by."""
    key = at(theta).orient(at("x"))
    return at.padded(key, key.full(-INF))


def next_above(key: Value) -> Value:
    """The next float. For +inf it is NaN, which no key reaches."""
    return select(key < 0, key.bits() - 1, abs(key).bits() + 1).view(key.dtype)


def group_maxima(walk: Walk, key: Callable[[Any], Value], stretches: Value, into: Pointer) -> None:
    """Cut a row into stretches, and those by lane into groups. At least k entries reach the k-th highest
    maximum.
    """
    length = Variable(walk.n)
    with when(stretches > 1):
        length.set((walk.n // stretches + walk.step) & -walk.step)
    for stretch in loop(0, stretches):
        maxima = Variable(walk.zero.full(-INF).widen(walk.step))
        for at in walk.scan(stretch * length.get(), minimum((stretch + 1) * length.get(), walk.n)):
            maxima.set(maximum(key(at), maxima.get()))
        (into + stretch * walk.step * walk.zero.itemsize).store(maxima.get())


def column_bytes(capacity: Any, itemsize: int) -> Any:
    """For a Python number or a `Value`."""
    return (capacity * itemsize + _SLACK) & -LINE


class Packed(NamedTuple):
    """`n` entries side by side: the addresses of their keys, and of a second column such as their weights."""

    keys: Value
    others: Value
    n: Value

    def appended(
        self, key: Value, other: Value | None, low: Value, high: Value | None, capacity: Value
    ) -> Packed:
        """With a step's entries whose keys are from `low` to `high`. At the capacity, some may have been
        lost.
        """
        n = self.n
        # A register at a time: joining their masks, and splitting them again, would cost more than the rest.
        for keys, others in split((key, other), low.lanes):
            kept = keys >= low if high is None else (keys >= low) & (keys <= high)
            for address, column in ((self.keys, keys), (self.others, others)):
                if column is not None:
                    store_kept(Pointer.at(address) + n * key.itemsize, column, kept)
            n = n + kept.flags().apply("ctpop")
        return self._replace(n=minimum(n, capacity))

    def pad(self, zero: Value) -> None:
        """Add dead entries for a walk's last step to read."""
        for address, padding in ((self.keys, -INF), (self.others, 0)):
            (Pointer.at(address) + self.n * zero.itemsize).store(
                zero.widen(UNROLL * zero.lanes).full(padding)
            )

    def walk(self, zero: Value) -> Walk:
        """Its streams are "key" and "other"."""
        walk: Walk = Walk(zero, self.n, lambda first, lanes: _PackedCursor(walk, first, lanes, self))
        return walk


class _PackedCursor(LineCursor):
    def __init__(self, walk: Any, first: Value, lanes: int, packed: Packed) -> None:
        super().__init__(walk, first, lanes)
        self.columns = {"key": packed.keys, "other": packed.others}

    def _address(self, name: str) -> Pointer:
        return Pointer.at(self.columns[name]) + self.first * self.tile.zero.itemsize

    def padded(self, value: T, padding: T) -> T:
        return value

    def load(self, stream: str) -> Value:
        return self._address(stream).load(self.tile.zero.dtype, self.lanes)

    def store(self, name: str, value: Value) -> None:
        self._address(name).store(value)
