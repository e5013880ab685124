"""What a kernel is told. Triton compiles a variant for each set of constants, types and absent streams."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import triton.language as tl

# Triton evaluates the annotations of arguments, and admits only its own types and named tuples there.
Value: TypeAlias = tl.tensor
"""In a kernel: one number, one for each slice of a tile, or one for each entry."""

Values: TypeAlias = tl.tuple
State: TypeAlias = tl.tuple
Constant: TypeAlias = tl.constexpr


class Stream(NamedTuple):
    """An array, with its strides along the dimensions of a `Layout`."""

    pointer: Any
    across: tuple[int, ...]
    along: tuple[int, ...]
    vectors: Constant
    """Whether its entries are loaded and stored a whole aligned vector at a time."""


class Layout(NamedTuple):
    """`slices` slices of `n` entries, in tiles of `lanes` slices by `depth` positions."""

    slices: int
    n: int
    across: tuple[int, ...]
    """The sizes of the dimensions that number the slices, fastest first, without the slowest."""
    along: tuple[int, ...]
    """Likewise for the positions in a slice."""
    groups: int
    """How many tiles lie side by side."""
    pieces: int
    """How many tiles a slice spans."""
    ragged: int
    """1 if a row may begin or end inside a vector, else 0."""
    lanes: Constant
    depth: Constant
    threads: Constant
    axis: Constant
    """The tile's axis that runs along a slice. Its last axis is the faster one in memory."""
    vector: Constant
    """The entries in 16 bytes of x, or 1 if entries are loaded one by one."""
    skewed: Constant
    """Whether the variant can take ragged rows. Its tiles begin at the vector that holds a row's start."""
    index: Constant
    """The type that counts slices and positions. Offsets always have 64 bits."""


class Classes(NamedTuple):
    """The settings of a loss."""

    n: int
    ignored: int | None
    shares: tuple[float, float] | None
    """With label smoothing: the target's share, and that of all live entries."""
    z_loss: float | None
    sign: Constant
    """1 for a loss, −1 for a log-probability."""
    mean: Constant


class Call(NamedTuple):
    layout: Layout
    fine: Constant
    """Whether the result is float32. Half types can afford the hardware's exponential and float32 sums."""
    apart: Constant
    """Whether a logarithm is wanted, so that the sum must be kept apart from the peak's own 1."""
    scaled: Constant
    odd: Constant
    """Whether θ may be negative, zero, infinite, huge or tiny."""
    reciprocal: Constant
    from_result: Constant
    """Whether `x` is a forward result, in which θ has already been applied."""
    classes: Any
    """A loss's `Classes`, else None."""
    # Streams with a value per entry:
    x: Stream
    where: Stream | None = None
    bias: Stream | None = None
    dy: Stream | None = None
    y: Any = None
    # Streams with a value per slice:
    scale: Stream | None = None
    slice_dy: Stream | None = None
    target: Stream | None = None
    slice_y: Any = None
    states: Any = None
    """Each slice's merged state, in float64, with its fields side by side."""
    # Bare pointers:
    weight: Any = None
    """A value per class."""
    loss: Any = None
    divisor: Any = None
    """What a mean loss is divided by."""
    piece_tree: Any = None
    """Room to merge the states of each slice's pieces; see `tree`."""
    loss_tree: Any = None
    """Room to sum the losses of all slices."""


PER_ENTRY = ("x", "where", "bias", "dy", "y")
PER_SLICE = ("scale", "slice_dy", "target", "slice_y", "states")
