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


class Layout(NamedTuple):
    """`slices` slices of `n` entries, in tiles of `lanes` slices by `depth` positions."""

    slices: int
    n: int
    across: tuple[int, ...]
    """The sizes of the dimensions that number the slices, fastest first, without the slowest."""
    along: tuple[int, ...]
    """Likewise for the positions in a slice."""
    lanes: Constant
    depth: Constant
    axis: Constant
    """The tile's axis that runs along a slice. Its last axis is the faster one in memory."""
    alignment: Constant
    """A divisor of n and of the start of each slice of x and y, for Triton to widen its loads by."""
    index: Constant
    """The type that counts slices and positions. Offsets always have 64 bits."""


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
    shares: tuple[float, float] | None
    """With label smoothing: the target's share, and that of all live entries."""
    x: Stream
    where: Stream | None = None
    bias: Stream | None = None
    dy: Stream | None = None
    weight: Stream | None = None
    y: Any = None
    scale: Stream | None = None
    seed: Stream | None = None
    """`dy` where it has one value per slice."""
    target: Stream | None = None
    second: Any = None
    """The result that has one value per slice. Like `y`, it is a `Stream` wherever a kernel stores it."""
