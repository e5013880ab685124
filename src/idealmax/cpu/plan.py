"""Choose the variant and the geometry for a call.

Whatever shapes a result's bits (the layout, the pieces, the parts) is chosen without the thread count, and
for contiguous rows from their length alone.
"""

from __future__ import annotations

from functools import cached_property, lru_cache
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from idealmax.cpu.crew import MOST_THREADS
from idealmax.cpu.dimensions import broadcast_strides, joins, merged
from idealmax.cpu.driver import PIECE_STEP
from idealmax.cpu.kernel import ROLES, Kernel
from idealmax.cpu.simd import Format, target
from idealmax.cpu.simd.memory import LINE
from idealmax.cpu.tiles.rows import stash_output
from idealmax.cpu.variant import STACK_BYTES, STATE_BYTES, Access, Geometry, Layout, Operand, Role, Variant
from idealmax.rules.numpy_types import name_of
from idealmax.rules.scores import Scores

SHORT = 32
"""Slices up to this long are transposed; longer ones waste few enough lanes to be walked as they lie."""
ROW_PIECE = 16384
"""Longer rows are split, so that a piece stays in the second-level cache between its passes."""
COLUMN_PIECE = 4096
"""Longer columns are split, so that a block's panels stay small."""
MOST_PARTS = 64
"""Rows of more pieces are beyond the cache: their exponentials are computed twice rather than stashed."""
TILE_BYTES = 16 * 1024
"""What a tile or block should hold, for its passes to meet in the first-level cache."""
RUN_BYTES = 512
"""The least that a block of columns should read in one place, for memory to stream."""
TASK_BYTES = 64 * 1024
"""A task is at least this much work, which makes claiming it cheap."""
THREAD_BYTES = 32 * 1024
"""Each thread must get this much work to pay for its seat."""
WAKE_BYTES = 512 * 1024
"""Less work is over before a sleeping helper could join in."""
SCRATCH_BYTES = 6 * 2**20
ROOM_BYTES = 13 * 2**20
"""What all threads together may have of the scratch that kernels ask for themselves."""


