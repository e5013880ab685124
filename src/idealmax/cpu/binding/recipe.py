"""What the compiled binding is told about a kind of call. It holds for every shape."""

from __future__ import annotations

from enum import IntEnum
from typing import Generic, NamedTuple, TypeVar

N = TypeVar("N")

MOST_ARGUMENTS = 16
X, AXIS = 0, 1
"""The places of the two arguments that every call begins with."""


class Source(IntEnum):
    """Where an operand comes from."""

    ARRAY = 0
    OUT = 1
    """An array to write, which must overlap no other."""
    INDEX = 2
    """An int64 array of positions in a slice."""
    NEW = 3
    SCALE = 4
    """A number in the ordinary range of θ."""
    COUNT = 5
    """An int from 1 to the length of a slice."""


class Fit(IntEnum):
    """The shape that an operand must have, or is made with."""

    ENTRIES = 0
    """x's."""
    KEPT = 1
    """x's, with the reduced axes at length 1."""
    COUNTED = 2
    """x's, with the call's count along the axis."""
    SLICES = 3
    """x's, without the reduced axes."""
    BROADCAST = 4
    """Any that broadcasts to x's."""
    CHECKED = 5
    """The caller has checked it. Its axes are x's last ones."""
    CHECKED_SLICES = 6
    """Likewise, but without the reduced axes if it has fewer than x."""


class Step(NamedTuple, Generic[N]):
    """How to come by one operand."""

    source: N
    fit: N
    place: N
    """Among the arguments; for a new array, the address of its dtype."""


class Recipe(NamedTuple, Generic[N]):
    """The fields of a record, after its key. A `Step` for each operand follows them."""

    signature: N
    """0 if the binding cannot take such calls."""
    add_variant: N
    operands: N
    results: N
    """How many of the last operands the call returns."""
    one_axis: N
    most: N
    """The binding takes a call only while a slice's length times the count is no more than this."""
    room: N
    """The place of the argument that gives the kernel's room, or 0."""


class Context(NamedTuple, Generic[N]):
    """What one binding function knows: its list of recipes, and the addresses of objects."""

    recipes: N
    learn: N
    allowed_threads: N
    numpy: N
    none: N
    int: N
    float: N
    float64: N
    tuple: N
    str: N
    bool: N
    type: N
