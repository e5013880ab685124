"""A program's share of the entries: which they are, how they are loaded and stored, and sums over them.

Triton widens a load to 16 bytes only if the address is aligned and the mask is the same for the whole vector.
Rows of odd length have neither. So a tile begins at the aligned vector that holds its row's first entry,
`skew` entries early. Loads take every vector that touches the row, and the surplus is then masked off. Stores
write the vectors that the row fills, and the few entries at its two ends one by one.
"""

from __future__ import annotations

from typing import NamedTuple

import triton
import triton.language as tl

from idealmax.gpu.call import Call, Layout, Stream, Value, Values

INF = tl.constexpr(float("inf"))
_CACHE_LINE_BITS = tl.constexpr(1024)


class Tile(NamedTuple):
    """Some positions of some slices. The fields broadcast against each other."""

    group: Value
    """Which of the tiles that lie side by side it is."""
    slice: Value
    start: Value
    step: Value
    """An entry lies `start + step` after the start of its slice's first vector."""
    skew: Value
    """How far into that vector the slice begins."""
    last_read: Values
    """Empty unless this is the tile's second read, after which the cache should drop it first."""


@triton.jit
def slices_of(layout: Layout, group: Value) -> Value:
    """A group's slices. Values per slice are loaded along this one axis, or Triton would repeat each load."""
    return group.to(layout.index) * layout.lanes + tl.arange(0, layout.lanes)


@triton.jit
def tile_at(call: Call, group: Value, piece: Value, last_read: tl.constexpr) -> Tile:
    slices = tl.expand_dims(slices_of(call.layout, group), call.layout.axis)
    start = piece.to(call.layout.index) * call.layout.depth
    steps = tl.expand_dims(tl.arange(0, call.layout.depth), 1 - call.layout.axis)
    return Tile(group, slices, start, steps, _skew(call, slices), (start,) if last_read else ())


@triton.jit
def entry_at(call: Call, group: Value, position: Value) -> Tile:
    """A tile of one entry per slice, with the one axis of `slices_of`."""
    slices = slices_of(call.layout, group)
    skew = _skew(call, slices)
    return Tile(group, slices, tl.zeros((), call.layout.index), position + skew, skew, ())


@triton.jit
def _skew(call: Call, slices: Value) -> Value:
    skew = tl.zeros((), tl.int32)
    if call.layout.skewed:
        skew = _offset(slices, call.layout.across, call.x.across).to(tl.int32) & (call.layout.vector - 1)
    return skew


@triton.jit
def _end(layout: Layout, tile: Tile) -> Value:
    """The first step past each slice's entries."""
    slices = _round_down(layout, layout.slices) if layout.axis == 0 else layout.slices
    return tl.where(tile.slice < slices, layout.n + tile.skew - tile.start, 0)


@triton.jit
def inside(layout: Layout, tile: Tile) -> Value:
    """Whether an entry exists."""
    exists = tile.step < _end(layout, tile)
    if layout.skewed:
        exists &= tile.step >= tile.skew - tile.start
    return exists


@triton.jit
def _inside_anew(layout: Layout, tile: Tile) -> Value:
    """`inside` for a branch, from steps of its own. The tile's would take registers all the way there."""
    if len(tile.step.shape) == 2:
        steps = tl.arange(layout.depth, 2 * layout.depth)[None, :]
        exists = inside(layout, Tile(tile.group, tile.slice, tile.start - layout.depth, steps, tile.skew, ()))
    else:
        exists = inside(layout, tile)
    return exists


@triton.jit
def _touched(layout: Layout, tile: Tile) -> Value:
    """Whether any entry of its vector exists."""
    end = _end(layout, tile)
    return tile.step < (end if layout.axis == 0 else _round_down(layout, end + layout.vector - 1))


@triton.jit
def _filled(layout: Layout, tile: Tile) -> Value:
    """Whether all of them do."""
    end = _end(layout, tile)
    filled = tile.step < (end if layout.axis == 0 else _round_down(layout, end))
    if layout.skewed:
        filled &= tile.step >= _round_down(layout, tile.skew - tile.start + layout.vector - 1)
    return filled


@triton.jit
def _has_partial_vectors(layout: Layout, tile: Tile) -> Value:
    return (layout.ragged != 0) & ((tile.start == 0) | (tile.start + layout.depth > layout.n))


@triton.jit
def position(tile: Tile) -> Value:
    """Each entry's index in its slice."""
    return tile.start + tile.step - tile.skew


@triton.jit
def step_of(tile: Tile, position: Value) -> Value:
    return position + tile.skew - tile.start


@triton.jit
def _round_down(layout: Layout, count: Value) -> Value:
    """To whole vectors. Applied to a count that is already whole, it tells Triton so."""
    return count // layout.vector * layout.vector


@triton.jit
def _offset(index: Value, sizes: Values, strides: Values) -> Value:
    offset = tl.zeros_like(index).to(tl.int64)
    for i in tl.static_range(len(sizes)):
        offset += (index % sizes[i]).to(tl.int64) * strides[i]
        index = index // sizes[i]
    return offset + index.to(tl.int64) * strides[len(sizes)]


