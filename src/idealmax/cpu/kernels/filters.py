"""The filters top_k, top_p and min_p, which `sample` and `top_mask` share; and `top_mask`."""

from __future__ import annotations

from typing import Any, ClassVar, NamedTuple

from idealmax.cpu.exp import Shift
from idealmax.cpu.floats import nearest_log2_ratio
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.kernels.candidates import Candidates, row_pool
from idealmax.cpu.kernels.cut import (
    Cut,
    Pool,
    keep_all,
    keep_count,
    keep_heavy,
    keep_weight,
    keeps_in_lanes,
    keeps_in_row,
    kept_weight,
)
from idealmax.cpu.pairs import INF
from idealmax.cpu.passes import exponentials
from idealmax.cpu.reducers import Max, NanFlag, Together
from idealmax.cpu.simd import Value, Variable, either, maximum, repeat, select, when, word
from idealmax.cpu.theta import Theta
from idealmax.cpu.tiles.tile import Cursor, Tile
from idealmax.cpu.variant import Role

SHORT = 128
"""Slices up to this long are filtered a lane each."""
ESTIMATED = 2048
"""In a longer row, top_p first estimates where it will cut."""
CROWDED = 1 / 16
"""Where more than this share of a row is in the nucleus, copying it costs more than drawing from the row."""


class Filters(NamedTuple):
    """Each slice's settings as float64s, or None for one that the call does not have."""

    top_k: Value | None
    top_p: Value | None
    min_p: Value | None
    greedy: Value | None
    """Whether θ is infinite, so that only the first peak is kept."""
    n: Value

    @property
    def by_top_k(self) -> Value:
        return self._never if self.top_k is None else (self.top_k > 0) & (self.top_k < self.n)

    @property
    def by_top_p(self) -> Value:
        return self._never if self.top_p is None else self.top_p < 1

    @property
    def by_min_p(self) -> Value:
        return self._never if self.min_p is None else self.min_p > 0

    @property
    def is_greedy(self) -> Value:
        return self._never if self.greedy is None else self.greedy

    @property
    def _never(self) -> Value:
        return self.n < 0

    def cut(self, pool: Pool, peak: Value, total: Value | None = None) -> Cut:
        """Apply them in turn. The pool may lack entries that they drop, if a positive `total` weighs all."""
        cut = Variable(keep_all(pool.tile.zero))
        if self.top_k is not None:
            with when(self.by_top_k.any()):
                cut.set(either(self.by_top_k, keep_count(pool, peak, self.top_k), cut.get()))
        if self.top_p is not None:
            with when(self.by_top_p.any()):
                whole = Variable(self.n.full(0) if total is None else total)
                with when((whole.get() == 0).any()):
                    whole.set(kept_weight(pool, cut.get()))
                nucleus = keep_weight(pool, peak, self.top_p * whole.get())
                cut.set(either(self.by_top_p, nucleus.tighter(cut.get()), cut.get()))
        if self.min_p is not None:
            with when(self.by_min_p.any()):
                cut.set(
                    either(self.by_min_p, keep_heavy(pool, peak, self.min_p).tighter(cut.get()), cut.get())
                )
        return either(self.is_greedy, Cut(peak, self.n.full(1)), cut.get())


class Filtered(NamedTuple):
    """A row and its cut. If `copied` is positive, that many `candidates` hold all that it keeps."""

    row: Pool
    cut: Cut | None
    candidates: Candidates | None = None
    copied: Value | None = None


