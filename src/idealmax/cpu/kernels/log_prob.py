"""Log-probabilities at several indices per slice. One index is a cross-entropy."""

from __future__ import annotations

from typing import ClassVar

from idealmax.cpu.kernels.core import LogSumExp
from idealmax.cpu.passes import Mass
from idealmax.cpu.simd import loop, maximum, minimum, select
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.tile import Tile
from idealmax.cpu.variant import Role


class LogProbSeveral(LogSumExp):
    """`index` and `values` have `k` along the axis. A negative index is ignored."""

    roles: ClassVar[dict[str, Role]] = {"k": "scalar", "index": "slice", "values": "slice"}

    def conclude(self, tile: Tile, theta: Theta, state: Mass) -> None:
        shift, last = self.shift(theta, state.peak), tile.block.geometry.n - 1
        log_total = state.log_total(shift).hi
        for number in loop(0, self.scalars["k"]):
            index = tile.take("index", "int64", number)
            x = theta.orient(tile.pick("x", minimum(maximum(index, 0), last)))
            tile.put("values", select(index < 0, 0, shift.gap(x, log_total)), number)