@triton.jit
def _entries(layout: Layout, stream: Stream, tile: Tile) -> Value:
    across = _offset(tile.slice, layout.across, stream.across)
    # Summed in 64 bits, a thread's addresses differ by constants, and so take no registers.
    slot = tile.start.to(tl.int64) + tile.step if len(layout.along) == 0 else tile.start + tile.step
    if not stream.vectors:
        offset = across + _offset(slot - tile.skew, layout.along, stream.along)
        if (
            len(offset.shape) == 2
        ):  # has threads run along the last axis; the unaligned pointer keeps loads narrow
            offset = tl.max_contiguous(offset, (1, offset.shape[1]))
    elif layout.axis == 1:
        offset = _round_down(layout, across) + slot
    else:
        starts = _offset(_round_down(layout, tile.slice), layout.across, stream.across)
        offset = _round_down(layout, starts) + tile.slice % layout.vector
        offset += _round_down(layout, _offset(slot, layout.along, stream.along))
    return stream.pointer + offset


@triton.jit
def _read(layout: Layout, stream: Stream, tile: Tile, outside: tl.constexpr) -> Value:
    """A stream's entries, and beyond the ends of a ragged row possibly its neighbours'."""
    mask = _touched(layout, tile) if stream.vectors else inside(layout, tile)
    return tl.load(
        _entries(layout, stream, tile),
        mask,
        outside,
        eviction_policy="evict_first" if len(tile.last_read) else "",
    )


@triton.jit
def _trim(layout: Layout, tile: Tile, entries: Value, outside: tl.constexpr) -> Value:
    if layout.skewed:  # noqa: SIM102 (decided when compiling, the next when running)
        if _has_partial_vectors(layout, tile):
            entries = tl.where(_inside_anew(layout, tile), entries, outside).to(entries.dtype)
    return entries


@triton.jit
def load(layout: Layout, stream: Stream, tile: Tile, outside: tl.constexpr) -> Value:
    return _trim(layout, tile, _read(layout, stream, tile, outside), outside)


@triton.jit
def load_input(call: Call, tile: Tile) -> Value:
    """`x + bias` in float32, and −inf where it is excluded or outside."""
    x = _read(call.layout, call.x, tile, -INF).to(tl.float32)
    if call.bias is not None:
        x += _read(call.layout, call.bias, tile, 0).to(tl.float32)
    if call.where is not None:
        x = tl.where(_read(call.layout, call.where, tile, False), x, -INF)
    return _trim(call.layout, tile, x, -INF)


@triton.jit
def store(call: Call, tile: Tile, y: Value) -> None:
    entries, y = _entries(call.layout, call.y, tile), y.to(call.y.pointer.dtype.element_ty)
    mask = _filled(call.layout, tile) if call.y.vectors else inside(call.layout, tile)
    tl.store(entries, y, mask, eviction_policy="evict_first" if len(tile.last_read) else "")
    if call.layout.skewed and call.y.vectors:  # noqa: SIM102
        if _has_partial_vectors(call.layout, tile):
            tl.store(entries, y, _inside_anew(call.layout, tile) & ~mask)


@triton.jit
def prefetch(layout: Layout, stream: Stream, row: Value) -> None:
    """Have the second-level cache fetch a row, so that memory is busy while the multiprocessor computes."""
    if stream is not None and stream.vectors:
        line: tl.constexpr = _CACHE_LINE_BITS // stream.pointer.dtype.element_ty.primitive_bitwidth
        start = _offset(tl.minimum(row, layout.slices - 1), layout.across, stream.across)
        lines = stream.pointer + start + tl.minimum(tl.arange(0, layout.depth // line) * line, layout.n - 1)
        tl.inline_asm_elementwise(
            "prefetch.global.L2 [$1]; mov.b32 $0, 0;", "=r,l", [lines], tl.int32, False, 1
        )


@triton.jit
def read_per_slice(layout: Layout, stream: Stream, group: Value, field: tl.constexpr = 0) -> Value:
    """Along the one axis of `slices_of`. It passes by the first-level cache, which may hold a stale state."""
    slices = slices_of(layout, group)
    pointers = stream.pointer + field + _offset(slices, layout.across, stream.across)
    return tl.load(pointers, slices < layout.slices, 0, cache_modifier=".cg")


@triton.jit
def load_per_slice(layout: Layout, stream: Stream, group: Value, field: tl.constexpr = 0) -> Value:
    return tl.expand_dims(read_per_slice(layout, stream, group, field), layout.axis)


@triton.jit
def store_per_slice(layout: Layout, stream: Stream, group: Value, y: Value, field: tl.constexpr = 0) -> None:
    slices = tl.expand_dims(slices_of(layout, group), layout.axis)
    pointers = stream.pointer + field + _offset(slices, layout.across, stream.across)
    tl.store(pointers, y.to(pointers.dtype.element_ty), slices < layout.slices)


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