class Filtering(Kernel):
    """A row's filters work on a copy of its candidates, if the call gives their `capacity`.

    With the flag "long" they may not fit, and are then filtered where they lie.
    """

    roles: ClassVar[dict[str, Role]] = {
        **dict.fromkeys(("top_k", "top_p", "min_p"), "slice"),
        **dict.fromkeys(("capacity", "table_bytes"), "scalar"),
    }
    longest_panel = SHORT
    spare_panel = True
    one_row = True
    splits = (
        False  # only the peak's pass could be shared, and the others would then read another core's cache
    )

    def reduce(self, tile: Tile, theta: Theta) -> tuple[Value, Value]:
        """The peak, and a flag for NaN."""

        def step(at: Cursor) -> tuple[Value, Value]:
            x = at(theta).orient(at("x"))
            return x, NanFlag.term(x)

        return tile.fold(Together(Max(), NanFlag()), step)

    def prepare(self, theta: Theta, state: tuple[Value, Value]) -> tuple[Shift, Value]:
        """The shift, and whether a slice has a live entry and no NaN."""
        peak, nan_flag = state
        return self.shift(theta, peak), (nan_flag == 0) & (peak > -INF)

    def _filters(self, tile: Tile, theta: Theta) -> Filters:
        top_k, top_p, min_p = (
            tile.take(name, "float64") if self.has(name) else None for name in ("top_k", "top_p", "min_p")
        )
        greedy = None if theta.odd is None else theta.odd.infinite > 0
        return Filters(top_k, top_p, min_p, greedy, tile.n.to("float64").widen(tile.lanes))

    def filter_lanes(self, tile: Tile, shift: Shift) -> tuple[Pool, Cut]:
        tile.each(lambda at: at.store("spare", exponentials(at, shift)))
        pool = Pool(tile, lambda at: at(shift.theta).orient(at("x")), lambda at: at("spare"), shift.exp)
        return pool, self._filters(tile, shift.theta).cut(pool, shift.peak)

    def filter_row(self, tile: Tile, shift: Shift) -> Filtered:
        filters, row = self._filters(tile, shift.theta), row_pool(tile, shift)
        if not self.has("capacity"):
            return Filtered(
                row, filters.cut(row, shift.peak) if any(f is not None for f in filters[:4]) else None
            )
        search = _Search(
            Candidates(row, shift, tile.block.room + self.scalars["table_bytes"], self.scalars["capacity"]),
            filters,
        )
        search.run()
        if self.has("long"):
            with when(search.count.get() == search.candidates.capacity):
                search.cut.set(filters.cut(row, shift.peak))
                search.count.set(word(0))
        count = search.count.get()
        row = search.candidates.stashed(search.crowded.get())
        return Filtered(row, search.cut.get(), search.candidates, count)


