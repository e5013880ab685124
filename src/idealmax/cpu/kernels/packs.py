"""How the kernels of a matrix product read their operands, and keep a few rows or columns in scratch."""

from __future__ import annotations

from typing import NamedTuple, TypeVar

from idealmax.cpu.simd import Pointer, Value, minimum, target
from idealmax.cpu.tiles.view import View, scatter

N = TypeVar("N", int, Value)

ROWS = 2 * target.TARGET.vector_bytes // 8
"""Of a, in a *panel*: two registers of float64."""
COLUMNS = 8 if target.TARGET.name in ("AVX-512", "NEON") else 4
"""Of b, in a *strip*. Their sums with a panel fill half of the registers."""
ENTRIES, EXPONENTIALS, GRADIENTS = range(3)
"""The tables of a pack. A strip has the first two."""


class Lines(NamedTuple):
    """`size` rows or columns from `first` on, one to a lane. Lanes past those repeat the last."""

    first: Value
    size: Value
    lanes: int


class Matrix(NamedTuple):
    """A contiguous operand, with its steps in entries from line to line and along a line."""

    view: View
    across: Value
    along: Value

    def _address(self, line: Value, position: Value) -> Pointer:
        size = self.view.operand.format.itemsize
        return self.view.origin + position * self.along * size + line * self.across * size

    def _addresses(self, lines: Lines, position: Value) -> list[Pointer]:
        offsets = (minimum(lane, lines.size - 1) for lane in range(lines.lanes))
        return [self._address(lines.first + offset, position) for offset in offsets]

    def is_dense(self, lines: Lines) -> Value:
        return (lines.size == lines.lanes) & (self.across == 1)

    def load(self, lines: Lines, position: Value, dense: bool = False) -> Value:
        if dense:
            raw = self.view.load(self._address(lines.first, position), lines.lanes)
        else:
            raw = self.view.gather(self._addresses(lines, position))
        return self.view.operand.format.decode(raw, "float64")

    def store(self, lines: Lines, position: Value, value: Value) -> None:
        scatter(self.view.operand.format.encode(value), self._addresses(lines, position))


def table_length(k: N) -> N:
    """Passes may take four positions at a time, and one more holds the peaks."""
    return (k + 3 & -4) + 1


def room_for(k: N, rows: N, tables: int) -> N:
    """The bytes of a strip and of panels for so many rows, which follow it."""
    return 8 * table_length(k) * (2 * COLUMNS + tables * (rows + ROWS - 1 & -ROWS))


class Pack(NamedTuple):
    """A panel or a strip: tables of float64 that have the `lines` side by side at each of k positions."""

    lines: Lines
    start: Pointer
    k: Value

    def at(self, table: int, position: Value | int, lane: Value | int = 0) -> Pointer:
        return self.start + 8 * ((table * table_length(self.k) + position) * self.lines.lanes + lane)

    def load(self, table: int, position: Value | int) -> Value:
        return self.at(table, position).load("float64", self.lines.lanes)

    def one(self, table: int, position: Value | int, lane: Value | int) -> Value:
        return self.at(table, position, lane).load("float64")

    @property
    def peaks(self) -> Value:
        """Their position among the entries."""
        return table_length(self.k) - 1
