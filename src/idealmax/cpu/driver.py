"""The loops around a kernel: from tasks to blocks, pieces and tiles."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from idealmax.cpu.kernel import Kernel
from idealmax.cpu.simd import (
    Pointer,
    Value,
    Variable,
    constant,
    leaves,
    loop,
    mapped,
    minimum,
    select,
    stack,
    when,
)
from idealmax.cpu.simd.memory import LINE
from idealmax.cpu.tasks import Share
from idealmax.cpu.tiles.columns import Columns
from idealmax.cpu.tiles.rows import Rows
from idealmax.cpu.tiles.short import Short
from idealmax.cpu.tiles.tile import Block, Layers, Tile
from idealmax.cpu.tiles.view import View
from idealmax.cpu.variant import PIECE_STEP, ROW_WORDS, STACK_BYTES, STATE_BYTES, Geometry, Variant

TILES: dict[str, type[Tile]] = {"rows": Rows, "short": Short, "columns": Columns}


def work(variant: Variant, arguments: Value, counters: Value, thread: Value) -> None:
    """One thread's part in a call. `arguments` points to the geometry, the data and the workspace."""
    table, data, workspace = (Pointer.at(Pointer.at(arguments).word(i)) for i in range(3))
    share = Share(Pointer.at(counters) + LINE, thread, Pointer.at(counters).word(0))
    job = _Job(variant, table, data, workspace.address(), share)
    job.run_split() if variant.split else job.run_whole()


