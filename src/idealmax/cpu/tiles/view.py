"""An operand in memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from idealmax.cpu.simd import Pointer, Value, constant, vector
from idealmax.cpu.variant import Operand


class View(NamedTuple):
    """An operand's slices, numbered from `origin`."""

    operand: Operand
    origin: Pointer
    across: Value | int
    """The stride from one slice to the next."""
    along: Sequence[tuple[Value | int, Value | int]]
    """The sizes and strides within a slice, innermost first."""

    def moved(self, offset: Value | int) -> View:
        return self._replace(origin=self.origin + offset)

    def at(self, slice_: Value | int, position: Value | int) -> Pointer:
        address = self.origin + slice_ * self.across
        if not self.operand.nested:
            return address + position * self.along[0][1]
        rest = position if isinstance(position, Value) else constant(position, "int64")
        for size, stride in self.along:
            address, rest = address + rest % size * stride, rest // size
        return address

    def load(self, address: Pointer, lanes: int = 0) -> Value:
        return address.load(self.operand.format.raw, lanes)

    def gather(self, addresses: Sequence[Pointer]) -> Value:
        return vector([self.load(address) for address in addresses])


def scatter(raw: Value, addresses: Sequence[Pointer]) -> None:
    for lane, address in enumerate(addresses):
        address.store(raw.lane(lane))
