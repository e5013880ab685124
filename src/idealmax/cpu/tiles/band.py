"""The loads, stores and prefetches of a pass that crosses one band of rows."""

from __future__ import annotations

from collections.abc import Iterator

from idealmax.cpu.simd import (
    Pointer,
    Value,
    concat,
    earlier,
    here,
    iota,
    loop,
    maximum,
    minimum,
    select,
    stack,
    target,
    when,
    word,
)
from idealmax.cpu.simd.memory import LINE
from idealmax.cpu.simd.uncached import ALIGNMENT, store_uncached
from idealmax.cpu.tiles.panels import Carried
from idealmax.cpu.tiles.rows import stash_output
from idealmax.cpu.tiles.tile import Block, Cursor, Tile
from idealmax.cpu.tiles.view import View
from idealmax.cpu.variant import CACHED_BYTES

ALIGNED_TILES = 8
"""With fewer in a row, the extra tile that aligning them takes costs more than it saves."""
_AHEAD = 8
"""Rows by which a prefetch leads the pass that needs them."""


def first_slice(block: Block, number: Value) -> Value:
    """Of the tile with that number."""
    return minimum(maximum(number * block.variant.lanes - block.skew, 0), block.size - block.variant.lanes)


def misalignment(view: View, size: Value, lanes: int, column: Value | int) -> Value:
    """By how many entries a column is past a cache line's start, if that is so in all rows and matters."""
    itemsize = view.operand.format.itemsize
    entries = (view.origin.address() // itemsize + column) % min(LINE // itemsize, lanes)
    return select((size >= ALIGNED_TILES * lanes) & ((word(LINE - 1) & view.along[0][1]) == 0), entries, 0)


def can_bypass(block: Block) -> Value | None:
    """Whether the last pass stores past the caches. Its lines must not be ones that it also reads.

    It is None if the output is cached by then: it holds the stash, or was prefetched for whole columns.
    """
    y, variant = block.views["y"], block.variant
    itemsize = y.operand.format.itemsize
    if not variant.split or variant.stashes:
        return None
    aligned = (y.origin.address() | y.along[0][1] | block.size * itemsize) % ALIGNMENT == 0
    possible = target.TARGET.x86 and variant.lanes * itemsize >= ALIGNMENT
    bypasses = aligned & (block.geometry.entries * itemsize > CACHED_BYTES) & possible
    for view in block.views.values():
        if view.operand.role == "read":
            bypasses &= view.origin.address() != y.origin.address()
    return bypasses


class Band:
    """`height` rows from `top` on, and the tile that a pass has reached in them.

    `bypasses` is from `can_bypass` in the last pass, else None. `carried` is None if it is for one tile
    alone.
    """

    def __init__(
        self,
        tile: Tile,
        following: Block,
        top: Value,
        height: int,
        carried: Carried | None,
        bypasses: Value | None,
    ) -> None:
        self.tile, self.block, self.lanes, self.following = tile, tile.block, tile.lanes, following
        self.top, self.height, self.carried, self.bypasses = top, height, carried, bypasses
        self.from_memory = self.block.geometry.entries * tile.zero.itemsize > CACHED_BYTES
        self._before = here()
        self._known: dict[tuple[str, bool], list[Pointer]] = {}
        self._held: dict[str, Pointer] = {}

    def tiles(self, first: Value, stop: Value) -> Iterator[Value]:
        """Loop over tiles. One that the next overlaps holds its stores back, as they may replace inputs."""
        block = self.block
        head = select(word(0) != block.skew, word(0), -1)
        tail = select((block.size + block.skew) % self.lanes != 0, block.tiles - 2, -1)
        if self.bypasses is not None:
            head, tail = (select(self.bypasses, -1, number) for number in (head, tail))
        for number in loop(first, stop):
            self.number, self.first = number, first_slice(block, number)
            self._holds, self._in_tile = (number == head) | (number == tail), here()
            yield number
        assert self.carried or not self._held, "a pass in a loop or branch cannot store"
        for name in self._held:
            view, lowest = block.views[name], select(head == 0, head, maximum(tail, 0))
            for number in loop(lowest, maximum(head, tail) + 1, maximum(tail, 1)):
                place = self._origin(view, 0) + first_slice(block, number) * view.operand.format.itemsize
                for row, address in enumerate(self._down(place, view.along[0][1])):
                    address.store(view.load(self._space(name, number) + row * self._width(view), self.lanes))

    def cursors(self, rows: int) -> list[Cursor]:
        """For the current tile, each with that many `rows`."""
        return [_Cursor(self, range(self.height)[row : row + rows]) for row in range(0, self.height, rows)]

    def _width(self, view: View) -> int:
        """A tile's bytes in one row."""
        return self.lanes * view.operand.format.itemsize

    def _space(self, name: str, number: Value) -> Pointer:
        """Where the first tile, or the last but one, holds its stores."""
        return self._held[name] + select(
            number == 0, number, self.height * self._width(self.block.views[name])
        )

    def _origin(self, view: View, ahead: Value | int) -> Pointer:
        with earlier(self._before):
            return view.at(0, self.tile.start + self.top + ahead).pinned()

    def _down(self, address: Pointer, stride: Value | int) -> list[Pointer]:
        """Each row's address follows from the one before, which takes few registers."""
        addresses = [address]
        while len(addresses) < self.height:
            addresses.append((addresses[-1] + stride).pinned())
        return addresses

    def addresses(self, name: str, to_store: bool = False) -> list[Pointer]:
        """Of the current tile's rows in an operand."""
        if (name, to_store) not in self._known:
            view = self.block.views[name]
            address, stride = self._origin(view, 0), view.along[0][1]
            if to_store:
                self._held[name] = stack(2 * self.height * self._width(view))
            with earlier(self._in_tile):
                if view.operand.access == "unit":
                    address = (address + self.first * view.operand.format.itemsize).pinned()
                if to_store:
                    space = self._space(name, self.number)
                    address = Pointer.at(select(self._holds, space.address(), address.address()))
                    stride = select(self._holds, word(self._width(view)), stride)
                self._known[name, to_store] = self._down(address, stride)
        return self._known[name, to_store]

    def prefetch_for_later_passes(self) -> None:
        """The inputs of the next piece or block, and the output if this pass or the next will write it."""
        variant = self.block.variant
        with when(self.from_memory):
            for name, view in self.block.views.items():
                if view.operand.role == "read":
                    self._ask(self.following.views[name], self.tile.n if variant.split else 0)
                elif variant.stashes:
                    self._ask(view, _AHEAD)
                elif not variant.split:
                    self._ask(view, 0)

    def prefetch_for_this_pass(self) -> None:
        """In the last pass over split columns, which goes backwards and finds nothing cached."""
        assert self.bypasses is not None
        for view in self.block.views.values():
            with when(
                self.from_memory & ~self.bypasses if view.operand.role == "write" else self.from_memory
            ):
                self._ask(view, -_AHEAD)

    def _ask(self, view: View, ahead: Value | int) -> None:
        """The line in which a tile begins is usually the one in which the tile before it ends."""
        if view.operand.access == "unit":
            end = self._origin(view, ahead) + (
                self.first * view.operand.format.itemsize + self._width(view) - 1
            )
            for address in self._down(end, view.along[0][1]):
                for offset in range(0, -self._width(view), -LINE):
                    (address + offset).prefetch(view.operand.role == "write")


class _Cursor(Cursor):
    """Some rows of a band, in one tile."""

    def __init__(self, band: Band, rows: range) -> None:
        self.band, self.block, self.rows, self.lanes = band, band.block, rows, len(rows) * band.lanes
        integer = band.tile.zero.bits().dtype
        self.position = iota(integer, self.lanes, band.lanes) + (band.top + rows.start).to(integer)

    def _operand(self, name: str) -> str:
        holder = stash_output(self.block.variant.operands, self.block.variant.dtype)
        return holder if holder and name == "stash" else name

    def _fetch(self, name: str, dtype: str) -> Value:
        band, name = self.band, self._operand(name)
        view = self.block.views[name]
        if view.operand.role == "slice":
            raw = view.gather([view.at(band.first + lane, 0) for lane in range(band.lanes)]).widen(self.lanes)
        else:
            lanes = band.lanes if view.operand.access == "unit" else 0
            raw = concat([view.load(band.addresses(name)[row], lanes).widen(band.lanes) for row in self.rows])
        return view.operand.format.decode(raw, dtype)

    def load(self, stream: str) -> Value:
        return self.block.reader.read(stream, self._fetch)

    def broadcast(self, value: Value) -> Value:
        carried = self.band.carried
        return super().broadcast(carried.take(value, self.band.number) if carried else value)

    def spread(self, value: Value) -> Value:
        return value.widen(self.lanes)

    def store(self, name: str, value: Value) -> None:
        band, name = self.band, self._operand(name)
        parts = self.block.views[name].operand.format.encode(value).split(band.lanes)
        stores = list(zip(band.addresses(name, True)[self.rows.start : self.rows.stop], parts, strict=True))
        if band.bypasses is None:
            for address, part in stores:
                address.store(part)
            return
        for condition, store in ((band.bypasses, store_uncached), (~band.bypasses, Pointer.store)):
            with when(condition):
                for address, part in stores:
                    store(address, part)
        if self.rows.start == 0:
            band.prefetch_for_this_pass()

    def prefetch(self) -> None:
        if self.rows.start == 0:
            self.band.prefetch_for_later_passes()
