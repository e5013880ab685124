"""The k most probable entries, and their gradient."""

from __future__ import annotations

from typing import ClassVar, NamedTuple

from idealmax.core.backend import LIKELY
from idealmax.cpu.exp import Shift
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.kernels.core import LogSumExp
from idealmax.cpu.kernels.heap import Entry
from idealmax.cpu.kernels.ranking import Ranking, bytes_for
from idealmax.cpu.kernels.walk import each_row, put_in_row
from idealmax.cpu.kernels.weights import Weights
from idealmax.cpu.pairs import INF, Pair, product
from idealmax.cpu.passes import Mass, Normaliser, probabilities, sum_exp
from idealmax.cpu.reducers import Reducer, Sum
from idealmax.cpu.simd import Value, Variable, either, loop, select, stack, when
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.tile import Cursor, Tile
from idealmax.cpu.tiles.view import scatter
from idealmax.cpu.variant import Role

_NOWHERE = 2**31 - 1
_FEW = 2
"""Up to this k, passes over a short row are faster than ranking its candidates."""
_STACK_BYTES = bytes_for(512, 4)
"""Room to rank all of a short row."""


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


class TopK(LogSumExp):
    """For short slices, or a few of a few. A pass finds the next by rank in all slices of a tile."""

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
        in_rows = (k > _FEW) & (bytes_for(k, tile.zero.itemsize) <= _STACK_BYTES)
        with when(in_rows):
            self._row_by_row(tile, finish, Ranking(stack(_STACK_BYTES), k, tile.zero))
        with when(~in_rows):
            self._by_passes(tile, finish)

    def _by_passes(self, tile: Tile, finish: _Finish) -> None:
        theta, nothing = finish.shift.theta, _First().neutral(tile.zero)
        last = Variable(Entry(tile.zero.full(INF), nothing.position.full(-1)))
        for rank in loop(0, self.scalars["k"]):
            previous = last.get()

            def step(at: Cursor, previous: Entry = previous) -> Entry:
                entry = Entry(at(theta).orient(at("x")), at.position)
                return either(at(previous).outranks(entry), entry, Entry(-INF, _NOWHERE))  # type: ignore[arg-type]

            last.set(found := tile.fold(_First(), step))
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
                position = (ranking.positions + rank * size).load(f"int{8 * size}").to("int64")
                put_in_row(row, "values", (ranking.keys + rank * size).load(self.dtype), rank)
                put_in_row(row, "indices", select(has_nan, rank, position), rank)


class TopKByHeap(TopK):
    """For long rows, whose `Ranking` is in the kernel's room."""

    splits = True
    longest_panel = 0

    def conclude(self, tile: Tile, theta: Theta, state: Mass) -> None:
        k = self.scalars["k"]
        self._row_by_row(tile, self._finish(theta, state), Ranking(tile.block.room, k, tile.zero))


class TopKGradient(Kernel):
    """`θ·(g − p·Σ g)`, where g is 0 but at the `indices`. There it is `chosen_dy`, times p unless "log"."""

    roles: ClassVar[dict[str, Role]] = {"k": "scalar", "indices": "slice", "chosen_dy": "slice"}
    splits = False
    stashes = True
    spare_panel = True
    longest_panel = 512

    def reduce(self, tile: Tile, theta: Theta) -> Mass:
        return sum_exp(self, tile, theta, apart=True)[0]

    def write(self, tile: Tile, theta: Theta, state: Mass, piece: None) -> None:
        k, shift, normaliser = self.scalars["k"], self.shift(theta, state.peak), state.normaliser()

        def chosen(rank: Value) -> tuple[Value, Value, Value]:
            """An entry's position, p and g."""
            index, dy = tile.take("indices", "int64", rank), tile.take("chosen_dy", self.dtype, rank)
            key = theta.orient(tile.pick("x", index))
            p = normaliser.apply(shift.exp(key))
            return index, p, select(key > -INF, dy if self.has("log") else dy * p, 0)

        sums = Variable(Weights(Pair.of(tile.zero), Pair.of(tile.zero)))
        for rank in loop(0, k):
            g, (whole, others) = chosen(rank)[2], sums.get()
            assert others is not None
            sums.set(Weights(*(Sum(1).tidy(s) for s in (whole.plus(g), others.plus(select(rank > 0, g, 0))))))
        total, at_peak = sums.get().total.rounded(), sums.get().slope_at_peak(state)
        softmax, nan_flag = probabilities(self, theta, state, None), state.nan_flag()

        def elsewhere(at: Cursor) -> Value:
            return at(theta).times(at(nan_flag) - product(softmax(at), at(total)))

        in_rows = self.variant.layout == "rows"
        if in_rows:
            tile.output(elsewhere)
        else:
            tile.each(lambda at: at.store("spare", elsewhere(at)))
        for rank in loop(0, k):
            index, p, g = chosen(rank)
            dx = theta.times(select(p > LIKELY, at_peak, g - product(p, total)) + nan_flag)
            if in_rows:
                view = tile.views["y"]
                places = [view.at(slice_, index.lane(lane)) for lane, slice_ in enumerate(tile.slices())]
                scatter(view.operand.format.encode(dx), places)
                continue
            place = index.to(tile.zero.bits().dtype)

            def write_over(at: Cursor, place: Value = place, dx: Value = dx) -> None:
                at.store("spare", select(at.position == at(place), at(dx), at("spare")))

            tile.each(write_over)
        if not in_rows:
            tile.output(lambda at: at("spare"))
