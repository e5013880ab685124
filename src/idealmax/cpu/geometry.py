"""Cut a planned call into blocks, pieces and tasks for some number of threads.

Pieces and parts shape a result's bits, so they never depend on that number.
"""

from __future__ import annotations

from math import prod

import numpy as np
from numpy.typing import NDArray

from idealmax.cpu.crew import MOST_THREADS
from idealmax.cpu.driver import PIECE_STEP
from idealmax.cpu.plan import COLUMN_PIECE, ROW_PIECE, Plan
from idealmax.cpu.simd.memory import LINE
from idealmax.cpu.tiles.panels import MOST_TILES
from idealmax.cpu.tiles.rows import stash_output
from idealmax.cpu.variant import STACK_BYTES, Geometry

TILE_BYTES = 16 * 1024
"""What a block should hold, for its passes to meet in the first-level cache. Rows bear twice this."""
PANEL_BYTES = 128 * 1024
"""What a block of columns should hold, to stay in the second-level cache beside what is being fetched."""
CACHED_BYTES = 8 * 2**20
"""A larger array is taken to come from memory."""
SHORTEST_RUN, RUN_BYTES = 128, 1024
"""What a block of columns reads in one place: at least, and where memory is to stream."""
MOST_PIECES = 512
"""Of a row. Each has a stored state, so the pieces of a very long row grow instead."""
MOST_PARTS = 64
"""Of all blocks of columns together: enough to share among threads."""
TASK_BYTES = 64 * 1024
"""A task is at least this much work, which makes claiming it cheap."""
THREAD_BYTES = 32 * 1024
"""Each thread must get this much work to pay for its seat."""
WAKE_BYTES = 512 * 1024
"""Less work is over before a sleeping helper could join in."""
SCRATCH_BYTES = 6 * 2**20
"""The most that all threads together have for panels and states."""
ROOM_BYTES = 13 * 2**20
"""Likewise for the room that kernels ask for, unless one thread needs more."""


def _ceil(a: int, b: int) -> int:
    return -(-a // b)


def _lines(size: int) -> int:
    return _ceil(size, LINE) * LINE


def _pieces(plan: Plan) -> int:
    if not plan.variant.split:
        return 1
    if plan.variant.layout == "rows":
        return min(2 * _ceil(plan.n, 2 * ROW_PIECE), MOST_PIECES)  # even, for equal shares on two threads
    return _ceil(plan.n, min(max(256, ROW_PIECE // plan.outer[plan.place].size), COLUMN_PIECE))


def _widths(plan: Plan, slice_bytes: int, itemsize: int, threads: int) -> tuple[int, int]:
    """Slices in a tile and in a block."""
    variant, size, lanes = plan.variant, plan.outer[plan.place].size, plan.variant.lanes
    fitting, fair = TILE_BYTES // slice_bytes, size
    if variant.split:
        threads = 1
    elif threads > 1:
        fair = _ceil(size, _ceil(2 * threads, prod([dimension.size for dimension in plan.outer]) // size))
    if variant.layout == "rows":
        tile = 1 if variant.one_row else max(1, min(2 * fitting, lanes, fair))
        return tile, tile * max(1, min(fitting, fair) // tile)
    if variant.layout == "short":
        fitting //= 2
    else:
        affordable = SCRATCH_BYTES // max(threads, 4) // (slice_bytes * len(variant.panels))
        wanted = RUN_BYTES // itemsize * (1 + variant.split)
        if plan.bytes <= CACHED_BYTES and not variant.split:
            wanted = min(wanted, max(SHORTEST_RUN // itemsize, PANEL_BYTES // slice_bytes))
        fitting = max(fitting, min(wanted, affordable))
    # The last block may take all but one slice of a tile from the block before.
    return lanes, lanes * max(min(_ceil(min(fitting, fair), lanes), MOST_TILES), 2 if size % lanes else 1)


def _layers(plan: Plan, width: int, tiles: int, slice_bytes: int, threads: int) -> int:
    variant, (*others, across) = plan.variant, plan.outer
    if variant.layout != "columns" or variant.split or not others or across.size > width:
        return 1
    fitting = min(MOST_TILES // tiles, TILE_BYTES // 2 // (tiles * variant.lanes * slice_bytes))
    return max(1, min(fitting, _ceil(others[-1].size, threads)))


def lay_out(plan: Plan, room: int, threads: int) -> tuple[NDArray[np.int64], int, int]:
    """The kernel's table for at most `threads` threads, how many it uses, and the bytes of workspace."""
    variant, across, pieces = plan.variant, plan.outer[plan.place], _pieces(plan)
    itemsize = 8 if variant.kind == "float64" else 4
    slice_bytes = itemsize * (plan.n // pieces + PIECE_STEP + 1 if variant.split else plan.n)
    tile_width, width = _widths(plan, slice_bytes, itemsize, threads)
    outer = [(size, *strides, 0) for size, strides in plan.outer]
    outer[plan.place] = (_ceil(across.size, width), *[0] * len(variant.operands), 1)
    tiles, layer = _ceil(min(width, across.size), tile_width), plan.outer[plan.place - 1]
    if (layers := _layers(plan, width, tiles, slice_bytes, threads)) > 1:
        outer[-2:] = [(_ceil(layer.size, layers), *[layers * stride for stride in layer.strides], 1)]
    blocks, tiles = prod([row[0] for row in outer]), tiles * layers
    parts = pieces if variant.layout == "rows" else min(pieces, _ceil(MOST_PARTS, blocks))

    part, room = _lines(tiles * variant.state_bytes) * variant.split, _lines(room)
    if variant.layout == "rows":
        panel = _lines(slice_bytes)
        stash = (
            tile_width * panel if variant.stashes and not stash_output(variant.operands, variant.kind) else 0
        )
        panels, part = (0, part + stash) if variant.split else (stash, 0)
    else:
        panel = (
            _lines(slice_bytes * variant.lanes) | LINE
        )  # an odd count of lines spreads them over cache sets
        panels = tiles * len(variant.panels) * panel
    affordable = min(SCRATCH_BYTES // (panels + (1 + parts) * part + 1), ROOM_BYTES // (room + 1))
    threads = max(1, min(threads, MOST_THREADS, blocks * parts, affordable))
    shared = blocks * parts * part
    team = parts > 1 and blocks < 4 * threads and blocks % threads != 0 and shared <= SCRATCH_BYTES // 4
    scratch = panels + room + part * (1 if team else 1 + parts)
    workspace = threads * scratch + team * shared + LINE if team or scratch > STACK_BYTES else 0
    batch = max(1, min(TASK_BYTES * blocks // plan.bytes, blocks // (8 * threads))) if threads > 1 else blocks

    division = plan.n, width, layers, tile_width, blocks, batch, pieces, parts, team, threads
    numbers = [*Geometry(*division, panel, panels, panels + room, part, scratch, len(outer))]
    for size, strides in (across, layer, *plan.along[: -1 - variant.depth : -1]):
        numbers += [size, *strides]
    for row in reversed(outer):
        numbers += row
    return np.array(numbers, np.int64), threads, workspace
