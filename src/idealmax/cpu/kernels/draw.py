"""Draws from the entries that a cut keeps, by inverting their running sum in float64."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from idealmax.cpu.kernels.cut import Cut, Pool
from idealmax.cpu.pairs import INF
from idealmax.cpu.reducers import Add
from idealmax.cpu.simd import Pointer, Value, Variable, loop, minimum, repeat, select, when
from idealmax.cpu.simd.memory import LINE
from idealmax.cpu.tiles.line import LineCursor
from idealmax.cpu.tiles.tile import UNROLL

MOST_BLOCKS = 2**14
_BLOCK = 64
"""Entries in a block, or a multiple in a longer row. A draw bisects the blocks' sums and walks one block."""


def draw_in_lanes(pool: Pool, cut: Cut, least: Value) -> Callable[[Value], Value]:
    """For short slices: a function from their uniform numbers to draws. Weights below `least` are cut."""
    tile, zero = pool.tile, cut.quota.full(0)
    sums = Variable((zero, zero))
    for at in tile.scan():
        (total, ties), key, weight = sums.get(), pool.key(at), pool.weight(at)
        tied = key == cut.key
        weight = select(((key > cut.key) | (tied & (ties < cut.quota))) & (weight >= least), weight, 0)
        at.store("spare", weight)
        sums.set((total + weight.to("float64"), ties + tied.to("float64")))
    total = sums.get()[0]

    def draw(uniform: Value) -> Value:
        goal, walk = uniform * total, Variable((zero, zero.bits()))
        for at in tile.scan():
            running = walk.get()[0] + at("spare").to("float64")
            walk.set((running, walk.get()[1] + (running <= goal).to("int64")))
        return walk.get()[1]

    return draw


def table_bytes(n: int) -> int:
    return LINE * (min(n // _BLOCK, MOST_BLOCKS) // 8 + 2)


def draw_in_row(pool: Pool, cut: Cut | None, least: Value | None, table: Pointer) -> Callable[[Value], Value]:
    """For one row: a function from a uniform scalar to its draw. `table` gets the blocks' running sums."""
    tile: Any = pool.tile
    ties_end = None if cut is None else _ties_end(pool, cut)

    def kept(at: LineCursor) -> Value:
        weight = pool.weight(at)
        if cut is not None and ties_end is not None:
            key, edge = pool.key(at), at(cut.key)
            weight = select((key > edge) | ((key == edge) & at.before(ties_end)), weight, 0)
        if least is not None:
            weight = select(weight >= at(least), weight, 0)
        return at.padded(weight, weight.full(0)).to("float64")

    span = _BLOCK * (1 + tile.n // (_BLOCK * MOST_BLOCKS))
    blocks, zero = (tile.n + span - 1) // span, tile.zero.to("float64").full(0)
    total = Variable(zero.lane(0))
    table.store(total.get())
    for block in loop(0, blocks):
        partial = Variable(zero)
        for at in tile.scan(UNROLL * tile.lanes, block * span, minimum((block + 1) * span, tile.n)):
            partial.set(Add().add(partial.get(), kept(at).split(tile.lanes)))
        total.set(total.get() + Add().across(partial.get()))
        (table + 8 * (block + 1)).store(total.get())

    def draw(uniform: Value) -> Value:
        goal = uniform * total.get()
        block = _last_not_above(table, blocks, goal)
        # The block's entries may sum to a rounding error less than the table says: then take its last.
        walk = Variable((goal - (table + 8 * block).load("float64"), block * span))
        position, stop = Variable(block * span), minimum((block + 1) * span, tile.n)
        for _ in repeat(lambda: (position.get() < stop) & (walk.get()[0] >= 0)):
            at, (left, chosen) = LineCursor(tile, position.get(), tile.lanes), walk.get()
            weight = kept(at)
            running, positive = at.running(Value.__add__, weight, zero), (weight > 0).flags()
            passing = (running > left).flags() & positive
            lane = select(passing != 0, passing.lowest_bit(), positive.highest_bit())
            left = select(passing != 0, -INF, left - running.lane(tile.lanes - 1))
            walk.set((left, select(positive != 0, at.first + lane, chosen)))
            position.set(position.get() + tile.lanes)
        return walk.get()[1]

    return draw


def _last_not_above(table: Pointer, count: Value, goal: Value) -> Value:
    search = Variable((count.full(0), count))
    for _ in repeat(lambda: search.get()[1] > 1):
        first, length = search.get()
        middle = first + length // 2
        search.set(
            (select((table + 8 * middle).load("float64") <= goal, middle, first), length - length // 2)
        )
    return search.get()[0]


def _ties_end(pool: Pool, cut: Cut) -> Value:
    """The position after the last entry that equals the cut's key and is within its quota."""
    tile: Any = pool.tile
    quota = minimum(cut.quota.lane(0), 2.0**62).to("int64")
    walk = Variable((quota, select(quota > 0, tile.n, 0)))
    for at in tile.scan(UNROLL * tile.lanes, stop=walk.get()[1]):
        tied = pool.key(at) == at(cut.key)
        with when(tied.any(), likely=False):
            (left, end), flags = walk.get(), Variable(tied.flags())
            count = flags.get().apply("ctpop")
            with when((left > 0) & (left <= count)):
                for _ in loop(1, left):
                    flags.set(flags.get() & (flags.get() - 1))
            reached = (left > 0) & (left <= count)
            walk.set((left - count, select(reached, at.first + flags.get().lowest_bit() + 1, end)))
    return walk.get()[1]
