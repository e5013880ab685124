"""The gradient of top_k: `θ·(g − p·Σ g)`, where g is 0 but at the k chosen entries.

There it is `dy`, which the operand `top_dy` holds by rank; or `p·dy` unless the values were logarithms.
"""

from __future__ import annotations

from typing import ClassVar

from idealmax.core.backend import LIKELY
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.kernels.heap import Entry
from idealmax.cpu.kernels.ranking import Ranking
from idealmax.cpu.kernels.top_k import by_rank
from idealmax.cpu.kernels.weights import others_share
from idealmax.cpu.pairs import INF, product
from idealmax.cpu.passes import Mass, exponentials, probabilities, sum_exp
from idealmax.cpu.simd import Value, Variable, loop, select, when
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.tile import Cursor, Tile
from idealmax.cpu.variant import Role, Variant


class _Chosen:
    """The sums of g over the entries that have been `add`ed in the order of their ranks."""

    def __init__(self, kernel: Kernel, tile: Tile, theta: Theta, mass: Mass) -> None:
        self.tile, self.theta, self.mass, self.log = tile, theta, mass, kernel.has("log")
        self.shift, self.normaliser = kernel.shift(theta, mass.peak), mass.normaliser()
        self.first, self.later = (Variable(tile.zero.to("float64")) for _ in range(2))

    def p_and_g(self, rank: Value, entry: Entry) -> tuple[Value, Value]:
        key, dy = entry.key.widen(self.tile.lanes), self.tile.take("top_dy", self.tile.zero.dtype, rank)
        p = self.normaliser.apply(self.shift.exp(key))
        return p, select(key > -INF, dy if self.log else product(p, dy), 0)

    def add(self, rank: Value, entry: Entry) -> Value:
        """Returns the entry's g."""
        g = self.p_and_g(rank, entry)[1]
        self.first.set(select(rank == 0, g.to("float64"), self.first.get()))
        self.later.set(self.later.get() + select(rank == 0, 0, g.to("float64")))
        return g

    def total_and_likely(self) -> tuple[Value, Value]:
        """`Σ g`, and `g − p·Σ g` at a likely entry, in a form that does not cancel."""
        total, dtype = self.first.get() + self.later.get(), self.tile.zero.dtype
        return total.to(dtype), (others_share(self.mass).to("float64") * total - self.later.get()).to(dtype)


def _gradient(theta: Theta, p: Value, g: Value, total: Value, at_likely: Value) -> Value:
    return theta.times(select(p > LIKELY, at_likely, g - product(p, total)))


class TopKGradient(Kernel):
    """For short slices, or a few of a few, as `TopK` is."""

    roles: ClassVar[dict[str, Role]] = {"k": "scalar", "top_dy": "slice"}
    splits, stashes, spare_panel, one_row = False, True, True, True

    def __init__(self, variant: Variant, scalars: dict[str, Value]) -> None:
        # In a panel the stash would replace x, which each rank's pass needs.
        super().__init__(variant._replace(stashes=variant.stashes and variant.one_row), scalars)

    def reduce(self, tile: Tile, theta: Theta) -> Mass:
        return sum_exp(self, tile, theta, apart=True)[0]

    def ranking(self, tile: Tile) -> Ranking:
        return Ranking.on_stack(self.scalars["k"], tile.zero)

    def write(self, tile: Tile, theta: Theta, state: Mass, piece: None) -> None:
        write = self._write_row if self.variant.one_row else self._write_lanes
        write(tile, _Chosen(self, tile, theta, state))

    def _write_lanes(self, tile: Tile, chosen: _Chosen) -> None:
        """Each rank takes a pass to find its entry, and another to note its g."""
        tile.each(lambda at: at.store("spare", at(tile.zero)))
        for rank, entry in by_rank(tile, chosen.theta, self.scalars["k"]):
            g = chosen.add(rank, entry)

            def note(at: Cursor, place: Value = entry.position, g: Value = g) -> None:
                at.store("spare", select(at.position == at(place), at(g), at("spare")))

            tile.each(note)
        sums = chosen.total_and_likely()

        def step(at: Cursor) -> Value:
            p = at(chosen.normaliser).apply(exponentials(at, chosen.shift))
            return _gradient(at(chosen.theta), p, at("spare"), *at(sums))

        tile.output(step)

    def _write_row(self, tile: Tile, chosen: _Chosen) -> None:
        """The whole row as if none of it were chosen, and then the k entries that are."""
        theta, ranking = chosen.theta, self.ranking(tile)
        k = select(chosen.mass.nan_flag().lane(0) == 0, self.scalars["k"], 0)  # a NaN row has no order
        with when(k > 0):
            ranking.find(tile, theta, k)
        for rank in loop(0, k):
            chosen.add(rank, ranking[rank])
        softmax, (total, at_likely) = probabilities(self, theta, chosen.mass, None), chosen.total_and_likely()
        tile.output(lambda at: at(theta).times(0 - product(softmax(at), at(total))))
        for rank in loop(0, k):
            entry = ranking[rank]
            tile.put("y", _gradient(theta, *chosen.p_and_g(rank, entry), total, at_likely), entry.position)


class TopKGradientByHeap(TopKGradient):
    longest_panel, spare_panel = 0, False

    def ranking(self, tile: Tile) -> Ranking:
        return Ranking(tile.block.room, self.scalars["k"], tile.zero)
