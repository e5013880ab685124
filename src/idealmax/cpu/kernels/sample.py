"""Indices drawn from the softmax, after the filters top_k, top_p and min_p."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from idealmax.cpu.exp import Shift
from idealmax.cpu.floats import nearest_log2_ratio
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.kernels.candidates import Candidates
from idealmax.cpu.kernels.cut import Cut, Pool, keep_all, keep_count, keep_share, kept_weight
from idealmax.cpu.kernels.draw import draw_in_lanes, draw_in_row
from idealmax.cpu.pairs import INF
from idealmax.cpu.passes import Mass, Merger, exponentials, sum_exp
from idealmax.cpu.reducers import Max, NanFlag, Together
from idealmax.cpu.simd import Value, Variable, either, loop, maximum, minimum, repeat, select, when
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.tile import Cursor, Tile
from idealmax.cpu.variant import Role

SHORT = 128
"""Slices up to this long are sampled a lane each."""
HOPEFUL = 16
"""top_p first tries the candidates that would do if only one in this many entries shared the tail."""
NO_DRAW, TOO_MANY_CANDIDATES = -1, -2


class State(NamedTuple):
    mass: Mass
    """Only the peak, unless top_p is the first filter."""
    nan_flag: Value


class Sample(Kernel):
    """A row's filters work on a copy of its candidates, if the call gives their `capacity`."""

    roles: ClassVar[dict[str, Role]] = {
        **dict.fromkeys(("uniforms", "drawn", "top_k", "top_p", "min_p"), "slice"),
        **dict.fromkeys(("draws", "capacity", "table_bytes"), "scalar"),
    }
    longest_panel = SHORT
    spare_panel = True
    one_row = True

    def reduce(self, tile: Tile, theta: Theta) -> State:
        if self.has("top_p") and not self.has("top_k") and self.variant.one_row:
            mass = sum_exp(self, tile, theta, total=True)[0]
            return State(mass, mass.nan_flag())

        def step(at: Cursor) -> tuple[Value, Value]:
            x = at(theta).orient(at("x"))
            return x, NanFlag.term(x)

        peak, nan_flag = tile.fold(Together(Max(), NanFlag()), step)
        return State(Mass(peak, None, None), nan_flag)

    def merge(self, theta: Theta, earlier: State, later: State) -> State:
        mass = Merger.of(self, theta, earlier.mass, later.mass).mass(earlier.mass, later.mass)
        return State(mass, earlier.nan_flag + later.nan_flag)

    def conclude(self, tile: Tile, theta: Theta, state: State) -> None:
        mass, shift = state.mass, self.shift(theta, state.mass.peak)
        sound = (state.nan_flag == 0) & (mass.peak > -INF)
        if self.variant.one_row:
            with when(~sound.lane(0)):
                self._put(tile, lambda uniform: uniform.bits().full(NO_DRAW))
            with when(sound.lane(0)):
                self._sample_row(tile, shift, mass)
            return
        tile.each(lambda at: at.store("spare", exponentials(at, shift)))
        pool = Pool(tile, lambda at: at(theta).orient(at("x")), lambda at: at("spare"), shift.exp)
        cut, least = self._cut(tile, pool, shift, mass), self._least(tile, shift)
        draw = draw_in_lanes(pool, cut or keep_all(tile.zero), tile.zero if least is None else least)
        self._put(tile, lambda uniform: select(sound, draw(uniform), NO_DRAW))

    def _put(self, tile: Tile, draw: Callable[[Value], Value]) -> None:
        for number in loop(0, self.scalars["draws"]):
            tile.put("drawn", draw(tile.take("uniforms", "float64", number)).widen(tile.lanes), number)

    def _least(self, tile: Tile, shift: Shift) -> Value | None:
        """The least weight that min_p keeps."""
        return tile.take("min_p", self.dtype) * shift.exp(shift.peak) if self.has("min_p") else None

    def _cut(self, tile: Tile, pool: Pool, shift: Shift, mass: Mass) -> Cut | None:
        cut = None
        if self.has("top_k"):
            cut = keep_count(pool, mass.peak, tile.take("top_k", "float64"))
        if self.has("top_p"):
            total = mass.total.wide() if mass.total else kept_weight(pool, cut or keep_all(tile.zero))
            nucleus = keep_share(pool, mass.peak, tile.take("top_p", "float64"), total)
            cut = nucleus if cut is None else nucleus.tighter(cut)
        if (odd := shift.theta.odd) is not None:
            first = Cut(mass.peak, tile.zero.to("float64").full(1))
            cut = either(odd.infinite > 0, first, cut or keep_all(tile.zero))
        return cut

    def _sample_row(self, tile: Any, shift: Shift, mass: Mass) -> None:
        table, least = tile.block.room, self._least(tile, shift)
        if not self.has("capacity"):
            key = lambda at: at(shift.theta).orient(at("x"))  # noqa: E731
            pool = Pool(tile, key, lambda at: exponentials(at, shift), shift.exp)
            draw = draw_in_row(pool, self._cut(tile, pool, shift, mass), least, table)
            self._put(tile, lambda uniform: draw(uniform.lane(0)))
            return
        candidates = Candidates(tile, table + self.scalars["table_bytes"], self.scalars["capacity"])
        count = self._collect(tile, candidates, shift, mass)
        pool, full = candidates.pool(shift, count), (count == candidates.capacity) & (count < tile.n)
        draw = draw_in_row(pool, self._cut(tile, pool, shift, mass), least, table)
        self._put(tile, lambda u: select(full, TOO_MANY_CANDIDATES, candidates.position(draw(u.lane(0)))))

    def _collect(self, tile: Any, candidates: Candidates, shift: Shift, mass: Mass) -> Value:
        """Copy enough entries that the filters keep none but these, and count them."""
        floor = Variable(tile.zero.full(-INF))
        if self.has("top_k"):
            k = tile.take("top_k", "int64").lane(0)
            with when(16 * k < candidates.capacity):
                floor.set(candidates.floor_for(shift, k))
        if self.has("min_p") and not (self.has("top_k") and self.has("top_p")):
            floor.set(maximum(floor.get(), _key_with_less(shift, tile.take("min_p", self.dtype))))
        if mass.total is None:
            return candidates.collect(shift, floor.get())
        # Entries that each have less than 1/n of the tail cannot together be more than it.
        share, total = tile.take("top_p", "float64"), mass.total.wide()
        tail = (1 - share) * total / shift.exp(shift.peak).to("float64")
        attempt = Variable((select(tile.n > 2048, tile.n // HOPEFUL, tile.n), tile.n.full(0)))
        for _ in repeat(lambda: attempt.get()[0] > 0):
            sharers = attempt.get()[0]
            lowest = _key_with_less(shift, (tail / sharers.to("float64")).to(self.dtype))
            count = candidates.collect(shift, maximum(floor.get(), lowest))
            enough = kept_weight(candidates.pool(shift, count), keep_all(tile.zero)) >= share * total
            attempt.set(
                (select(enough.lane(0) | (sharers == tile.n), 0, minimum(4 * sharers + 64, tile.n)), count)
            )
        return attempt.get()[1]


class ManyDraws(Sample):
    """In lanes each draw walks its whole slice, so rows take over sooner."""

    longest_panel = SHORT // 4


def _key_with_less(shift: Shift, ratio: Value) -> Value:
    """A key whose weight is less than `ratio` times the peak's, and at most the peak."""
    binades = nearest_log2_ratio(ratio.full(1), select(ratio < 1, ratio, 1)) + 0.6
    known = (ratio > 2.0**-100) & (shift.theta.stretched(ratio) >= ratio)  # a tiny θ's binade is out of range
    return select(known, shift.peak - binades * shift.theta.binade, -INF)
