"""A tile of neighbouring slices, one in each lane, that is walked position by position in place.

Unlike a panel it takes no memory, so slices of any length fill its lanes.
"""

from __future__ import annotations

from collections.abc import Iterator

from idealmax.cpu.simd import Value, Variable, constant, iota, loop, stack, when
from idealmax.cpu.simd.masked import load_where, store_where
from idealmax.cpu.tiles.tile import Cursor, Tile


class Across(Tile):
    """The one slice of `leader` and those that follow it: `count` in all, and no more than `lanes`."""

    def __init__(self, leader: Tile, count: Value, lanes: int) -> None:
        self.block, self.number, self.views = leader.block, leader.number, leader.views
        self.start, self.n, self.count, self.lanes = leader.start, leader.n, count, lanes
        self.zero = constant(0, leader.zero.dtype, lanes)
        self.filled = iota("int32", lanes) < count.to("int32")

    def take(self, name: str, dtype: str, position: Value | int = 0) -> Value:
        view = self.views[name]
        form, address = view.operand.format, view.at(0, position)
        raw, adjacent = Variable(view.load(address).widen(self.lanes)), view.across == form.itemsize
        with when(adjacent):
            raw.set(load_where(address, form.raw, self.filled))
        with when(~adjacent & (view.across != 0)):
            raw.set(view.gather([address.pinned() + slice_ * view.across for slice_ in self.slices()]))
        return form.decode(raw.get(), dtype)

    def put(self, name: str, value: Value, position: Value | int = 0) -> None:
        view = self.views[name]
        raw, address = view.operand.format.encode(value), view.at(0, position)
        with when(view.across == raw.itemsize):
            store_where(address, raw, self.filled)
        with when(view.across != raw.itemsize):
            space = stack(self.lanes * raw.itemsize)
            space.store(raw)
            for lane in loop(0, self.count):
                (address + lane * view.across).store(view.load(space + lane * raw.itemsize))

    def scan(self, lanes: int = 0, start: Value | int = 0, stop: Value | None = None) -> Iterator[Cursor]:
        for position in loop(start, self.n if stop is None else stop):
            yield _Cursor(self, position)


class _Cursor(Cursor):
    def __init__(self, tile: Across, first: Value) -> None:
        self.tile, self.first = tile, first

    def load(self, stream: str) -> Value:
        return self.tile.block.reader.read(stream, lambda name, dtype: self.tile.take(name, dtype, self.first))

    def spread(self, value: Value) -> Value:
        return value

    def store(self, name: str, value: Value) -> None:
        self.tile.put(name, value, self.first)
