"""Compiled code that chooses the kernel variant for a call.

Nothing here knows the thread count, and for contiguous rows only their length decides what shapes the bits.
"""

from __future__ import annotations

from typing import NamedTuple

from idealmax.cpu.dimensions import Dimension, Dimensions
from idealmax.cpu.simd import Value, Variable, either, loop, maximum, minimum, select, target, when, word
from idealmax.cpu.tiles.bands import STRIP_BYTES
from idealmax.cpu.tiles.tile import UNROLL
from idealmax.cpu.variant import CACHED_BYTES, LAYOUTS, Choice, Traits

SHORT_VECTORS = 8
"""Slices of up to this many vectors are transposed; longer ones are faster walked as they lie."""
GATHERED = 48
"""Neighbours with no more entries in all are gathered, if columns would waste a third of the lanes."""
ROW_PIECE = 16384
"""Longer rows are split, so that a piece stays in the second-level cache between its passes."""
COLUMN_PIECE = 4096
"""Longer columns are split, so that a block's panels stay small."""
LONGEST_STASH = 2**18
"""The most exponentials that a row keeps in scratch, where its output cannot hold them."""

COPIED_ROWS, COPIED_BYTES = 24, 16 * 1024
"""Columns no longer than the first, or no larger together than the second, are faster in panels than bands.
"""
FETCHED_COPIED_ROWS = 64
"""The first of those, if the input and the output do not fit the cache together."""
CACHED_PIECE_BYTES, FETCHED_PIECE_BYTES = 2**20, 2**18
"""What a piece of bands holds. From memory, it shares the second-level cache with the one being fetched."""
STASHED_BYTES = 2 * 2**20 if target.TARGET.vector_bytes < 64 else 0
"""Beyond the cache, a split matrix up to this size keeps its exponentials. AVX-512 makes them again faster.
"""
HALVED_ROWS, HALVED_BYTES = 64, 2**17
"""From this length and size on, a lone matrix is split, so that two threads need not write to the same rows.
"""
WIDE_ROW_BYTES = 16 * 1024
"""Threads can share rows as long as this without prefetching much of each other's."""

ROWS, SHORT, COLUMNS, BANDS, CROSSED = map(LAYOUTS.index, ("rows", "short", "columns", "bands", "crossed"))


class Plan(NamedTuple):
    """How a kernel runs on operands with a given shape and strides."""

    traits: Traits[Value]
    choice: Choice[Value]
    outer: Dimensions
    along: Dimensions
    place: Value
    """The outer dimension that blocks run across."""

    @property
    def n(self) -> Value:
        return self.along.entries

    @property
    def across(self) -> Dimension:
        return self.outer.items[self.place]

    @property
    def bytes(self) -> Value:
        """Of all entries, in the type that the kernel computes in."""
        return self.outer.entries * self.n * self.traits.itemsize


