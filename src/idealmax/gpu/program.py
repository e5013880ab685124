"""The programs that run any kernel: in one launch if a tile holds whole slices, else piece by piece.

Between launches, the pieces' states lie in a float64 array of shape (fields, slices, pieces), with the last
two axes in the order of the tile's.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import triton
import triton.language as tl

from idealmax.gpu.call import Call, Layout, State, Value
from idealmax.gpu.theta import load_theta
from idealmax.gpu.tile import Tile, aligned, locate, tile_at


class Kernel(NamedTuple):
    """A function of slices, as four Triton functions."""

    load: Any
    reduce: Any
    """From what was loaded to a state: a tuple of numbers per slice."""
    merge: Any
    """From the states of pieces, which are 0 where there is none, to one state."""
    write: Any
    apart: bool = False
    fields: int = 2
    held: int = 1
    """How many numbers per entry stay in registers from the load to the write."""


@triton.jit
def _cells(
    layout: Layout, states: Value, field: tl.constexpr, slices: Value, piece: Value, pieces: Value
) -> Value:
    slices, piece = slices.to(tl.int64), piece.to(tl.int64)
    cell = slices * pieces + piece if layout.axis == 1 else piece * layout.slices + slices
    return states + tl.full((), field, tl.int64) * layout.slices * pieces + cell


@triton.jit
def _save(layout: Layout, states: Value, tile: Tile, piece: Value, pieces: Value, state: State) -> None:
    for field in tl.static_range(len(state)):
        cells = _cells(layout, states, field, tile.slice, piece, pieces)
        tl.store(cells, state[field].to(tl.float64), tile.slice < layout.slices)


@triton.jit
def _restore(layout: Layout, states: Value, tile: Tile, pieces: Value, fields: tl.constexpr) -> State:
    state = ()
    for field in tl.static_range(fields):
        cells = _cells(layout, states, field, tile.slice, tile.position, pieces)
        state += (tl.load(cells, tile.inside, 0.0),)  # type: ignore[assignment]
    return state


@triton.jit
def run_whole(
    call: Call, scale: tl.float64, load: tl.constexpr, reduce: tl.constexpr, write: tl.constexpr
) -> None:
    """Read once and write once."""
    piece, n = tl.zeros((), tl.int32), aligned(call.layout, call.layout.n)
    tile = tile_at(call.layout, tl.program_id(0), piece, n, call.layout.depth)
    theta = load_theta(call, tile, scale)
    loaded = load(call, tile, theta)
    write(call, tile, piece, theta, loaded, reduce(call, tile, theta, loaded))


@triton.jit(do_not_specialize=["pieces"])
def reduce_pieces(
    call: Call, scale: tl.float64, states: Value, pieces: Value, load: tl.constexpr, reduce: tl.constexpr
) -> None:
    tile, piece = locate(
        call.layout, tl.program_id(0), aligned(call.layout, call.layout.n), call.layout.depth
    )
    theta = load_theta(call, tile, scale)
    _save(call.layout, states, tile, piece, pieces, reduce(call, tile, theta, load(call, tile, theta)))


@triton.jit(do_not_specialize=["pieces"])
def merge_pieces(
    call: Call,
    scale: tl.float64,
    states: Value,
    pieces: Value,
    merged: Value,
    fan: tl.constexpr,
    fields: tl.constexpr,
    merge: tl.constexpr,
) -> None:
    """Make one state of every `fan`."""
    tile, piece = locate(call.layout, tl.program_id(0), pieces, fan)
    theta = load_theta(call, tile, scale)
    state = merge(call, theta, tile.inside, _restore(call.layout, states, tile, pieces, fields))
    _save(call.layout, merged, tile, piece, tl.cdiv(pieces, fan), state)


@triton.jit(do_not_specialize=["pieces"])
def write_pieces(
    call: Call,
    scale: tl.float64,
    states: Value,
    pieces: Value,
    fan: tl.constexpr,
    fields: tl.constexpr,
    load: tl.constexpr,
    merge: tl.constexpr,
    write: tl.constexpr,
) -> None:
    """Merge a slice's last states, at most `fan`, and write a piece. With no `y`, only the first runs."""
    program = tl.num_programs(0) - 1 - tl.program_id(0)  # what was read last may still be in the cache
    n = call.layout.depth if call.y is None else aligned(call.layout, call.layout.n)
    tile, piece = locate(call.layout, program, n, call.layout.depth)
    theta = load_theta(call, tile, scale)
    loaded = load(call, tile, theta)
    each = tl.expand_dims(tl.arange(0, fan), 1 - call.layout.axis)
    cells = Tile(tile.slice, each, (tile.slice < call.layout.slices) & (each < pieces))
    state = merge(call, theta, cells.inside, _restore(call.layout, states, cells, pieces, fields))
    write(call, tile, piece, theta, loaded, state)
