"""From shapes and strides to tiles. The sizes follow from registers and sectors, not from timings."""

from __future__ import annotations

from functools import lru_cache
from math import gcd, prod
from typing import NamedTuple

import triton.language as tl

from idealmax.gpu.call import Layout
from idealmax.rules.axes import Shape

Strides = tuple[int, ...]

ON_CHIP = 32768
"""The registers that a program can give to entries without spilling: half of a multiprocessor's."""
PIECE = 4096
"""The entries in a tile of a longer slice."""
MOST_WARPS = 16
_SMALL_PIECE = 1024  # for a few long rows, which must spread to fill the card
_FILLING = 128  # about as many programs as a card has multiprocessors
_SHORT_TILE = 2048  # short slices share a tile of this many entries
_PANEL_LANES = 32  # across a non-last axis, a tile is 128 bytes of float32 wide
_PANEL_ON_CHIP = 16384  # fewer registers than for a row: each thread also holds the states of several slices
_SECTOR_LANES = 16  # a narrower tile of a half type would use only part of each 32-byte sector


class Plan(NamedTuple):
    layout: Layout
    strides: tuple[tuple[Strides, Strides], ...]
    """Each array's, across slices and along one."""
    groups: int
    """How many tiles lie side by side."""
    pieces: int
    """How many tiles a slice spans."""
    warps: int


class _Dimension(NamedTuple):
    size: int
    strides: Strides
    """One for each array."""


@lru_cache(maxsize=512)
def plan_for(
    shape: Shape, axes: tuple[int, ...], strides: tuple[Strides, ...], full: int, held: int, heavy: bool
) -> Plan:
    """`strides` are the arrays', broadcast to `shape`. x is first, and those after `full` are per slice.

    A thread keeps `held` numbers for each entry, and as many again for `heavy` work or narrow loads.
    """
    by_axis = [_Dimension(size, tuple(s[a] for s in strides)) for a, size in enumerate(shape)]
    across = _joined([d for a, d in enumerate(by_axis) if a not in axes], len(strides))
    along = _joined([by_axis[a] for a in axes], len(strides))
    slices, n = prod(d.size for d in across), prod(d.size for d in along)
    alignment = gcd(8, n, *(stride for d in across for stride in d.strides[:full]))
    if panel := 0 < across[0].strides[0] < along[0].strides[0]:
        lanes, depth = _panel_tile(n, across[0].size, held * (2 if heavy else 1))
    else:
        in_vectors = alignment == 8 and len(along) == 1 and max(along[0].strides) <= 1
        lanes, depth = _row_tile(n, slices, held * (2 if heavy or not in_vectors else 1))
    layout = Layout(
        slices,
        n,
        tuple(d.size for d in across[:-1]),
        tuple(d.size for d in along[:-1]),
        lanes=tl.constexpr(lanes),
        depth=tl.constexpr(depth),
        axis=tl.constexpr(0 if panel else 1),
        alignment=tl.constexpr(alignment),
        index=tl.constexpr(tl.int32 if max(slices, n) < 2**31 - ON_CHIP else tl.int64),
    )
    per_array = (zip(*(d.strides for d in dimensions), strict=True) for dimensions in (across, along))
    fewest = 2 if depth >= 1024 and lanes * depth >= _SHORT_TILE else 4
    # A thread holds 32 numbers where it can: that keeps many loads in flight, and spreads the work per slice.
    warps = min(max(lanes * depth * min(held, 2) // 1024, fewest), MOST_WARPS)
    return Plan(layout, tuple(zip(*per_array, strict=True)), -(-slices // lanes), -(-n // depth), warps)


def _joined(dimensions: list[_Dimension], arrays: int) -> list[_Dimension]:
    """In x's memory order, with neighbours joined where every array steps evenly through both."""
    joined: list[_Dimension] = []
    for d in sorted((d for d in dimensions if d.size > 1), key=lambda d: (d.strides[0] == 0, d.strides[0])):
        if joined and d.strides == tuple(stride * joined[-1].size for stride in joined[-1].strides):
            joined[-1] = joined[-1]._replace(size=joined[-1].size * d.size)
        else:
            joined.append(d)
    return joined or [_Dimension(1, (0,) * arrays)]


def _row_tile(n: int, slices: int, registers: int) -> tuple[int, int]:
    if n * registers > ON_CHIP:
        return 1, min(max(_power_of_two_from(-(-n * slices // _FILLING)), _SMALL_PIECE), PIECE)
    depth = _power_of_two_from(n)
    return min(max(_SHORT_TILE // depth, 1), 128), depth


def _panel_tile(n: int, inner: int, registers: int) -> tuple[int, int]:
    depth, width = _power_of_two_from(n), _power_of_two_from(inner)
    room = _PANEL_ON_CHIP // (depth * registers)
    if room >= min(width, _SECTOR_LANES):
        return max(min(width, _PANEL_LANES, room), min(_SHORT_TILE // depth, 256)), depth
    lanes = min(width, _PANEL_LANES)
    return lanes, PIECE // lanes


def _power_of_two_from(n: int) -> int:
    """The least that is not below `n`."""
    return 1 << (n - 1).bit_length()
