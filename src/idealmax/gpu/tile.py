"""A program's share of the entries: which they are, how they are loaded and stored, and sums over them."""

from __future__ import annotations

from typing import NamedTuple

import triton
import triton.language as tl

from idealmax.gpu.call import Call, Layout, Stream, Value, Values

INF = tl.constexpr(float("inf"))


class Tile(NamedTuple):
    """Some positions of some slices. The fields broadcast against each other."""

    slice: Value
    position: Value
    inside: Value
    """Whether the entry exists."""


@triton.jit
def locate(layout: Layout, program: Value, n: Value, depth: tl.constexpr) -> tuple[Tile, Value]:
    """A program's tile of slices of length `n`, and which piece it is. Neighbours adjoin in memory."""
    if layout.axis == 1:
        pieces = (n - 1) // depth + 1
        group, piece = program // pieces, program % pieces
    else:
        groups = (layout.slices - 1) // layout.lanes + 1
        group, piece = program % groups, program // groups
    return tile_at(layout, group, piece, n, depth), piece


@triton.jit
def tile_at(layout: Layout, group: Value, piece: Value, n: Value, depth: tl.constexpr) -> Tile:
    slices = tl.expand_dims(group.to(layout.index) * layout.lanes + tl.arange(0, layout.lanes), layout.axis)
    start, steps = piece.to(layout.index) * depth, tl.expand_dims(tl.arange(0, depth), 1 - layout.axis)
    # Summed in 64 bits, a thread's addresses differ by constants, and so take no registers.
    positions = start.to(tl.int64) + steps if len(layout.along) == 0 else start + steps
    return Tile(slices, positions, (slices < layout.slices) & (steps < n - start))


@triton.jit
def aligned(layout: Layout, multiple: Value) -> Value:
    """`multiple` itself. Unaided, Triton notices only multiples of 16."""
    return multiple // layout.alignment * layout.alignment


@triton.jit
def _offset(index: Value, sizes: Values, strides: Values) -> Value:
    offset = tl.zeros_like(index).to(tl.int64)
    for i in tl.static_range(len(sizes)):
        offset += (index % sizes[i]).to(tl.int64) * strides[i]
        index = index // sizes[i]
    return offset + index.to(tl.int64) * strides[len(sizes)]


@triton.jit
def _entries(layout: Layout, stream: Stream, tile: Tile) -> Value:
    start = aligned(layout, _offset(tile.slice, layout.across, stream.across))
    return stream.pointer + start + _offset(tile.position, layout.along, stream.along)


@triton.jit
def load(layout: Layout, stream: Stream, tile: Tile, outside: tl.constexpr) -> Value:
    """A stream's entries as float32."""
    return tl.load(_entries(layout, stream, tile), tile.inside, outside).to(tl.float32)


@triton.jit
def _in_runs(index: Value, run: tl.constexpr) -> Value:
    """`index` itself. Triton would give a thread longer runs of bytes than of floats, then trade them."""
    return index // run * run + index % run


@triton.jit
def load_input(call: Call, tile: Tile) -> Value:
    """`x + bias`, and −inf where it is excluded or outside."""
    x = load(call.layout, call.x, tile, -INF)
    if call.bias is not None:
        x += load(call.layout, call.bias, tile, 0.0)
    if call.where is not None:
        run: tl.constexpr = 128 // call.x.pointer.dtype.element_ty.primitive_bitwidth
        runs = Tile(_in_runs(tile.slice, run), _in_runs(tile.position, run), tile.inside)
        x = tl.where(tl.load(_entries(call.layout, call.where, runs), tile.inside, False), x, -INF)
    return x


@triton.jit
def store(call: Call, tile: Tile, y: Value) -> None:
    tl.store(_entries(call.layout, call.y, tile), y.to(call.y.pointer.dtype.element_ty), tile.inside)


@triton.jit
def take(layout: Layout, stream: Stream, tile: Tile) -> Value:
    """A stream's value for each slice."""
    offset = _offset(tile.slice, layout.across, stream.across)
    return tl.load(stream.pointer + offset, tile.slice < layout.slices, 0)


@triton.jit
def give(call: Call, tile: Tile, piece: Value, second: Value) -> None:
    """Store each slice's own result. Of the pieces of a slice, the first does."""
    pointer = call.second.pointer + _offset(tile.slice, call.layout.across, call.second.across)
    second = second.to(tl.float32).to(pointer.dtype.element_ty)
    tl.store(pointer, second, tile.slice < tl.where(piece == 0, call.layout.slices, 0))


@triton.jit
def wide(call: Call, x: Value) -> Value:
    """`x` in a type so much finer than the result that the order of a sum does not matter."""
    return x.to(tl.float64 if call.fine else tl.float32)


@triton.jit
def total(call: Call, terms: Value) -> Value:
    return tl.sum(terms, call.layout.axis, keep_dims=True)


@triton.jit
def highest(call: Call, x: Value) -> Value:
    """It passes over NaN, which the sums show."""
    return tl.max(x, call.layout.axis, keep_dims=True)


@triton.jit
def product(weight: Value, x: Value) -> Value:
    """`weight·x`, where a weight of 0 makes 0 of any x."""
    return tl.where(weight == 0, 0.0, weight * x)
