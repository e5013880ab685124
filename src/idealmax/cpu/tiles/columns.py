"""Panels of slices whose neighbours are their neighbours in memory."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from idealmax.cpu.simd import Pointer, Value, concat
from idealmax.cpu.simd.memory import LINE
from idealmax.cpu.tiles.panels import Panels, group_starts
from idealmax.cpu.tiles.tile import Block, Tile
from idealmax.cpu.tiles.view import View

_WRITES_AHEAD = 8
"""Positions by which a prefetch of the output leads the stores."""


class _Sweep(NamedTuple):
    """What prefetching needs to know of a block."""

    block: Block
    """With all its layers, whose positions usually follow one another."""
    following: Block
    """Where the next inputs are."""
    tiles: Value
    inverse: Value
    """`2^32/tiles`, since multiplying is faster than dividing."""


class Columns(Panels):
    sweep: _Sweep

    @classmethod
    def each_of(cls, block: Block, start: Value, n: Value, reads: bool, writes: bool) -> Iterator[Tile]:
        following = block if block.variant.split or block.following is None else block.following()
        tiles = block.tiles
        sweep = _Sweep(block, following, tiles, (2**32 - 1 + tiles) // tiles)
        for tile in super().each_of(block, start, n, reads, writes):
            assert isinstance(tile, Columns)
            tile.sweep = sweep
            yield tile

    @classmethod
    def _count(cls, block: Block) -> Value:
        return block.size.full(block.variant.lanes)

    @classmethod
    def _groups(cls, block: Block, start: Value, n: Value) -> Iterator[tuple[Panels, Value]]:
        for layer, number in cls._layers(block):
            for position in group_starts(n, block.variant.group):
                for tile in cls._tiles_in(layer, number, start, n):
                    yield tile, position

    def _load(self, view: View, position: Value) -> Value:
        return concat([view.load(view.at(0, p), self.lanes) for p in self._positions(position)])

    def _store(self, view: View, position: Value, raw: Value) -> None:
        for p, part in zip(self._positions(position), raw.split(self.lanes), strict=True):
            view.at(0, p).store(part)
        if self.block.variant.split:  # the last pass is a piece's only one, so it has to do the prefetching
            for each in self.views.values():
                ahead = position + (self.n if each.operand.role == "read" else _WRITES_AHEAD)
                for step in self._steps(each, self.block.variant.group):
                    self._ask(each, each.at(0, ahead + step))

    def prefetch(self, first: Value, lanes: int) -> None:
        """The passes go tile by tile, but what they ask for goes through the block in memory order."""
        (block, following, tiles, inverse), split = self.sweep, self.block.variant.split
        for name, view in block.views.items():
            if view.operand.role == "read":
                view = following.views[name]
            elif split:
                continue
            for step in self._steps(view, lanes // self.lanes):
                done = self.number * self.n + first + step
                position = (done * inverse) >> 32
                run = view.at(0, self.start + position + (self.n if split else 0))
                self._ask(view, run + (done - position * tiles) * self._width(view))

    def _width(self, view: View) -> int:
        """A tile's bytes at one position."""
        return self.lanes * view.operand.format.itemsize

    def _steps(self, view: View, positions: int) -> range:
        """Those of some positions that are worth a prefetch: not all, if several share a line."""
        return range(0, positions * (view.operand.access == "unit"), max(1, LINE // 2 // self._width(view)))

    def _ask(self, view: View, run: Pointer) -> None:
        """The line in which a run begins is usually the one in which the run before it ends."""
        for offset in range(self._width(view) - 1, -1, -LINE):
            (run + offset).prefetch(view.operand.role == "write")