def make_plan(traits: Traits[Value], itemsizes: Value, outer: Dimensions, along: Dimensions) -> Plan:
    """`itemsizes` has a lane for each operand."""
    n, wide = along.entries, traits.itemsize == 8
    native = select(wide, word(target.TARGET.vector_bytes // 8), target.TARGET.vector_bytes // 4)
    layout, place = _layout(traits, itemsizes, outer, along, native)
    across, rows = outer.items[place], layout == ROWS
    lanes = _lanes(traits, layout, across.size, n, native)
    # Beyond the cache, tiles of longish short slices are read and written a third faster at half the width.
    fetched = (traits.writes != 0) & (outer.entries * n * traits.itemsize > CACHED_BYTES)
    lanes = select((layout == SHORT) & fetched & (n > 3 * native), native, lanes)
    group = select(lanes >= native, select(wide, word(2), 4), (UNROLL * native) >> lanes.highest_bit())
    group = select(layout == SHORT, maximum(group, native >> 1), group)  # half a register of a slice at once
    lanes, group = select(rows, native, lanes), select(rows, 1, minimum(group, _power_within(n)))

    nested = Variable(word(0))
    for number in loop(1, along.rank):
        nested.set(nested.get() | along.items[number - 1].unjoined(along.items[number]))

    # Long rows compete for cache sets, so few are transposed at once, and much of each.
    lanes, group = either(layout == CROSSED, (native, native >> 1), (lanes, group))

    def stepping(by_across: Value, step: Value | int) -> Value:
        """The operands with that stride from slice to slice, or else from entry to entry."""
        across_bits = select(across.size > 1, (across.strides == step).flags(), 0)
        return select(by_across, across_bits, (along.innermost.strides == step).flags() & ~nested.get())

    zero = stepping(~rows, 0) & traits.reads
    unit = stepping(layout == COLUMNS, itemsizes) & (traits.reads | traits.writes) & ~zero
    as_rows = rows | (layout == CROSSED) & (traits.stashes != 0)  # split, they would be transposed twice
    split = (traits.splits != 0) & (n > select(as_rows, word(ROW_PIECE), COLUMN_PIECE))
    has_place = select(rows, (n <= LONGEST_STASH) | (unit & traits.holders != 0), ~split)
    stashes, depth = traits.stashes & has_place.to("int64"), select(nested.get() != 0, along.rank, 1)
    choice = Choice(layout, lanes, group, split.to("int64"), stashes, depth, unit, zero, nested.get())
    return _in_bands(Plan(traits, choice, outer, along, place), native)


def _in_bands(plan: Plan, native: Value) -> Plan:
    """Columns need no copy if the kernel makes a few plain passes, and all of its loads are whole vectors."""
    traits, choice, size, chosen = plan.traits, plan.choice, plan.across.size, Variable(plan.choice)
    plain = (traits.splits != 0) & (traits.longest_panel > 2**62)
    gathered = (traits.reads | traits.writes) & (choice.nested | ~(choice.unit | choice.zero))
    fetched = (traits.writes != 0) & (2 * plan.bytes > CACHED_BYTES)
    copied_rows = select(fetched, word(FETCHED_COPIED_ROWS), COPIED_ROWS)
    large = (size >= native) & (plan.n > copied_rows) & (plan.n * size * traits.itemsize > COPIED_BYTES)
    with when((choice.layout == COLUMNS) & plain & (gathered == 0) & large):
        # Two registers of slices, unless a narrow array would leave one of its last two idle.
        paired = (size >= 8 * native) | (size >= 2 * native) & (-size & native == 0)
        split = band_pieces(plan) > 1
        cached = (plan.bytes <= CACHED_BYTES) | (plan.n * size * traits.itemsize <= STASHED_BYTES)
        stashes = (choice.unit & traits.holders != 0) & (~split | cached)
        lanes, flags = (
            select(paired, 2 * native, native),
            (split.to("int64"), traits.stashes & stashes.to("int64")),
        )
        chosen.set(Choice(word(BANDS), lanes, word(1), *flags, *choice[5:]))
    return plan._replace(choice=chosen.get())


def band_pieces(plan: Plan) -> Value:
    """Into how many pieces bands split a column: 1, or an even number.

    Kernels of several streams, such as KL's, count on whole slices up to `COLUMN_PIECE`.
    """
    n, size = plan.n, plan.across.size
    row_bytes = size * plan.traits.itemsize
    piece_bytes = select(plan.bytes > CACHED_BYTES, word(FETCHED_PIECE_BYTES), CACHED_PIECE_BYTES)
    rows = minimum(piece_bytes // minimum(row_bytes, STRIP_BYTES), COLUMN_PIECE)
    alone = (plan.outer.entries < 4 * size) & (row_bytes < WIDE_ROW_BYTES)
    halved = alone & (n >= HALVED_ROWS) & (n * row_bytes >= HALVED_BYTES)
    split = (n > COLUMN_PIECE) | (plan.traits.panels == 1) & ((n > rows) | halved)
    return select(split, 2 * ((n + 2 * rows - 1) // (2 * rows)), 1)


def _layout(
    traits: Traits[Value], itemsizes: Value, outer: Dimensions, along: Dimensions, native: Value
) -> tuple[Value, Value]:
    """The layout, and the outer dimension that its tiles run across."""
    n, (size, strides), last = along.entries, outer.innermost, outer.rank - 1
    step = abs(strides.lane(0))
    interleaved = (size > 1) & (step > 0) & (step < abs(along.innermost.strides.lane(0)))
    in_panels = n <= traits.longest_panel
    chosen = Variable((select(in_panels & interleaved, word(COLUMNS), ROWS), last))
    # Where x's rows are the columns of another operand, panels can load both in runs. Rows would gather one.
    steps = along.innermost.strides
    crossing = ((steps != itemsizes) & (steps != 0)).flags() & traits.reads
    affordable = in_panels & ((traits.splits != 0) | (n <= COLUMN_PIECE))
    with when(affordable & (crossing != 0) & (steps.lane(0) == itemsizes.lane(0))):
        for place in loop(0, outer.rank):
            other = outer.items[place]
            with when((other.size >= native) & ((other.strides == itemsizes).flags() & crossing != 0)):
                chosen.set((word(CROSSED), place))
    with when(in_panels & (n <= SHORT_VECTORS * native)):
        widest = Variable(word(0))
        for place in loop(1, outer.rank):
            widest.set(select(outer.items[place].size > outer.items[widest.get()].size, place, widest.get()))
        spare = -size & (minimum(2 * native, _power_within(size)) - 1)
        wasteful = (2 * spare > size) & (n * size <= GATHERED) & (outer.items[widest.get()].size > 8 * native)
        fills = (size >= native) & ~wasteful
        chosen.set((select(fills & interleaved, word(COLUMNS), SHORT), select(fills, last, widest.get())))
    return chosen.get()


def _lanes(traits: Traits[Value], layout: Value, slices: Value, n: Value, native: Value) -> Value:
    """Of a panel. Two registers of slices keep the arithmetic between passes from stalling."""
    lanes = Variable(minimum(2 * native, maximum(_power_within(slices), select(layout == SHORT, native, 0))))
    with when((traits.splits == 0) & (n > COLUMN_PIECE)):
        lanes.set(minimum(lanes.get(), _power_within(maximum(4 * native * COLUMN_PIECE // n, 2))))
    return lanes.get()


def _power_within(size: Value) -> Value:
    return word(1) << size.highest_bit()
