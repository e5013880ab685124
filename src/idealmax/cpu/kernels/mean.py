"""logmeanexp."""

from __future__ import annotations

from idealmax.cpu.kernel import Kernel
from idealmax.cpu.log import log1p_ratio
from idealmax.cpu.pairs import INF, Pair
from idealmax.cpu.passes import Mass, Merger, sum_exp
from idealmax.cpu.reducers import Add
from idealmax.cpu.simd import Value, either, select
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.tile import Fetch, Tile


class LogMeanExp(Kernel):
    """The highest score, less the log of how far the sum falls short of that of entries all at the peak."""

    streams = ("x", "where", "masked")

    def read(self, stream: str, fetch: Fetch) -> Value:
        """Either mask's stream is 1 at an entry that both include."""
        if stream == "x":
            return super().read(stream, fetch)
        kept = fetch("where", self.dtype) if self.has("where") else 1
        return kept * (1 - fetch("masked", self.dtype) if self.has("masked") else 1)  # type: ignore[return-value]

    def reduce(self, tile: Tile, theta: Theta) -> tuple[Mass, Pair]:
        mass, masks = sum_exp(self, tile, theta, total=True)[0], self.variant.streams[1:]
        count = tile.fold(Add(), lambda at: at(masks[0])) if masks else tile.zero + tile.n.to(self.dtype)
        return mass, Pair.of(count)

    def merge(self, theta: Theta, earlier: tuple[Mass, Pair], later: tuple[Mass, Pair]) -> tuple[Mass, Pair]:
        mass = Merger.of(self, theta, earlier[0], later[0]).mass(earlier[0], later[0])
        return mass, earlier[1].plus(later[1])

    def conclude(self, tile: Tile, theta: Theta, state: tuple[Mass, Pair]) -> None:
        mass, count = state
        shift, dead = self.shift(theta, mass.peak), mass.peak == -INF
        total = mass.sum().normalised()
        shortfall = count.times(shift.exp(shift.peak)).plus(total.scaled(-1)).normalised()
        drop = log1p_ratio(
            *either(dead, (Pair.of(tile.zero), Pair.of(tile.zero.full(1))), (shortfall, total))
        )
        peak = theta.stretched(mass.peak)
        highest = Pair.of(peak) if theta.value is None else theta.value.times(peak)
        result = select(abs(highest.hi) < INF, highest.plus(drop.scaled(-1)).rounded(), highest.hi)
        tile.put("result", result + mass.nan_flag())
