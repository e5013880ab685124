"""Draws in proportion to weights, by inverting their running sum in float64."""

from __future__ import annotations

from collections.abc import Callable

from idealmax.cpu.kernels.cut import Column
from idealmax.cpu.kernels.walk import Walk
from idealmax.cpu.pairs import INF
from idealmax.cpu.reducers import Add
from idealmax.cpu.simd import Pointer, Value, Variable, loop, minimum, repeat, select, word
from idealmax.cpu.simd.memory import LINE
from idealmax.cpu.tiles.tile import Tile

MOST_BLOCKS = 2**14
_BLOCK = 64
"""Entries in a block, or a multiple in a longer row. A draw bisects the blocks' sums and walks one block."""
_SPARSE_DRAWS = 4096
"""With more entries than this for each draw, longer blocks save more in their sums than the walks lose."""

Draw = Callable[[Value], Value]
"""From a uniform number to an index."""


def draw_in_lanes(tile: Tile) -> Draw:
    """For short slices, whose weights are the stream "spare"."""
    zero = tile.zero.to("float64")
    total = Variable(zero)
    for at in tile.scan():
        total.set(total.get() + at("spare").to("float64"))

    def draw(uniform: Value) -> Value:
        goal, walk = uniform * total.get(), Variable((zero, zero.bits()))
        for at in tile.scan():
            running = walk.get()[0] + at("spare").to("float64")
            walk.set((running, walk.get()[1] + (running <= goal).to("int64")))
        return walk.get()[1]

    return draw


def table_bytes(n: int) -> int:
    return LINE * (min(n // _BLOCK, MOST_BLOCKS) // 8 + 2)


def draw_in_row(row: Walk, weight: Column, draws: Value, table: Pointer) -> tuple[Draw, Value]:
    """For one row, in scalars; with the sum of the weights. `table` gets the blocks' running sums."""
    span = _BLOCK * (select(row.n > _SPARSE_DRAWS * draws, word(8), 1) + row.n // (_BLOCK * MOST_BLOCKS))
    blocks, zero = (row.n + span - 1) // span, row.zero.to("float64").full(0)
    total = Variable(zero.lane(0))
    table.store(total.get())
    for block in loop(0, blocks):
        partial = Variable(zero)
        for at in row.scan(block * span, minimum((block + 1) * span, row.n)):
            partial.set(Add().add(partial.get(), weight(at).to("float64").split(row.lanes)))
        total.set(total.get() + Add().across(partial.get()))
        (table + 8 * (block + 1)).store(total.get())

    def draw(uniform: Value) -> Value:
        goal = uniform * total.get()
        block = _last_not_above(table, blocks, goal)
        # The block's entries may sum to a rounding error less than the table says: then take its last.
        walk = Variable((goal - (table + 8 * block).load("float64"), block * span))
        position, stop = Variable(block * span), minimum((block + 1) * span, row.n)
        for _ in repeat(lambda: (position.get() < stop) & (walk.get()[0] >= 0)):
            at, (left, chosen) = row.cursor(position.get(), row.lanes), walk.get()
            weights = weight(at).to("float64")
            running, positive = at.running(Value.__add__, weights, zero), (weights > 0).flags()
            passing = (running > left).flags() & positive
            lane = select(passing != 0, passing.lowest_bit(), positive.highest_bit())
            left = select(passing != 0, -INF, left - running.lane(row.lanes - 1))
            walk.set((left, select(positive != 0, at.first + lane, chosen)))
            position.set(position.get() + row.lanes)
        return walk.get()[1]

    return draw, total.get()


def _last_not_above(table: Pointer, count: Value, goal: Value) -> Value:
    search = Variable((count.full(0), count))
    for _ in repeat(lambda: search.get()[1] > 1):
        first, length = search.get()
        middle = first + length // 2
        search.set(
            (select((table + 8 * middle).load("float64") <= goal, middle, first), length - length // 2)
        )
    return search.get()[0]
