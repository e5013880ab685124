"""Compiled code that chooses the kernel variant for a call.

Nothing here knows the thread count, and for contiguous rows only their length decides what shapes the bits.
"""

from __future__ import annotations

from typing import NamedTuple

from idealmax.cpu.dimensions import Dimension, Dimensions
from idealmax.cpu.simd import Value, Variable, loop, maximum, minimum, select, target, when, word
from idealmax.cpu.tiles.tile import UNROLL
from idealmax.cpu.variant import LAYOUTS, Choice, Traits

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

ROWS, SHORT, COLUMNS = map(LAYOUTS.index, ("rows", "short", "columns"))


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
    layout, place = _layout(traits, outer, along, native)
    across, rows = outer.items[place], layout == ROWS
    lanes = _lanes(traits, layout, across.size, n, native)
    group = select(lanes >= native, select(wide, word(2), 4), (UNROLL * native) >> lanes.highest_bit())
    group = select(layout == SHORT, maximum(group, native >> 1), group)  # half a register of a slice at once
    lanes, group = select(rows, native, lanes), select(rows, 1, minimum(group, _power_within(n)))

    nested = Variable(word(0))
    for number in loop(1, along.rank):
        nested.set(nested.get() | along.items[number - 1].unjoined(along.items[number]))

    def stepping(by_across: Value, step: Value | int) -> Value:
        """The operands with that stride from slice to slice, or else from entry to entry."""
        across_bits = select(across.size > 1, (across.strides == step).flags(), 0)
        return select(by_across, across_bits, (along.innermost.strides == step).flags() & ~nested.get())

    zero = stepping(~rows, 0) & traits.reads
    unit = stepping(layout == COLUMNS, itemsizes) & (traits.reads | traits.writes) & ~zero
    split = (traits.splits != 0) & (n > select(rows, word(ROW_PIECE), COLUMN_PIECE))
    has_place = select(rows, (n <= LONGEST_STASH) | (unit & traits.holders != 0), ~split)
    stashes, depth = traits.stashes & has_place.to("int64"), select(nested.get() != 0, along.rank, 1)
    choice = Choice(layout, lanes, group, split.to("int64"), stashes, depth, unit, zero, nested.get())
    return Plan(traits, choice, outer, along, place)


def _layout(
    traits: Traits[Value], outer: Dimensions, along: Dimensions, native: Value
) -> tuple[Value, Value]:
    """The layout, and the outer dimension that its tiles run across."""
    n, (size, strides), last = along.entries, outer.innermost, outer.rank - 1
    step = abs(strides.lane(0))
    interleaved = (size > 1) & (step > 0) & (step < abs(along.innermost.strides.lane(0)))
    in_panels = n <= traits.longest_panel
    chosen = Variable((select(in_panels & interleaved, word(COLUMNS), ROWS), last))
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
