"""softmax, log_softmax and logsumexp."""

from __future__ import annotations

from typing import ClassVar

from idealmax.cpu.kernel import Kernel
from idealmax.cpu.passes import Mass, Merger, exponentials, gaps, weigh
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.tile import Cursor, Tile
from idealmax.cpu.variant import Role


class LogSumExp(Kernel):
    roles: ClassVar[dict[str, Role]] = {"y": "write", "logsumexp": "slice"}

    def reduce(self, tile: Tile, theta: Theta) -> Mass:
        return weigh(self, tile, theta, apart=True)[0]

    def merge(self, theta: Theta, earlier: Mass, later: Mass) -> Mass:
        return Merger.of(self, theta, earlier, later).mass(earlier, later)

    def conclude(self, tile: Tile, theta: Theta, state: Mass) -> None:
        if self.has("logsumexp"):
            tile.put("logsumexp", state.logsumexp(self.shift(theta, state.peak)))


class LogSoftmax(LogSumExp):
    def write(self, tile: Tile, theta: Theta, state: Mass, own: Mass | None) -> None:
        shift = self.shift(theta, state.peak)
        log_total = state.log_total(shift).hi
        tile.each(lambda at: at.store("y", gaps(at, shift, minus=log_total)))


class Softmax(LogSumExp):
    stashes = True

    def reduce(self, tile: Tile, theta: Theta) -> Mass:
        return weigh(self, tile, theta, total=True, apart=self.has("logsumexp"))[0]

    def write(self, tile: Tile, theta: Theta, state: Mass, own: Mass | None) -> None:
        shift, weight, power = self.shift(theta, state.peak), state.weight(), None
        if own is not None:
            factor, power = shift.conversion(self.shift(theta, own.peak))
            weight = weight.times(factor)

        def step(at: Cursor) -> None:
            y = at(weight).apply(at("stash") if self.variant.stashes else exponentials(at, shift))
            at.store("y", y if power is None else y * at(power))

        tile.each(step)
