"""The state as plain numbers, for callers who hold a slice in chunks and merge their states."""

from __future__ import annotations

from typing import ClassVar

from idealmax.cpu.floats import FLOATS
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.kernels.core import LogSoftmax, LogSumExp, Softmax
from idealmax.cpu.pairs import Pair
from idealmax.cpu.passes import Mass
from idealmax.cpu.reducers import TopAndRest
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.tile import Tile
from idealmax.cpu.variant import Role

_STATE: dict[str, Role] = {"peak": "slice", "rest": "slice", "rest_lo": "slice"}
"""The rest is in two parts, and is lifted as the exponentials are, so that neither part underflows."""


class Summary(LogSumExp):
    roles: ClassVar[dict[str, Role]] = _STATE

    def conclude(self, tile: Tile, theta: Theta, state: Mass) -> None:
        assert state.apart is not None
        top = self.shift(theta, state.peak).precise_peak_exp()
        rest = state.apart.rest.times(top.scaled(2.0 ** -FLOATS[self.dtype].lift).reciprocal())
        tile.put("peak", state.peak + state.nan_flag())
        tile.put("rest", rest.hi)
        tile.put("rest_lo", rest.lo)


class GivenState(Kernel):
    """Takes the state from operands instead of reducing the entries."""

    roles: ClassVar[dict[str, Role]] = _STATE
    stashes = False

    def reduce(self, tile: Tile, theta: Theta) -> Mass:
        peak, lift = tile.take("peak", self.dtype), 2.0 ** FLOATS[self.dtype].lift
        top = self.shift(theta, peak).precise_peak_exp()
        rest = Pair(tile.take("rest", self.dtype), tile.take("rest_lo", self.dtype)).times(
            top.scaled(1 / lift)
        )
        return Mass(peak, top.plus(rest), TopAndRest(top.hi, rest))

    def merge(self, theta: Theta, earlier: Mass, later: Mass) -> Mass:
        return earlier


class SoftmaxGiven(GivenState, Softmax):
    pass


class LogSoftmaxGiven(GivenState, LogSoftmax):
    pass
