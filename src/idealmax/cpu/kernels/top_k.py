"""The k most probable entries."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, ClassVar

from idealmax.cpu.kernels.core import LogSumExp
from idealmax.cpu.kernels.heap import Entry, highest
from idealmax.cpu.pairs import INF
from idealmax.cpu.passes import Mass, sum_exp
from idealmax.cpu.reducers import Reducer
from idealmax.cpu.simd import Value, Variable, either, loop, select, when
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.tile import Cursor, Tile
from idealmax.cpu.variant import Role

_NOWHERE = 2**31 - 1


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
    """For a few of a few: each pass finds the entry that ranks next, in all slices of a tile at once."""

    roles: ClassVar[dict[str, Role]] = {"k": "scalar", "values": "slice", "indices": "slice"}
    splits = False

    def reduce(self, tile: Tile, theta: Theta) -> Mass:
        return sum_exp(self, tile, theta, total=not self.has("log"), apart=self.has("log"))[0]

    def _reporter(self, tile: Tile, theta: Theta, mass: Mass) -> Callable[[Value, Entry], None]:
        shift, has_nan = self.shift(theta, mass.peak), mass.nan_flag() != 0
        finish = mass.log_total(shift).hi if self.has("log") else mass.normaliser()

        def report(rank: Value, entry: Entry) -> None:
            key = entry.key.widen(tile.lanes)
            value = shift.gap(key, finish) if isinstance(finish, Value) else finish.apply(shift.exp(key))
            tile.put("values", value, rank)
            tile.put("indices", select(has_nan, rank, entry.position.to("int64")), rank)

        return report

    def conclude(self, tile: Tile, theta: Theta, state: Mass) -> None:
        report = self._reporter(tile, theta, state)
        for rank, entry in by_rank(tile, theta, self.scalars["k"]):
            report(rank, entry)


class TopKByHeap(TopK):
    splits = True
    one_row = True
    longest_panel = 0

    def conclude(self, tile: Any, theta: Theta, state: Mass) -> None:
        k, report = self.scalars["k"], self._reporter(tile, theta, state)
        heap = highest(tile, theta, k, tile.block.room)
        with when(state.nan_flag().lane(0) == 0):
            heap.sort(k)
        for rank in loop(0, k):
            report(rank, heap[rank + 1])
