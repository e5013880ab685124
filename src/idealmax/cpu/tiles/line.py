"""A cursor that walks one slice of any length in order, for work that depends on what came before."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from idealmax.cpu.simd import (
    Value,
    Variable,
    constant,
    either,
    iota,
    loop,
    mapped,
    maximum,
    minimum,
    rarely,
    select,
    stack,
    when,
)
from idealmax.cpu.tiles.tile import Cursor, Tile
from idealmax.cpu.tiles.view import View, scatter

T = TypeVar("T")


class LineCursor(Cursor):
    """`count` entries from `first` on. Lanes past the end of the slice repeat its last entry."""

    def __init__(self, tile: Tile, first: Value, lanes: int) -> None:
        self.tile, self.first, self.lanes = tile, first, lanes
        self.count = minimum(tile.n - first, lanes)
        self.partial = self.count < lanes
        integer = tile.zero.bits().dtype
        self.position = iota(integer, lanes) + first.to(integer)

    def before(self, stop: Value) -> Value:
        """Which lanes lie before the position `stop`."""
        integer = self.position.dtype
        return iota(integer, self.lanes) < minimum(maximum(stop - self.first, 0), self.lanes).to(integer)

    def padded(self, value: T, padding: T) -> T:
        """`value`, with `padding` in the lanes past the end."""
        return rarely(self.partial, lambda: either(self.before(self.tile.n), value, padding), value)

    def _whole(self, view: View) -> list[Any]:
        if view.operand.access == "unit":
            return [view.at(0, 0) + self.first * view.operand.format.itemsize]
        return [view.at(0, self.first + lane) for lane in range(self.lanes)]

    def fetch(self, name: str, dtype: str) -> Value:
        view = self.tile.views[name]
        form = view.operand.format
        if view.operand.access == "zero":
            return form.decode(view.load(view.at(0, 0)), dtype).widen(self.lanes)
        raw, space = Variable(constant(0, form.raw, self.lanes)), stack(2 * self.lanes * form.itemsize)
        with when(~self.partial, likely=True):
            addresses = self._whole(view)
            raw.set(view.load(addresses[0], self.lanes) if len(addresses) == 1 else view.gather(addresses))
        with when(self.partial, likely=False):
            # The slice's last entries end in the middle of `space`. They come as one vector if they can.
            n, middle = self.tile.n, space + self.lanes * form.itemsize
            middle.store(view.load(view.at(0, n - 1)).widen(self.lanes))
            at_once, start = (
                (n >= self.lanes) & (view.operand.access == "unit"),
                middle + -self.count * form.itemsize,
            )
            with when(at_once):
                space.store(view.load(view.at(0, n - self.lanes), self.lanes))
            for lane in loop(0, select(at_once, 0, self.count)):
                (start + lane * form.itemsize).store(view.load(view.at(0, self.first + lane)))
            raw.set(view.load(start, self.lanes))
        return form.decode(raw.get(), dtype)

    def load(self, stream: str) -> Value:
        return self.tile.block.reader.read(stream, self.fetch)

    def spread(self, value: Value) -> Value:
        return value.widen(self.lanes)  # a lone slice is in every lane

    def store(self, name: str, value: Value) -> None:
        view = self.tile.views[name]
        raw = view.operand.format.encode(value)
        with when(~self.partial, likely=True):
            addresses = self._whole(view)
            addresses[0].store(raw) if len(addresses) == 1 else scatter(raw, addresses)
        with when(self.partial, likely=False):
            space = stack(self.lanes * raw.itemsize)
            space.store(raw)
            for lane in loop(0, self.count):
                view.at(0, self.first + lane).store(view.load(space + lane * raw.itemsize))

    def previous(self, value: T, first: T, distance: int = 1) -> T:
        order = [lane - distance if lane >= distance else self.lanes for lane in range(self.lanes)]
        return mapped(lambda a, b: a.shuffle(order, b.widen(self.lanes)), value, first)

    def running(self, combine: Callable[[T, T], T], value: T, neutral: T) -> T:
        distance = 1
        while distance < self.lanes:
            value, distance = combine(self.previous(value, neutral, distance), value), 2 * distance
        return value

    def last(self, value: T) -> T:
        return mapped(lambda vector: vector.shuffle([self.lanes - 1] * self.lanes), value)
