"""Indices drawn from the softmax after the filters, and their log-probabilities."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from idealmax.core.draws import HIGH_BITS, LOW_BITS, NO_DRAW
from idealmax.cpu.exp import Shift
from idealmax.cpu.kernels.cut import Column, Cut, Pool, keeps_in_lanes, keeps_in_row
from idealmax.cpu.kernels.draw import Draw, draw_in_lanes, draw_in_row
from idealmax.cpu.kernels.filters import SHORT, Filtering
from idealmax.cpu.pairs import Pair
from idealmax.cpu.passes import Mass
from idealmax.cpu.reducers import PositiveSum, SumBesideTop, TopAndRest
from idealmax.cpu.simd import Value, Variable, loop, maximum, select, when
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.tile import Tile
from idealmax.cpu.variant import Role

_BESIDE_TOP = SumBesideTop(PositiveSum(1))
_CANCELS = 2.0**-10
"""A float64 sum less the peak's weight is good to float32's precision while it is this share of that."""


class Sample(Filtering):
    """Each draw has a number in `uniforms`, or two in `words`. `log_prob` is an optional result."""

    roles: ClassVar[dict[str, Role]] = {
        **Filtering.roles,
        **dict.fromkeys(("uniforms", "words", "drawn", "log_prob"), "slice"),
        "draws": "scalar",
    }

    def conclude(self, tile: Tile, theta: Theta, state: Any) -> None:
        shift, sound = self.prepare(theta, state)
        if not self.variant.one_row:
            keeps_in_lanes(*self.filter_lanes(tile, shift), lambda at: at("spare"))
            draw = draw_in_lanes(tile)
            weights = tile.fold(_BESIDE_TOP, lambda at: at("spare")) if self.has("log_prob") else None
            self._put(tile, shift, lambda uniform: select(sound, draw(uniform), NO_DRAW), weights)
            return
        with when(~sound.lane(0)):
            for number in loop(0, self.scalars["draws"]):
                tile.put("drawn", tile.zero.to("int64").full(NO_DRAW), number)
                if self.has("log_prob"):
                    tile.put("log_prob", tile.zero.full(float("nan")), number)
        with when(sound.lane(0)):
            row, cut, candidates, count = self.filter_row(tile, shift)
            if candidates is None or count is None:
                self._sample_row(tile, shift, row, cut, lambda index: index)
                return
            with when(count == 0):
                self._sample_row(tile, shift, row, cut, lambda index: index)
            with when(count > 0):
                self._sample_row(tile, shift, candidates.pool(count), cut, candidates.position)

    def _sample_row(
        self, tile: Tile, shift: Shift, pool: Pool, cut: Cut | None, position: Callable[[Value], Value]
    ) -> None:
        keeps = None if cut is None else keeps_in_row(pool, cut)

        def weight(at: Any) -> Value:
            return pool.weight(at) if keeps is None else select(keeps(at), pool.weight(at), 0)

        draw, total = draw_in_row(pool.tile, weight, self.scalars["draws"], tile.block.room)
        weights = self._beside_top(pool, weight, shift, total) if self.has("log_prob") else None
        self._put(tile, shift, lambda uniform: position(draw(uniform.lane(0))).widen(tile.lanes), weights)

    def _beside_top(self, pool: Pool, weight: Column, shift: Shift, total: Value) -> TopAndRest:
        """A row's kept weights, as the logarithm needs them. Their float64 `total` usually tells."""
        if self.dtype == "float64":
            return pool.tile.fold(_BESIDE_TOP, weight)
        top = shift.exp(shift.peak)
        rest = total - top.to("float64")
        weights = Variable(TopAndRest(top, Pair.of(rest).to(self.dtype)))
        with when((rest < _CANCELS * total).lane(0)):
            weights.set(pool.tile.fold(_BESIDE_TOP, weight))
        return weights.get()

    def _put(self, tile: Tile, shift: Shift, draw: Draw, weights: TopAndRest | None) -> None:
        log_total = weights and Mass(shift.peak, None, weights).log_total(shift).hi
        for number in loop(0, self.scalars["draws"]):
            index = draw(self._uniform(tile, number))
            tile.put("drawn", index, number)
            if weights is not None:
                log_prob = shift.gap(shift.theta.orient(tile.pick("x", maximum(index, 0))), log_total)
                tile.put("log_prob", select(index == NO_DRAW, float("nan"), log_prob), number)

    def _uniform(self, tile: Tile, number: Value) -> Value:
        if self.has("uniforms"):
            return tile.take("uniforms", "float64", number)
        high, low = (tile.take("words", "float64", 2 * number + word) for word in (0, 1))
        return (high + low * 2.0**-LOW_BITS) * 2.0**-HIGH_BITS


class ManyDraws(Sample):
    """In lanes each draw walks its whole slice, so rows take over sooner."""

    longest_panel = SHORT // 4
