"""From shapes and strides to tiles. The sizes were timed on an H100."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

import triton.language as tl

from idealmax.core.axes import Shape
from idealmax.gpu.call import Layout

Strides = tuple[int, ...]

ON_CHIP = 32768
"""The registers that a program can give to entries: half of a multiprocessor's."""
PIECE = 4096
"""The entries in a tile of a longer row."""
MANY_ROWS = 2**14
"""Fewer short rows than this take microseconds in any tile, so they share variants rather than compile."""
_SKEWED_DEPTH = 128  # in a shallower tile, the two partial vectors of a ragged row would cost too much
_SMALL_PIECE = 1024  # for a few long rows, which must spread to fill the card
_FILLING = 128  # about as many programs as a card has multiprocessors
_WARP = 32
_PANEL_ON_CHIP = 16384  # fewer registers than for a row: each thread also holds the states of several slices
_PANEL_VECTOR = 2  # a wider one gives a thread more slices, and other threads repeat the work on each


class Operand(NamedTuple):
    """What a plan needs to know of an array."""

    strides: Strides
    """Broadcast to x's shape."""
    per_entry: bool
    aligned: bool
    """Whether it starts on a 16-byte boundary."""


class Needs(NamedTuple):
    """What a plan needs to know of a kernel."""

    vector: int
    """The entries in 16 bytes of x."""
    held: int
    """The numbers that a thread keeps for each entry."""
    heavy: bool
    """Whether its arithmetic takes as many registers again."""
    reads_twice: bool
    """Whether splitting a slice would cost a second read."""


class Plan(NamedTuple):
    layout: Layout
    streams: list[tuple[Strides, Strides, tl.constexpr]]
    """For each operand, the fields of its `Stream` that follow the pointer."""


class _Dimension(NamedTuple):
    size: int
    strides: Strides
    """One for each operand."""


class _Tile(NamedTuple):
    lanes: int
    depth: int
    per_thread: int


def plan_for(shape: Shape, axes: tuple[int, ...], operands: list[Operand], needs: Needs) -> Plan:
    """x is the first operand."""
    by_axis = [_Dimension(size, tuple(o.strides[a] for o in operands)) for a, size in enumerate(shape)]
    across = _joined([d for a, d in enumerate(by_axis) if a not in axes], len(operands))
    along = _joined([by_axis[a] for a in axes], len(operands))
    slices, n = prod(d.size for d in across), prod(d.size for d in along)
    panel = 0 < across[0].strides[0] < along[0].strides[0]
    fastest, *others = (*across, *along) if panel else (*along, *across)

    vector = min(needs.vector, max(_WARP // _power_of_two_from(n), _PANEL_VECTOR)) if panel else needs.vector
    adjacent = [
        o.per_entry and o.aligned and (stride == 1 or fastest.size == 1) and (panel or len(along) == 1)
        for o, stride in zip(operands, fastest.strides, strict=True)
    ]
    ragged = any(count % vector for count in (fastest.size, *(d.strides[0] for d in others)))
    skewed = adjacent[0] and not panel and (slices < MANY_ROWS or 2 * n > _SKEWED_DEPTH)
    if not skewed and (ragged or not adjacent[0]):
        vector, ragged = 1, False
    vectors = [
        vector > 1 and adjacent[i] and all((d.strides[i] - d.strides[0]) % vector == 0 for d in others)
        for i in range(len(operands))
    ]
    if not all(v for v, o in zip(vectors, operands, strict=True) if o.per_entry):
        needs = needs._replace(held=2 * needs.held)  # entries that are loaded one by one need addresses

    slots = n + (vector - 1 if ragged else 0)
    if panel:
        tile = _panel_tile(n, across[0].size, vector, needs)
    elif vector == 1 and slices >= MANY_ROWS and 2 * n <= _SKEWED_DEPTH:
        panel, tile = True, _tile_across_rows(n)
    else:
        tile = _row_tile(slots, slices, needs)
    layout = Layout(
        slices,
        n,
        tuple(d.size for d in across[:-1]),
        tuple(d.size for d in along[:-1]),
        groups=-(-slices // tile.lanes),
        pieces=-(-slots // tile.depth),
        ragged=int(ragged),
        lanes=tl.constexpr(tile.lanes),
        depth=tl.constexpr(tile.depth),
        threads=tl.constexpr(min(max(tile.lanes * tile.depth // tile.per_thread, _WARP), 1024)),
        axis=tl.constexpr(0 if panel else 1),
        vector=tl.constexpr(vector),
        skewed=tl.constexpr(skewed),
        index=tl.constexpr(tl.int32 if max(slices, n) < 2**31 - 2 * ON_CHIP else tl.int64),
    )
    streams = [
        (tuple(d.strides[i] for d in across), tuple(d.strides[i] for d in along), tl.constexpr(vectors[i]))
        for i in range(len(operands))
    ]
    return Plan(layout, streams)


def _joined(dimensions: list[_Dimension], operands: int) -> list[_Dimension]:
    """In x's memory order, with neighbours joined where every operand steps evenly through both."""
    joined: list[_Dimension] = []
    for d in sorted((d for d in dimensions if d.size > 1), key=lambda d: (d.strides[0] == 0, d.strides[0])):
        if joined and d.strides == tuple(stride * joined[-1].size for stride in joined[-1].strides):
            joined[-1] = joined[-1]._replace(size=joined[-1].size * d.size)
        else:
            joined.append(d)
    return joined or [_Dimension(1, (0,) * operands)]


def _row_tile(slots: int, slices: int, needs: Needs) -> _Tile:
    """Every thread repeats the work per slice, so a thread takes as many entries as its registers allow."""
    per_thread = max(32 // needs.held, 8)
    if slots > min(ON_CHIP // (needs.held * (1 + needs.heavy)), ON_CHIP if needs.reads_twice else PIECE):
        depth = min(max(_power_of_two_from(-(-slots * slices // _FILLING)), _SMALL_PIECE), PIECE)
        return _Tile(1, depth, min(per_thread, max(depth // 128, 8)))
    depth = max(_power_of_two_from(slots), _SKEWED_DEPTH if slices < MANY_ROWS else 1)
    if depth < 256:
        return _Tile(512 // depth, depth, min(per_thread, 16))
    if depth >= 2048 and needs.vector == 8 and needs.held == 1 and needs.reads_twice:
        per_thread *= 2  # to keep as many bytes of a half type in flight
    return _Tile(max(1024 // depth, 1), depth, per_thread)


def _tile_across_rows(n: int) -> _Tile:
    """Short rows that cannot be loaded as vectors. Neighbouring threads take neighbouring rows."""
    depth = _power_of_two_from(n)
    return _Tile(min(1024 // depth, 128), depth, min(depth, 8))


def _panel_tile(n: int, inner: int, vector: int, needs: Needs) -> _Tile:
    """A warp runs across neighbouring slices, so a thread sums along its own with no help from the others."""
    depth, lanes = _power_of_two_from(n), min(_power_of_two_from(inner), _WARP * vector)
    per_thread = max(64 // (needs.held * (1 + needs.heavy)), 16)
    if lanes * depth * needs.held * (1 + needs.heavy) > _PANEL_ON_CHIP:
        return _Tile(lanes, 128 * per_thread // lanes, per_thread)
    return _Tile(max(lanes, min(1024 // depth, 128 * vector)), depth, min(per_thread, depth * vector))


def _power_of_two_from(n: int) -> int:
    """The least that is not below `n`."""
    return 1 << (n - 1).bit_length()
