"""Panels of short slices, which are transposed in registers a group of positions at a time."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

from idealmax.cpu.simd import Pointer, Value, concat, pinned
from idealmax.cpu.simd.memory import LINE
from idealmax.cpu.tiles.panels import Panels, group_starts
from idealmax.cpu.tiles.tile import Block
from idealmax.cpu.tiles.view import View


class Short(Panels):
    @classmethod
    def _groups(cls, block: Block, start: Value, n: Value) -> Iterator[tuple[Panels, Value]]:
        for tile in cls._tiles(block, start, n):
            for position in group_starts(n, block.variant.group):
                yield tile, position

    def _runs(self, view: View, position: Value) -> list[Pointer]:
        first = (view.origin + position * view.operand.format.itemsize).pinned()
        return [first + slice_ * view.across for slice_ in self.slices()]

    @property
    def _side(self) -> int:
        """Of the squares that are transposed. They are at most 16 bytes wide, where shuffles are cheapest."""
        return min(self.block.variant.group, 16 // self.zero.itemsize)

    def _columns(self) -> list[list[int]]:
        """A group may be several squares wide. For each, its lanes among whole runs that lie end to end."""
        group, side = self.block.variant.group, self._side
        lanes = range(self.lanes * group // side)
        return [[lane for lane in lanes if lane % group // side == square] for square in range(group // side)]

    def _load(self, view: View, position: Value) -> Value:
        side, columns = self._side, self._columns()
        runs = [view.load(address, self.block.variant.group) for address in self._runs(view, position)]
        rows = [concat(runs[row::side]) for row in range(side)]
        if len(columns) == 1:
            return concat(_transpose(rows))
        rows = [*map(pinned, rows)]
        return concat(
            [v for lanes in columns for v in _transpose([pinned(row.shuffle(lanes)) for row in rows])]
        )

    def _store(self, view: View, position: Value, raw: Value) -> None:
        side, vectors, lanes = self._side, raw.split(self.lanes), [*chain(*self._columns())]
        squares = [_transpose(vectors[first : first + side]) for first in range(0, len(vectors), side)]
        rows = [concat(parts) for parts in zip(*squares, strict=True)]
        if len(squares) > 1:
            rows = [pinned(row.shuffle(map(lanes.index, range(row.lanes)))) for row in rows]
        runs = [row.split(len(vectors)) for row in rows]
        for lane, address in enumerate(self._runs(view, position)):
            address.store(runs[lane % side][lane // side])

    def prefetch(self, first: Value, lanes: int) -> None:
        """The slices usually lie end to end."""
        for view in self.views.values():
            operand, size = view.operand, view.operand.format.itemsize
            if operand.access == "unit":
                run = view.at(self.block.size if operand.role == "read" else 0, 0) + first * (
                    self.lanes * size
                )
                for line in range(0, lanes * size, LINE):
                    (run + line).prefetch(operand.role == "write")


def _transpose(vectors: list[Value]) -> list[Value]:
    """Transpose each square of `g` vectors by `g` lanes, in the interleaving steps that processors have."""
    size, lanes = len(vectors), vectors[0].lanes
    half = size // 2
    low = [lane % 2 * lanes + lane - lane % size + lane % size // 2 for lane in range(lanes)]
    high = [position + half for position in low]
    for _ in range(size.bit_length() - 1):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [pinned(a.shuffle(order, b)) for a, b in pairs for order in (low, high)]
    return vectors
