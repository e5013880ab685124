"""Compiled code that reduces a call's shape and strides to a few dimensions in memory order."""

from __future__ import annotations

from typing import NamedTuple

from idealmax.cpu.simd import Pointer, StackArray, Value, Variable, either, loop, repeat, select, when, word
from idealmax.cpu.variant import MOST_AXES, MOST_OPERANDS


class Dimension(NamedTuple):
    size: Value
    strides: Value
    """In bytes, with a lane for each operand. The first is x."""

    def unjoined(self, inner: Dimension) -> Value:
        """A bit for each operand that cannot step evenly through this dimension and `inner`."""
        return (self.strides != inner.size * inner.strides).flags()


class Dimensions(NamedTuple):
    """At least one, outermost first."""

    items: StackArray[Dimension]
    rank: Value
    entries: Value

    @property
    def innermost(self) -> Dimension:
        return self.items[self.rank - 1]


def merged(ndim: Value, shape: Pointer, strides: Pointer, axes: Value) -> Dimensions:
    """The `axes`, a bit for each, as the fewest dimensions that every operand can walk."""
    nothing = Dimension(word(1), word(0).widen(MOST_OPERANDS))
    items, count, entries = StackArray(nothing, MOST_AXES), Variable(word(0)), Variable(word(1))
    items[word(0)] = nothing
    for axis in loop(0, ndim):
        with when((axes >> axis) & 1 != 0):
            new = Dimension(
                shape.word(axis), (strides + axis * 8 * MOST_OPERANDS).load("int64", MOST_OPERANDS)
            )
            with when((new.size > 1) | (count.get() == 0)):
                _insert(items, count.get(), new)  # a slice of one entry may still have several draws
            count.set(count.get() + (new.size > 1).to("int64"))
            entries.set(entries.get() * new.size)
    last = Variable(word(0))
    for number in loop(1, count.get()):
        outer, inner = items[last.get()], items[number]
        joins = outer.unjoined(inner) == 0
        last.set(last.get() + (~joins).to("int64"))
        items[last.get()] = either(joins, inner._replace(size=outer.size * inner.size), inner)
    return Dimensions(items, last.get() + 1, entries.get())


def _insert(items: StackArray[Dimension], count: Value, new: Dimension) -> None:
    """Keep the `count` items in x's memory order. An axis along which x does not step is outermost."""

    def step(dimension: Dimension) -> Value:
        return select(dimension.strides.lane(0) == 0, 2**63 - 1, abs(dimension.strides.lane(0)))

    place = Variable(count)
    for _ in repeat(
        lambda: (place.get() > 0) & (step(items[select(place.get() > 0, place.get() - 1, 0)]) < step(new))
    ):
        items[place.get()] = items[place.get() - 1]
        place.set(place.get() - 1)
    items[place.get()] = new
