"""The k most probable entries."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar, NamedTuple

from idealmax.cpu.exp import Shift
from idealmax.cpu.kernels.core import LogSumExp
from idealmax.cpu.kernels.heap import Entry
from idealmax.cpu.kernels.ranking import Ranking
from idealmax.cpu.kernels.walk import each_row, put_in_row
from idealmax.cpu.pairs import INF
from idealmax.cpu.passes import Mass, Normaliser, sum_exp
from idealmax.cpu.reducers import Reducer
from idealmax.cpu.simd import Value, Variable, either, loop, select, when
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.tile import Cursor, Tile
from idealmax.cpu.variant import Role

_NOWHERE = 2**31 - 1
_FEW = 2
"""Up to this k, passes over a short row are faster than ranking its candidates."""


class _Finish(NamedTuple):
    """What turns a slice's keys into its values."""

    shift: Shift
    total: Value | Normaliser
    """The logarithm of the sum, if the values are logarithms."""
    nan_flag: Value

    def value(self, key: Value) -> Value:
        shift, total = self.shift, self.total
        return shift.gap(key, total) if isinstance(total, Value) else total.apply(shift.exp(key))


class _First(Reducer):
    """The highest-ranked entry."""

    def neutral(self, zero: Value) -> Entry:
        return Entry(zero.full(-INF), zero.bits().full(_NOWHERE))

    def merge(self, a: Entry, b: Entry) -> Entry:
        return either(a.outranks(b), a, b)


def by_rank(tile: Tile, theta: Theta, k: Value) -> Iterator[tuple[Value, Entry]]:
    """Loop over the first k ranks. Each takes a pass."""
    last = Variable(Entry(tile.zero.full(INF), tile.zero.bits().full(-1)))
    for rank in loop(0, k):
        previous = last.get()

        def step(at: Cursor, previous: Entry = previous) -> Entry:
            entry = Entry(at(theta).orient(at("x")), at.position)
            return either(at(previous).outranks(entry), entry, Entry(-INF, _NOWHERE))  # type: ignore[arg-type]

        last.set(tile.fold(_First(), step))
        yield rank, last.get()


class TopK(LogSumExp):
    """For short slices, or a few of a few: k is no more than `Ranking.on_stack` allows."""

    roles: ClassVar[dict[str, Role]] = {"k": "scalar", "values": "slice", "indices": "slice"}
    splits = False

    def reduce(self, tile: Tile, theta: Theta) -> Mass:
        return sum_exp(self, tile, theta, total=not self.has("log"), apart=self.has("log"))[0]

    def _finish(self, theta: Theta, mass: Mass) -> _Finish:
        shift = self.shift(theta, mass.peak)
        return _Finish(
            shift, mass.log_total(shift).hi if self.has("log") else mass.normaliser(), mass.nan_flag()
        )

    def conclude(self, tile: Tile, theta: Theta, state: Mass) -> None:
        k, finish = self.scalars["k"], self._finish(theta, state)
        if self.variant.layout != "rows":
            self._by_passes(tile, finish)
            return
        with when(k > _FEW):
            self._row_by_row(tile, finish, Ranking.on_stack(k, tile.zero))
        with when(k <= _FEW):
            self._by_passes(tile, finish)

    def _by_passes(self, tile: Tile, finish: _Finish) -> None:
        for rank, found in by_rank(tile, finish.shift.theta, self.scalars["k"]):
            tile.put("values", finish.value(found.key), rank)
            tile.put("indices", select(finish.nan_flag != 0, rank, found.position.to("int64")), rank)

    def _row_by_row(self, tile: Tile, finishes: _Finish, ranking: Ranking) -> None:
        k, size = self.scalars["k"], tile.zero.itemsize
        for row, finish in each_row(tile, finishes):
            has_nan = finish.nan_flag.lane(0) != 0
            with when(~has_nan):
                ranking.find(row, finish.shift.theta, k)
            for first in loop(0, k, tile.lanes):  # the values take the place of the keys
                keys = ranking.keys + first * size
                keys.store(finish.value(select(has_nan, 0, keys.load(self.dtype, tile.lanes))))
            for rank in loop(0, k):
                value, position = ranking[rank]
                put_in_row(row, "values", value, rank)
                put_in_row(row, "indices", select(has_nan, rank, position), rank)


class TopKByHeap(TopK):
    """For long rows, whose `Ranking` and its heap are in the kernel's room."""

    splits = True
    longest_panel = 0

    def conclude(self, tile: Tile, theta: Theta, state: Mass) -> None:
        k = self.scalars["k"]
        self._row_by_row(tile, self._finish(theta, state), Ranking(tile.block.room, k, tile.zero))