class _Search:
    """Finds a long row's cut. The row's own settings decide how, so a batch may mix them freely."""

    def __init__(self, candidates: Candidates, filters: Filters) -> None:
        self.candidates, self.filters, self.shift = candidates, filters, candidates.shift
        self.n, zero = candidates.row.tile.n, candidates.zero
        self.cut, self.count = Variable(keep_all(zero)), Variable(word(0))
        self.floor = Variable(zero.full(-INF))
        """A key below which the filters surely keep nothing."""
        self.guess = Variable(zero.full(-INF))
        """One below which top_p probably keeps nothing."""
        self.total = Variable(zero.to("float64"))
        """The whole row's weight if top_p is its first filter, else 0."""
        self.crowded = Variable(self.n < 0)
        """Whether the cut was found without copying all that it keeps."""

    def run(self) -> None:
        filters = self.filters
        self._set_floor()
        if filters.top_p is not None:
            with when((filters.by_top_p & ~filters.by_top_k & ~filters.is_greedy).lane(0)):
                self._look_for_nucleus(filters.top_p)
        filtered = filters.by_top_k | filters.by_top_p | filters.by_min_p | filters.is_greedy
        with when(filtered.lane(0) & ~self.crowded.get()):
            self._collect()
            with when(self.count.get() < self.candidates.capacity):
                pool = self.candidates.pool(self.count.get())
                self.cut.set(filters.cut(pool, self.shift.peak, self.total.get()))

    def _raise_floor(self, key: Value) -> None:
        self.floor.set(maximum(self.floor.get(), key))

    def _set_floor(self) -> None:
        filters, shift = self.filters, self.shift
        self._raise_floor(select(filters.is_greedy, shift.peak, -INF))
        if filters.top_k is not None:
            with when((filters.by_top_k & ~filters.is_greedy).lane(0)):
                k = filters.top_k.lane(0).to("int64")
                with when(16 * k < self.candidates.capacity):
                    self._raise_floor(self.candidates.floor_for(k))
        if filters.min_p is not None:  # but top_p must first weigh all that top_k keeps
            both = filters.by_top_k & filters.by_top_p
            self._raise_floor(select(both, -INF, _key_with_less(shift, filters.min_p.to(shift.peak.dtype))))

    def _look_for_nucleus(self, share: Value) -> None:
        candidates, shift, filters = self.candidates, self.shift, self.filters
        self.total.set(total := candidates.stash_weights())
        tail = (1 - share) * total / shift.exp(shift.peak).to("float64")
        # Entries that each have less than 1/n of the tail cannot together be more than it.
        self._raise_floor(_key_with_less(shift, (tail / filters.n).to(shift.peak.dtype)))
        with when((self.n > ESTIMATED) & ~filters.by_min_p.lane(0)):
            band = candidates.estimate(tail, self.floor.get())
            self.guess.set(band.low)
            with when((band.reaching > CROWDED) & (band.high < shift.peak).lane(0)):
                pool, below = candidates.collect_band(candidates.stashed(self.n > 0), band)
                spared = (1 - share) * total - below  # what the band may add to the tail
                goal = kept_weight(pool, keep_all(candidates.zero)) - spared
                found = (spared >= 0) & (goal > 0)
                self.guess.set(band.low.full(-INF))
                with when(found.lane(0) & (pool.tile.n < candidates.capacity)):
                    self.cut.set(keep_weight(pool, shift.peak, goal))
                    self.crowded.set(self.n > 0)

    def _collect(self) -> None:
        """Copy the entries from the guess up, or from the floor up if those fall short of top_p."""
        candidates, again = self.candidates, Variable(self.n > 0)
        for _ in repeat(again.get):
            guessed = (self.guess.get() > self.floor.get()).lane(0)
            self.count.set(candidates.collect(maximum(self.guess.get(), self.floor.get())))
            self.guess.set(self.floor.get())
            again.set(self.n < 0)
            if self.filters.top_p is not None:
                with when(guessed):
                    weight = kept_weight(candidates.pool(self.count.get()), keep_all(candidates.zero))
                    again.set((weight < self.filters.top_p * self.total.get()).lane(0))


def _key_with_less(shift: Shift, ratio: Value) -> Value:
    """A key whose weight is less than `ratio` times the peak's, and at most the peak."""
    binades = nearest_log2_ratio(ratio.full(1), select(ratio < 1, ratio, 1)) + 0.6
    known = (ratio > 2.0**-100) & (shift.theta.stretched(ratio) >= ratio)  # a tiny θ's binade is out of range
    return select(known, shift.peak - binades * shift.theta.binade, -INF)


class TopMask(Filtering):
    """`y` is 1 at the entries that the filters keep, and else 0."""

    def write(self, tile: Tile, theta: Theta, state: Any, piece: None) -> None:
        shift, sound = self.prepare(theta, state)
        if not self.variant.one_row:
            keeps_in_lanes(*self.filter_lanes(tile, shift), lambda at: sound.to(self.dtype))
            tile.output(lambda at: at("spare"))
            return
        cut = Variable(Cut(tile.zero.full(INF), tile.zero.to("float64")))  # which keeps nothing
        with when(sound.lane(0)):
            cut.set(self.filter_row(tile, shift).cut or keep_all(tile.zero))
        row = row_pool(tile, shift)
        keeps = keeps_in_row(row, cut.get())
        for at in row.tile.scan():
            at.store("y", keeps(at).to("int8"))