class _Job:
    def __init__(
        self, variant: Variant, table: Pointer, data: Pointer, workspace: Value, share: Share
    ) -> None:
        self.variant, self.share, self.tiles = variant, share, TILES[variant.layout].each_of
        fields = len(Geometry._fields)
        self.geometry = geometry = Geometry(*(table.word(field) for field in range(fields)))
        across, self.layer, *along = (
            [table.word(fields + row * ROW_WORDS + column) for column in range(1 + len(variant.operands))]
            for row in range(2 + variant.depth)
        )
        self.size, self.outer = across[0], table + 8 * (fields + (2 + variant.depth) * ROW_WORDS)
        self.views = [
            View(operand, Pointer.at(data.word(i)), across[1 + i], [(d[0], d[1 + i]) for d in along])
            for i, operand in enumerate(variant.operands)
        ]
        workspace = (workspace + (LINE - 1)) & -LINE
        scratch = workspace + share.thread * geometry.scratch_bytes
        self.scratch = Pointer.at(
            select(geometry.scratch_bytes > STACK_BYTES, scratch, stack(STACK_BYTES).address())
        )
        self.shared = workspace + geometry.threads * geometry.scratch_bytes
        scalars = {v.operand.name: v.load(v.origin) for v in self.views if v.operand.role == "scalar"}
        self.kernel: Kernel = variant.kernel(variant, scalars)

    def block(self, index: Value) -> Block:
        """Find a block's slices by writing its index in the mixed radix of the outer dimensions."""
        geometry, columns = self.geometry, (*range(1, 1 + len(self.views)), ROW_WORDS - 1)
        walk = Variable((index, tuple(index.full(0) for _ in columns)))
        for dimension in loop(0, geometry.rank):
            row, (rest, sums) = self.outer + 8 * ROW_WORDS * dimension, walk.get()
            digit = rest % row.word(0)
            sums = tuple(s + digit * row.word(column) for column, s in zip(columns, sums, strict=True))
            walk.set((rest // row.word(0), sums))
        *offsets, number = walk.get()[1]
        layers = None
        if self.variant.layout == "columns":
            layered = geometry.layers > 1
            count = select(layered, minimum(geometry.layers, self.layer[0] - number * geometry.layers), 1)
            layers = Layers(
                count, {v.operand.name: s for v, s in zip(self.views, self.layer[1:], strict=True)}
            )
            number = select(layered, 0, number)
        first, stop = number * geometry.width, minimum((number + 1) * geometry.width, self.size)
        if layers is not None:  # the last block needs a full tile, and takes it from the one before
            latest = self.size - self.variant.lanes
            first, stop = minimum(first, latest), select(stop < self.size, minimum(stop, latest), stop)
        views = {
            v.operand.name: v.moved(o + first * v.across) for v, o in zip(self.views, offsets, strict=True)
        }
        places = self.scratch, self.scratch, lambda: self.block(index + 1)
        return Block(self.variant, geometry, self.kernel, views, stop - first, *places, layers)

    def run_whole(self) -> None:
        geometry, kernel, batch = self.geometry, self.kernel, self.geometry.blocks_per_task
        for task in self.share.claims(0, (geometry.blocks + batch - 1) // batch):
            for index in loop(task * batch, minimum((task + 1) * batch, geometry.blocks)):
                for tile in self.tiles(self.block(index), index.full(0), geometry.n, True, True):
                    kernel.run(tile)

    def run_split(self) -> None:
        """A lone thread does both phases block by block. A team reduces every part before it finishes any.

        Either way the same pieces merge in the same order.
        """
        geometry = self.geometry
        team, merged = geometry.team == 1, Variable(constant(-1, "int64"))
        tasks_per_block = select(team, geometry.parts, 1)
        tasks = geometry.blocks * tasks_per_block
        totals = self.scratch + geometry.states_offset
        for phase in loop(0, 1 + geometry.team):
            for task in self.share.claims(phase, tasks, wait=team & (phase == 0)):
                index, first = task // tasks_per_block, task % tasks_per_block
                block, parts = self.block(index), (first, select(team, first + 1, geometry.parts))
                shared = self.shared + index * geometry.parts * geometry.part_bytes
                states = Pointer.at(select(team, shared, totals.address() + geometry.part_bytes))
                with when(phase == 0):
                    store = self._reduce_parts(block, parts, states, totals)
                with when(phase == geometry.team):
                    with when(index != merged.get()):
                        self._merge_parts(block, store)
                        merged.set(index)
                    self._finish_parts(block, parts, store)

    def _pieces(self, part: Value) -> Iterator[tuple[Value | None, Value, Value]]:
        """Loop over a part's pieces: whether they continue it, their start and their length."""
        geometry, several = self.geometry, self.variant.layout != "rows"
        first, stop = ((part + k) * geometry.pieces // geometry.parts for k in (0, 1))
        for piece in loop(first, stop) if several else [part]:
            start, end = (((piece + k) * geometry.n // geometry.pieces) & -PIECE_STEP for k in (0, 1))
            end = select(piece + 1 == geometry.pieces, geometry.n, end)
            yield piece > first if several else None, start, end - start

    def _with_stash(self, block: Block, states: Pointer, part: Value) -> Block:
        """A part's stash follows its state, where the thread that finishes it will find it."""
        return block._replace(stash=states + part * self.geometry.part_bytes + self.variant.state_bytes)

    def _reduce_parts(
        self, block: Block, parts: tuple[Value, Value], states: Pointer, totals: Pointer
    ) -> _States:
        for part in loop(*parts):
            for continues, start, n in self._pieces(part):
                for tile in self.tiles(self._with_stash(block, states, part), start, n, True, False):
                    theta = self.kernel.theta(tile)
                    state = self.kernel.reduce(tile, theta)
                    store, so_far = _States(states, totals, state), Variable(state)
                    if continues is not None:
                        with when(continues):
                            so_far.set(self.kernel.merge(theta, store.load(tile, part), state))
                    store.save(tile, part, so_far.get())
        return store

    def _merge_parts(self, block: Block, store: _States) -> None:
        origin = self.geometry.n.full(0)
        for tile in self.tiles(block, origin, self.geometry.n, False, False):
            theta, total = self.kernel.theta(tile), Variable(store.load(tile, origin))
            for part in loop(1, self.geometry.parts):
                total.set(self.kernel.merge(theta, total.get(), store.load(tile, part)))
            store.save(tile, None, total.get())

    def _finish_parts(self, block: Block, parts: tuple[Value, Value], store: _States) -> None:
        kernel = self.kernel
        with when(parts[0] == 0):
            for tile in self.tiles(block, parts[0], self.geometry.n, False, False):
                kernel.conclude(tile, kernel.theta(tile), store.load(tile, None))
        if "y" not in block.views:
            return
        for turn in loop(*parts):
            part = parts[0] + parts[1] - 1 - turn  # the last one read is the likeliest to be cached still
            for _, start, n in self._pieces(part):
                for tile in self.tiles(self._with_stash(block, store.parts, part), start, n, True, True):
                    piece = store.load(tile, part) if self.variant.stashes else None
                    kernel.write(tile, kernel.theta(tile), store.load(tile, None), piece)


class _States:
    """A block's states in memory, shaped like `example`: per tile and part, and merged as part None."""

    def __init__(self, parts: Pointer, totals: Pointer, example: Any) -> None:
        assert sum(value.itemsize for value in leaves(example)) <= STATE_BYTES
        self.parts, self.totals, self.example = parts, totals, example

    def _fields(self, tile: Tile, part: Value | None) -> Iterator[Pointer]:
        address = self.totals if part is None else self.parts + part * tile.block.geometry.part_bytes
        address += tile.number * tile.block.variant.state_bytes
        for value in leaves(self.example):
            yield address
            address += value.itemsize * (1 if tile.block.variant.one_row else value.lanes)

    def save(self, tile: Tile, part: Value | None, state: Any) -> None:
        for address, value in zip(self._fields(tile, part), leaves(state), strict=True):
            address.store(value.lane(0) if tile.block.variant.one_row else value)

    def load(self, tile: Tile, part: Value | None) -> Any:
        fields = self._fields(tile, part)
        lanes = 0 if tile.block.variant.one_row else tile.lanes
        return mapped(lambda value: next(fields).load(value.dtype, lanes).widen(tile.lanes), self.example)
