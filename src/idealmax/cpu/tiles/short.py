"""Panels of short slices, which are transposed in registers a group of positions at a time."""

from __future__ import annotations

from collections.abc import Iterator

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

    def _load(self, view: View, position: Value) -> Value:
        group = self.block.variant.group
        runs = [view.load(address, group) for address in self._runs(view, position)]
        return concat(_transpose([concat(runs[row::group]) for row in range(group)]))

    def _store(self, view: View, position: Value, raw: Value) -> None:
        group = self.block.variant.group
        rows = [vector.split(group) for vector in _transpose(raw.split(self.lanes))]
        for lane, address in enumerate(self._runs(view, position)):
            address.store(rows[lane % group][lane // group])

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
