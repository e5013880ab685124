"""softmax, log_softmax and logsumexp."""

from __future__ import annotations

from idealmax.cpu.kernel import Kernel
from idealmax.cpu.passes import Mass, Merger, gaps, probabilities, sum_exp
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.tile import Tile


class LogSumExp(Kernel):
    def reduce(self, tile: Tile, theta: Theta) -> Mass:
        return sum_exp(self, tile, theta, apart=True)[0]

    def merge(self, theta: Theta, earlier: Mass, later: Mass) -> Mass:
        return Merger.of(self, theta, earlier, later).mass(earlier, later)

    def conclude(self, tile: Tile, theta: Theta, state: Mass) -> None:
        if self.has("result"):
            tile.put("result", state.logsumexp(self.shift(theta, state.peak)))


class LogSoftmax(LogSumExp):
    def write(self, tile: Tile, theta: Theta, state: Mass, piece: Mass | None) -> None:
        shift = self.shift(theta, state.peak)
        log_total = state.log_total(shift).hi
        tile.output(lambda at: gaps(at, shift, minus=log_total))


class Softmax(LogSumExp):
    stashes = True

    def reduce(self, tile: Tile, theta: Theta) -> Mass:
        return sum_exp(self, tile, theta, total=True, apart=self.has("result"))[0]

    def write(self, tile: Tile, theta: Theta, state: Mass, piece: Mass | None) -> None:
        tile.output(probabilities(self, theta, state, piece))
