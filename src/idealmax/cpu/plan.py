"""Choose the kernel variant for a call.

Nothing here knows the thread count, and for contiguous rows only their length decides what shapes the bits.
"""

from __future__ import annotations

from functools import lru_cache
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from idealmax.cpu.dimensions import Dimension, broadcast_strides, joins, merged
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.simd import Format, target
from idealmax.cpu.tiles.rows import stash_output
from idealmax.cpu.tiles.tile import UNROLL
from idealmax.cpu.variant import Access, Layout, Operand, Role, Variant
from idealmax.rules.numpy_types import name_of
from idealmax.rules.scores import Scores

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


class Plan(NamedTuple):
    """How a kernel runs on arrays with given shapes, strides and types. It keeps none of them."""

    variant: Variant
    outer: list[Dimension]
    along: list[Dimension]
    place: int
    """The outer dimension that blocks run across."""
    n: int
    bytes: int
    """Of all entries, in the type that the kernel computes in."""


def make_plan(
    kernel: type[Kernel], flags: tuple[str, ...], scores: Scores, arrays: dict[str, NDArray[Any]]
) -> Plan:
    x, axes = scores.x, scores.axes
    roles = [kernel.role(name) for name in arrays]
    strides = [
        _strides(array, role, x.ndim, axes) for array, role in zip(arrays.values(), roles, strict=True)
    ]
    outer, along = merged(x, [a for a in range(x.ndim) if a not in axes], strides), merged(x, axes, strides)
    n, kind = prod([dimension.size for dimension in along]), "float64" if kernel.in_float64 else scores.work
    itemsize = 8 if kind == "float64" else 4
    native = target.TARGET.vector_bytes // itemsize

    layout, place = _layout(kernel, outer, along, n, native)
    across, lanes, group = outer[place], native, 1
    if layout != "rows":  # two registers of slices keep the arithmetic between passes from stalling
        lanes = min(2 * native, max(_power_within(across.size), native * (layout == "short")))
        if not kernel.splits and n > COLUMN_PIECE:  # fewer columns at a time keep the panel small
            lanes = min(lanes, _power_within(max(2, 4 * native * COLUMN_PIECE // n)))
        group = min(16 // itemsize if lanes >= native else UNROLL * native // lanes, _power_within(n))
    operands = []
    for index, (name, array) in enumerate(arrays.items()):
        nested = len(along) > 1 and not all(joins(*pair, index) for pair in pairwise(along))
        steps = (
            across.strides[index] if across.size > 1 else None,
            None if nested else along[-1].strides[index],
        )
        access = _access(layout, roles[index], array.itemsize, *steps)
        operands.append(Operand(name, _format(array.dtype), roles[index], access, nested))

    split = kernel.splits and n > (ROW_PIECE if layout == "rows" else COLUMN_PIECE)
    row_has_place = n <= LONGEST_STASH or stash_output(operands, kind) is not None
    stashes = kernel.stashes and (row_has_place if layout == "rows" else not split)
    depth = len(along) if any([operand.nested for operand in operands]) else 1  # noqa: C419
    types = scores.reciprocal, scores.work, kind, scores.result
    variant = Variant(kernel, flags, *types, layout, lanes, group, split, stashes, depth, tuple(operands))
    return Plan(variant, outer, along, place, n, x.size * itemsize)


def _layout(
    kernel: type[Kernel], outer: list[Dimension], along: list[Dimension], n: int, native: int
) -> tuple[Layout, int]:
    innermost, last = outer[-1], len(outer) - 1
    interleaved = innermost.size > 1 and 0 < abs(innermost.strides[0]) < abs(along[-1].strides[0])
    if n > kernel.longest_panel:
        return "rows", last
    if n > SHORT_VECTORS * native:
        return "columns" if interleaved else "rows", last
    widest = max(range(len(outer)), key=lambda place: outer[place].size)
    spare = -innermost.size % min(2 * native, _power_within(innermost.size))
    wasteful = (
        2 * spare > innermost.size and n * innermost.size <= GATHERED and outer[widest].size > 8 * native
    )
    if innermost.size >= native and not wasteful:
        return "columns" if interleaved else "short", last
    return "short", widest


def _access(layout: Layout, role: Role, itemsize: int, across: int | None, along: int | None) -> Access:
    if role == "read" and (along if layout == "rows" else across) == 0:
        return "zero"
    if role in ("read", "write") and (across if layout == "columns" else along) == itemsize:
        return "unit"
    return "strided"


def _power_within(size: int) -> int:
    return 1 << (size.bit_length() - 1)


@lru_cache(maxsize=64)
def _format(dtype: np.dtype[Any]) -> Format:
    return Format(name_of(dtype), dtype.itemsize, not dtype.isnative)


def _strides(array: NDArray[Any], role: Role, ndim: int, axes: tuple[int, ...]) -> list[int]:
    """An operand's strides against x's axes. A per-slice operand may lack the reduced ones."""
    if role != "slice" or array.ndim == ndim:
        return broadcast_strides(array, ndim)
    strides = broadcast_strides(array, ndim - len(axes))
    for axis in axes:
        strides.insert(axis, 0)
    return strides
