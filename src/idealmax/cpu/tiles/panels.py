"""Tiles that hold a different slice in each lane.

A block's entries are first copied to panels in scratch memory, position by position. That reads memory once
and in its own order, whatever the strides, and leaves the passes a small contiguous array.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from idealmax.cpu.reducers import Reducer
from idealmax.cpu.simd import Pointer, Value, Variable, concat, constant, iota, loop, minimum, pinned, target
from idealmax.cpu.simd.memory import LINE
from idealmax.cpu.tiles.tile import UNROLL, Block, Cursor, Tile, accumulate, accumulate_late
from idealmax.cpu.tiles.view import View, scatter


class Panels(Tile):
    """One panel per stream. The output takes the place of the first, and so does the stash."""

    @classmethod
    def each_of(cls, block: Block, start: Value, n: Value, reads: bool, writes: bool) -> Iterator[Tile]:
        outputs = [operand.name for operand in block.variant.operands if operand.role == "write"]
        if reads:
            for tile, position in cls._groups(block, start, n):
                for stream in block.variant.streams:
                    entries = block.reader.read(stream, lambda *what: tile.fetch(position, *what))  # noqa: B023
                    tile.panel(stream, position).store(entries)
        yield from cls._tiles(block, start, n)
        if writes and outputs:
            for tile, position in cls._groups(block, start, n):
                entries = tile.panel(outputs[0], position).load(
                    tile.zero.kind, block.variant.group * tile.lanes
                )
                tile.deliver(position, outputs[0], entries)

    @classmethod
    def _tiles(cls, block: Block, start: Value, n: Value) -> Iterator[Panels]:
        """The last tile overlaps the one before, so all are full unless the block is narrower than one."""
        lanes = block.variant.lanes
        count = constant(lanes, "int64") if block.variant.layout == "columns" else minimum(lanes, block.size)
        for number in loop(0, (block.size + lanes - 1) // lanes):
            yield cls(block, number, minimum(number * lanes, block.size - count), count, start, n)

    @classmethod
    def _groups(cls, block: Block, start: Value, n: Value) -> Iterator[tuple[Panels, Value]]:
        """Loop over the tiles and their groups of positions, in memory order."""
        raise NotImplementedError

    def _load(self, view: View, position: Value) -> Value:
        """A group of positions of an operand with unit access."""
        raise NotImplementedError

    def _store(self, view: View, position: Value, raw: Value) -> None:
        raise NotImplementedError

    def _positions(self, first: Value) -> list[Value]:
        return [self.start + first + step for step in range(self.block.variant.group)]

    def _everywhere(self, view: View, first: Value) -> list[Pointer]:
        return [view.at(slice_, position) for position in self._positions(first) for slice_ in self.slices()]

    def fetch(self, first: Value, name: str, kind: str) -> Value:
        view = self.views[name]
        decode = view.operand.format.decode
        if view.operand.access == "zero":
            return concat(
                [decode(view.load(view.at(0, p)), kind).widen(self.lanes) for p in self._positions(first)]
            )
        unit = view.operand.access == "unit"
        return decode(self._load(view, first) if unit else view.gather(self._everywhere(view, first)), kind)

    def deliver(self, first: Value, name: str, entries: Value) -> None:
        view = self.views[name]
        raw = view.operand.format.encode(entries)
        if view.operand.access == "unit":
            self._store(view, first, raw)
        else:
            scatter(raw, self._everywhere(view, first))

    def panel(self, name: str, position: Value) -> Pointer:
        streams = self.block.variant.panels
        index = self.number * len(streams) + (streams.index(name) if name in streams else 0)
        return (
            self.block.scratch
            + index * self.block.geometry.panel_bytes
            + position * self.lanes * self.zero.itemsize
        )

    def fold(self, reducer: Reducer, step: Callable[[Cursor], Any]) -> Any:
        # A tile of few slices fills each vector with several positions, whose states merge at the end.
        native, layout = target.TARGET.vector_bytes // self.zero.itemsize, self.block.variant.layout
        zero = self.zero.widen(max(self.lanes, native))
        wide = 2 * zero.lanes if layout == "short" else max(UNROLL * native, zero.lanes)
        stacked, stride = zero.lanes // self.lanes, wide // self.lanes
        state, unrolled = Variable(reducer.start(zero)), self.n & -stride
        steps = (step(_Cursor(self, position, wide)) for position in loop(0, unrolled, stride))
        if layout == "short":
            for terms in steps:
                accumulate(reducer, state, terms, zero, None)
        else:
            accumulate_late(reducer, state, zero, wide, steps)
        for position in loop(unrolled, self.n, stacked):
            at = _Cursor(self, position, zero.lanes)
            fresh = at.position < self.n.to(at.position.kind) if stacked > 1 else None
            accumulate(reducer, state, step(at), zero, fresh)
        return reducer.across(state.get(), self.lanes)

    def scan(self, lanes: int = 0) -> Iterator[Cursor]:
        for position in loop(0, self.n):
            yield _Cursor(self, position, self.lanes)


def _group_starts(n: Value, group: int) -> Iterator[Value]:
    """The last group overlaps the one before."""
    for position in loop(0, n, group):
        yield minimum(position, n - group)


class Columns(Panels):
    """Neighbouring slices are neighbours in memory."""

    @classmethod
    def _groups(cls, block: Block, start: Value, n: Value) -> Iterator[tuple[Panels, Value]]:
        for position in _group_starts(n, block.variant.group):
            for tile in cls._tiles(block, start, n):
                yield tile, position

    def _load(self, view: View, position: Value) -> Value:
        return concat([view.load(view.at(0, p), self.lanes) for p in self._positions(position)])

    def _store(self, view: View, position: Value, raw: Value) -> None:
        for p, part in zip(self._positions(position), raw.split(self.lanes), strict=True):
            view.at(0, p).store(part)


class Short(Panels):
    """Short slices, transposed in registers a group of positions at a time."""

    @classmethod
    def _groups(cls, block: Block, start: Value, n: Value) -> Iterator[tuple[Panels, Value]]:
        for tile in cls._tiles(block, start, n):
            for position in _group_starts(n, block.variant.group):
                yield tile, position

    def _runs(self, view: View, position: Value) -> list[Pointer]:
        return [view.at(slice_, 0) + position * view.operand.format.itemsize for slice_ in self.slices()]

    def _load(self, view: View, position: Value) -> Value:
        group = self.block.variant.group
        runs = [view.load(address, group) for address in self._runs(view, position)]
        return concat(_transpose([concat(runs[row::group]) for row in range(group)]))

    def _store(self, view: View, position: Value, raw: Value) -> None:
        group = self.block.variant.group
        rows = [vector.split(group) for vector in _transpose(raw.split(self.lanes))]
        for lane, address in enumerate(self._runs(view, position)):
            address.store(rows[lane % group][lane // group])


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


class _Cursor(Cursor):
    def __init__(self, tile: Panels, first: Value, lanes: int) -> None:
        self.tile, self.first, self.lanes = tile, first, lanes
        integer = tile.zero.bits().kind
        self.position = iota(integer, lanes, tile.lanes) + first.to(integer)

    def load(self, stream: str) -> Value:
        return self.tile.panel(stream, self.first).load(self.tile.zero.kind, self.lanes)

    def spread(self, value: Value) -> Value:
        return value.widen(self.lanes)

    def store(self, name: str, value: Value) -> None:
        self.tile.panel(name, self.first).store(value)

    def prefetch(self) -> None:
        """Inputs are fetched for the next block or piece, outputs for this one."""
        tile, variant = self.tile, self.tile.block.variant
        for view in tile.views.values():
            operand, size = view.operand, view.operand.format.itemsize
            if operand.access != "unit":
                continue
            ahead = operand.role == "read"
            slice_ = tile.block.size if ahead and not variant.split else 0
            if variant.layout == "short":  # its slices usually lie end to end
                runs, length = [view.at(slice_, 0) + self.first * (tile.lanes * size)], self.lanes * size
            else:
                first, length = (
                    tile.start + self.first + (tile.n if ahead and variant.split else 0),
                    tile.lanes * size,
                )
                steps = range(0, self.lanes // tile.lanes, max(1, LINE // 2 // length))
                runs = [view.at(slice_, first + step) for step in steps]
            for run in runs:
                for line in range(0, length, LINE):
                    (run + line).prefetch()
