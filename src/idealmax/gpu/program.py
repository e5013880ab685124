"""The two programs that run any kernel: one for tiles that need no other, and one for split slices."""

from __future__ import annotations

from typing import Any, NamedTuple

import triton
import triton.language as tl

from idealmax.gpu.call import Call, Layout, State, Value, Values
from idealmax.gpu.theta import Theta, load_theta
from idealmax.gpu.tile import load_per_slice, prefetch, store_per_slice, tile_at
from idealmax.gpu.tree import announce, await_announcement, merge_up


class Kernel(NamedTuple):
    """A function of slices, as the Triton functions that make up its steps."""

    load: Any
    reduce: Any
    """From what was loaded to a state: a tuple of numbers per slice. None reads it from `call.states`."""
    merge: Any
    """From the states of pieces, which are 0 where there is none, to one state."""
    finish: Any
    """Stores the results that have one value per slice, if there are any."""
    write: Any
    """Stores `call.y`."""
    apart: bool = False
    fields: int = 2
    held: int = 1
    """How many numbers per entry stay in registers from the load to the write."""


@triton.jit
def _locate(layout: Layout, number: Value) -> Values:
    """A tile's group and piece. Tiles with neighbouring numbers adjoin in memory."""
    if layout.axis == 1:
        group, piece = number // layout.pieces, number % layout.pieces
    else:
        group, piece = number % layout.groups, number // layout.groups
    return group, piece


@triton.jit
def _finish(call: Call, group: Value, theta: Theta, state: State, finish: tl.constexpr) -> None:
    if call.states is not None:
        for field in tl.static_range(len(state)):
            store_per_slice(call.layout, call.states, group, state[field], field)
    if finish is not None:
        finish(call, group, theta, state)


@triton.jit
def _restore(call: Call, group: Value, fields: tl.constexpr) -> State:
    state = ()
    for field in tl.static_range(fields):
        state += (load_per_slice(call.layout, call.states, group, field),)  # type: ignore[assignment]
    return state


@triton.jit
def run_tiles(
    call: Call,
    scale: tl.float64,
    ahead: Value,
    fields: tl.constexpr,
    load: tl.constexpr,
    reduce: tl.constexpr,
    finish: tl.constexpr,
    write: tl.constexpr,
) -> None:
    """Read once and write once. A tile holds whole slices, or their states are already known.

    A tile so large that it has its multiprocessor to itself prefetches the row that is `ahead` of its own.
    """
    group, piece = tl.program_id(0), tl.zeros((), tl.int32)
    if reduce is None:
        group, piece = _locate(call.layout, group)
    tile = tile_at(call, group, piece, False)
    theta = load_theta(call, group, scale)
    if reduce is None:
        state = _restore(call, group, fields)
    loaded = load(call, tile, theta)
    if ahead is not None:
        prefetch(call.layout, call.x, group + ahead)
        prefetch(call.layout, call.dy, group + ahead)
    if reduce is not None:
        state = reduce(call, tile, theta, loaded)
    if call.y is not None:
        write(call, tile, theta, loaded, state)
    if reduce is not None:
        _finish(call, group, theta, state, finish)


@triton.jit
def run_split(
    call: Call,
    scale: tl.float64,
    lag: Value,
    tree_size: Value,
    fields: tl.constexpr,
    load: tl.constexpr,
    reduce: tl.constexpr,
    merge: tl.constexpr,
    finish: tl.constexpr,
    write: tl.constexpr,
) -> None:
    """Reduce one tile, then write the tile that lies `lag` before it, while that is still in the cache.

    `lag` reaches past all of a slice's tiles, so a program waits only for earlier ones. Those have started,
    since a card starts programs in order, and they reduce before they wait. So no wait is endless.
    """
    program, pieces = tl.program_id(0), call.layout.pieces
    if program < call.layout.groups * pieces:
        group, piece = _locate(call.layout, program)
        tile = tile_at(call, group, piece, False)
        theta, tree = load_theta(call, group, scale), call.piece_tree + group.to(tl.int64) * tree_size
        state = reduce(call, tile, theta, load(call, tile, theta))
        last, merged = merge_up(call, theta, tree, piece, pieces, state, merge)
        if last:
            _finish(call, group, theta, merged, finish)
            if call.y is not None:
                announce(tree)
    if call.y is not None:  # noqa: SIM102
        if program >= lag:
            _write_piece(call, scale, program - lag, tree_size, fields, load, write)


@triton.jit
def _write_piece(
    call: Call,
    scale: Value,
    number: Value,
    tree_size: Value,
    fields: tl.constexpr,
    load: tl.constexpr,
    write: tl.constexpr,
) -> None:
    if call.layout.axis == 0:  # columns are written after all are read: the last are still in the cache
        number = call.layout.groups * call.layout.pieces - 1 - number
    group, piece = _locate(call.layout, number)
    tile = tile_at(call, group, piece, True)
    theta = load_theta(call, group, scale)
    loaded = load(call, tile, theta)
    await_announcement(call.piece_tree + group.to(tl.int64) * tree_size)
    write(call, tile, theta, loaded, _restore(call, group, fields))
