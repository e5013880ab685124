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
    """An int64 array of positions in a slice, or of the value that is ignored."""
    NEW = 3
    TOTAL = 4
    """A new array with a float32 or float64 per slice. The call returns their sum over the divisor."""
    SCALE = 5
    """A number in the ordinary range of θ."""
    COUNT = 6
    """An int from 1 to the length of a slice."""
    SHARE = 7
    """A float, over the divisor: what each slice gets of the gradient for a total."""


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
    ignored: N
    """The place of the int that an index holds for a slice that does not count, or 0."""
    averages: N
    """Whether the divisor is the number of slices that count. If not, it is 1."""
    beyond: N
    """The address of the `Alternative` for calls that exceed `most`, or 0."""


class Alternative(NamedTuple, Generic[N]):
    """Another kernel for the same operands."""

    signature: N
    add_variant: N
    longest: N
    """A slice of up to this length stays with the recipe's own kernel, whatever the count."""
    room: N
    room_per_count: N


class Context(NamedTuple, Generic[N]):
    """What one binding function knows: its list of recipes, and the addresses of objects."""

    recipes: N
    learn: N
    allowed_threads: N
    numpy: N
    torch: N
    """The address of a `Torch`, or 0 if the binding takes no tensors."""
    none: N
    int: N
    float: N
    float32_dtype: N
    float64_dtype: N
    tuple: N
    str: N
    bool: N
    type: N


class Torch(NamedTuple, Generic[N]):
    """The objects through which a binding reaches PyTorch."""

    tensor: N
    parameter: N
    dtype_type: N
    true: N
    dtype: N
    """This and the next three are the names of attributes."""
    shape: N
    is_cpu: N
    requires_grad: N
    stride: N
    """This and the next three are unbound methods."""
    data_ptr: N
    storage_offset: N
    is_neg: N
    is_grad_enabled: N
    empty: N
    """`(shape, strides, dtype)`, as is the next."""
    empty_large: N
    export: N
    """No object, but DLPack's `dltensor_from_py_object_no_sync`; or 0."""
