"""A copy of the few entries of a long row that sampling's filters might keep."""

from __future__ import annotations

from idealmax.cpu.exp import Shift
from idealmax.cpu.floats import FLOATS
from idealmax.cpu.kernels.cut import Pool, keep_count
from idealmax.cpu.pairs import INF
from idealmax.cpu.reducers import Add
from idealmax.cpu.simd import (
    Format,
    Pointer,
    Value,
    Variable,
    loop,
    maximum,
    minimum,
    select,
    store_kept,
    when,
)
from idealmax.cpu.simd.memory import LINE
from idealmax.cpu.tiles.rows import Rows
from idealmax.cpu.tiles.tile import UNROLL, Fetch
from idealmax.cpu.tiles.view import View
from idealmax.cpu.variant import Operand

_COLUMNS = ("key", "weight", "position")
_SLACK = 320
"""Bytes after each column, for one step's stores and for alignment."""


class Candidates:
    """Holds up to `capacity` entries, in their order in the row."""

    def __init__(self, row: Rows, room: Pointer, capacity: Value) -> None:
        self.row, self.capacity, self.size = row, capacity, row.zero.itemsize
        self.columns = {
            name: room + i * ((capacity * self.size + _SLACK) & -LINE) for i, name in enumerate(_COLUMNS)
        }

    @staticmethod
    def bytes_for(capacity: int, itemsize: int) -> int:
        return len(_COLUMNS) * (capacity * itemsize + _SLACK)

    def read(self, stream: str, fetch: Fetch) -> Value:
        return fetch(stream, self.row.zero.dtype)

    def floor_for(self, shift: Shift, k: Value) -> Value:
        """A key that at least k entries reach, and usually few more.

        The row is cut into stretches, and those by lane, to about 4k groups. The k-th highest of their maxima
        is such a key.
        """
        row, lanes = self.row, UNROLL * self.row.lanes
        stretches, dead = 4 * k // lanes + 1, row.zero.full(-INF).widen(lanes)
        groups, length = stretches * lanes, (row.n // stretches + lanes) & -lanes
        for stretch in loop(0, stretches + 1):  # the one more is empty, and pads the pool
            maxima = Variable(dead)
            for at in row.scan(lanes, stretch * length, minimum((stretch + 1) * length, row.n)):
                maxima.set(maximum(at(shift.theta).orient(at.padded(at("x"), dead)), maxima.get()))
            (self.columns["key"] + stretch * lanes * self.size).store(maxima.get())
        cut = keep_count(self.pool(shift, groups), shift.peak, k.to("float64").widen(self.row.lanes))
        found = self.pool(shift, groups).tile.fold(Add(), lambda at: (at("key") > -INF).to(dead.dtype))
        return select(found >= k.to(dead.dtype), cut.key, -INF)

    def collect(self, shift: Shift, floor: Value) -> Value:
        """Copy the live entries at or above `floor`. The count stops at the capacity."""
        row, lanes = self.row, UNROLL * self.row.lanes
        floor = maximum(floor, -FLOATS[floor.dtype].largest).widen(lanes)
        count, dead = Variable(row.n.full(0)), floor.full(-INF)
        for at in row.scan(lanes):
            key = at.padded(at(shift.theta).orient(at("x")), dead)
            kept = key >= floor
            with when(kept.any()):
                for name, column in (("key", key), ("position", at.position)):
                    store_kept(self.columns[name] + count.get() * self.size, column, kept)
                count.set(minimum(count.get() + kept.flags().apply("ctpop"), self.capacity))
        (self.columns["key"] + count.get() * self.size).store(dead)
        pool = self.pool(shift, count.get())
        pool.tile.each(lambda at: at.store("weight", at(shift).exp(at("key"))))
        return count.get()

    def pool(self, shift: Shift, count: Value) -> Pool:
        """The copy as a row of its own, padded with dead entries to whole steps."""
        row, form, lanes = self.row, Format(self.row.zero.dtype, self.size), UNROLL * self.row.lanes
        n = (count + lanes) & -lanes
        views = {
            name: View(Operand(name, form, "slice", "unit", False), origin, 0, [(n, self.size)])
            for name, origin in self.columns.items()
        }
        block = row.block._replace(reader=self, views=views)
        tile = Rows(block, row.number, n.full(0), row.count, n.full(0), n)
        return Pool(tile, lambda at: at("key"), lambda at: at("weight"), shift.exp)

    def position(self, index: Value) -> Value:
        """Where in the row the copy's entry `index` stands."""
        return (self.columns["position"] + index * self.size).load(f"int{8 * self.size}").to("int64")