def _ceil(a: int, b: int) -> int:
    return -(-a // b)


@lru_cache(maxsize=64)
def _format(dtype: np.dtype[Any]) -> Format:
    return Format(name_of(dtype), dtype.itemsize, not dtype.isnative)


class Plan:
    """How a kernel runs on arrays with given shapes, strides and types. It keeps none of them."""

    def __init__(
        self,
        kernel: type[Kernel],
        flags: tuple[str, ...],
        room: int,
        scores: Scores,
        arrays: dict[str, NDArray[Any]],
    ) -> None:
        x, self.room = scores.x, _ceil(room, LINE) * LINE
        kept = [axis for axis in range(x.ndim) if axis not in scores.axes]
        roles = [kernel.roles.get(name) or ROLES.get(name, "read") for name in arrays]
        strides = [
            _strides(a, role, x.ndim, scores.axes) for a, role in zip(arrays.values(), roles, strict=True)
        ]
        self.outer, self.along = merged(x, kept, strides), merged(x, scores.axes, strides)
        self.n = prod(dimension.size for dimension in self.along)
        kind = "float64" if kernel.in_float64 else scores.work
        self.itemsize = 8 if kind == "float64" else 4
        self.bytes = x.size * self.itemsize
        native = target.TARGET.vector_bytes // self.itemsize

        layout, self.place = self._choose_layout(kernel, native)
        self.across = self.outer[self.place]
        lanes = min(native, 1 << self.across.size.bit_length() - 1) if layout == "columns" else native
        group = 1 if layout == "rows" else min(16 // self.itemsize, 1 << self.n.bit_length() - 1)
        operands = tuple(
            self._operand(index, name, _format(array.dtype), role, layout)
            for index, ((name, array), role) in enumerate(zip(arrays.items(), roles, strict=True))
        )
        split = kernel.splits and self.n > (ROW_PIECE if layout == "rows" else COLUMN_PIECE)
        stashes = kernel.stashes and (self.n <= ROW_PIECE if layout == "rows" else not split)
        if kernel.stashes and layout == "rows" and stash_output(operands, kind):
            stashes = self.n <= ROW_PIECE * MOST_PARTS or not split
        depth = len(self.along) if any(operand.nested for operand in operands) else 1
        self.variant = Variant(
            kernel,
            flags,
            scores.work,
            kind,
            scores.result,
            layout,
            lanes,
            group,
            split,
            stashes,
            depth,
            operands,
        )
        self.most_threads = max(1, min(MOST_THREADS, self.bytes // THREAD_BYTES))
        self.wakes = self.bytes >= WAKE_BYTES

    def _choose_layout(self, kernel: type[Kernel], native: int) -> tuple[Layout, int]:
        """The layout, and which outer dimension blocks run across."""
        innermost = self.outer[-1]
        interleaved = innermost.size > 1 and 0 < abs(innermost.strides[0]) < abs(self.along[-1].strides[0])
        if self.n > kernel.longest_panel:
            return "rows", len(self.outer) - 1
        if self.n <= SHORT:
            if innermost.size >= native:
                return "columns" if interleaved else "short", len(self.outer) - 1
            return "short", max(range(len(self.outer)), key=lambda place: self.outer[place].size)
        fits = kernel.splits or self.n <= COLUMN_PIECE
        return "columns" if interleaved and fits else "rows", len(self.outer) - 1

    def _operand(self, index: int, name: str, format: Format, role: Role, layout: Layout) -> Operand:
        nested = not all(joins(outer, inner, index) for outer, inner in pairwise(self.along))
        across, along = self.across.strides[index], None if nested else self.along[-1].strides[index]
        access: Access = "strided"
        if role in ("read", "write"):
            if (across if layout == "columns" else along) == format.itemsize:
                access = "unit"
            repeats = along == 0 if layout == "rows" else across == 0 and self.across.size > 1
            if repeats and role == "read":
                access = "zero"
        return Operand(name, format, role, access, nested)

    @cached_property
    def _pieces(self) -> int:
        if not self.variant.split:
            return 1
        if self.variant.layout == "rows":
            return 2 * _ceil(self.n, 2 * ROW_PIECE)  # even, so that two threads get equal shares
        return _ceil(self.n, min(max(256, ROW_PIECE // self.across.size), COLUMN_PIECE))

    def _widths(self, longest: int, threads: int) -> tuple[int, int]:
        """Slices in a tile and in a block."""
        variant, size = self.variant, self.across.size
        fitting = TILE_BYTES // (longest * self.itemsize)
        others = prod(dimension.size for dimension in self.outer) // size
        fair = _ceil(size, _ceil(2 * threads, others)) if threads > 1 and not variant.split else size
        if variant.layout == "rows":
            tile = 1 if variant.one_row else max(1, min(fitting, variant.lanes, fair))
            return tile, tile * max(1, min(fitting, fair) // tile)
        if variant.layout == "columns":
            room = SCRATCH_BYTES // (1 if variant.split else threads) // 4
            fitting = max(fitting, min(RUN_BYTES, room // longest // len(variant.panels)) // self.itemsize)
        else:
            fitting //= 2
        return variant.lanes, max(2, _ceil(min(fitting, fair), variant.lanes)) * variant.lanes

    def geometry(self, threads: int) -> tuple[NDArray[np.int64], int, int]:
        """The kernel's table for at most `threads` threads, how many it uses, and the bytes of workspace."""
        variant, pieces = self.variant, self._pieces
        longest = self.n // pieces + PIECE_STEP + 1 if variant.split else self.n
        tile_width, width = self._widths(longest, threads)
        outer = [(size, *strides, 0) for size, strides in self.outer]
        outer[self.place] = (_ceil(self.across.size, width), *(0 for _ in variant.operands), 1)
        blocks = prod(row[0] for row in outer)
        parts = min(pieces, MOST_PARTS) if variant.layout == "rows" or blocks < MOST_PARTS else 1

        tiles = _ceil(min(width, self.across.size), tile_width)
        if variant.layout == "rows":
            panel = _ceil(longest * self.itemsize, LINE) * LINE
            scratched = variant.stashes and not stash_output(variant.operands, variant.kind)
            panels = tile_width * panel * scratched
        else:  # an odd number of lines keeps the panels in different cache sets
            panel = (_ceil(longest * variant.lanes * self.itemsize, LINE) | 1) * LINE
            panels = tiles * len(variant.panels) * panel
        part = _ceil(tiles * variant.lanes * STATE_BYTES, LINE) * LINE * variant.split
        threads = min(threads, blocks * parts, SCRATCH_BYTES // (panels + (1 + parts) * part + 1))
        threads = max(1, min(threads, ROOM_BYTES // (self.room + 1)))
        team = parts > 1 and blocks < 4 * threads and blocks % threads != 0
        team = team and blocks * parts * part <= SCRATCH_BYTES // 4
        scratch = panels + self.room + (1 + parts * (not team)) * part
        workspace = (threads * scratch + team * blocks * parts * part + LINE) * (
            team or scratch > STACK_BYTES
        )

        batch = (
            max(1, min(TASK_BYTES * blocks // self.bytes, blocks // (8 * threads))) if threads > 1 else blocks
        )
        head = Geometry(
            self.n, width, tile_width, blocks, batch, pieces, parts, team, threads, panel, panels, panels + self.room, part, scratch,
            len(outer),
        )  # fmt: skip
        numbers = [*head]
        for size, strides in (self.across, *self.along[: -1 - variant.depth : -1]):
            numbers += [size, *strides]
        for row in reversed(outer):
            numbers += row
        return np.array(numbers, np.int64), threads, workspace


def _strides(array: NDArray[Any], role: Role, ndim: int, axes: tuple[int, ...]) -> list[int]:
    """An operand's strides against x's axes. A per-slice operand may lack the reduced ones."""
    if role != "slice" or array.ndim == ndim:
        return broadcast_strides(array, ndim)
    strides = broadcast_strides(array, ndim - len(axes))
    for axis in axes:
        strides.insert(axis, 0)
    return strides
