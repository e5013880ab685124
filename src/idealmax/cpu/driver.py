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
    maximum,
    minimum,
    select,
    stack,
    when,
    word,
)
from idealmax.cpu.simd.memory import LINE
from idealmax.cpu.tasks import Share
from idealmax.cpu.tiles.band import misalignment
from idealmax.cpu.tiles.bands import BAND, Bands
from idealmax.cpu.tiles.columns import Columns
from idealmax.cpu.tiles.rows import Rows
from idealmax.cpu.tiles.short import Short
from idealmax.cpu.tiles.tile import Block, Layers, Tile
from idealmax.cpu.tiles.view import View
from idealmax.cpu.variant import PIECE_STEP, ROW_WORDS, STACK_BYTES, STATE_BYTES, Geometry, Variant

TILES: dict[str, type[Tile]] = {
    "rows": Rows,
    "short": Short,
    "columns": Columns,
    "bands": Bands,
    "crossed": Short,
}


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
        views = {v.operand.name: v.moved(offset) for v, offset in zip(self.views, offsets, strict=True)}
        first, stop, skew = self._bounds(number, views.get("y", views["x"]))
        views = {name: view.moved(first * view.across) for name, view in views.items()}
        places = self.scratch, self.scratch, lambda: self.block(index + 1)
        return Block(self.variant, geometry, self.kernel, views, stop - first, *places, layers, skew)

    def _bounds(self, number: Value, guide: View) -> tuple[Value, Value, Value | int]:
        """Where a block begins and ends among its neighbours, and its `skew`. Bands align to `guide`."""
        layout, lanes, size, width = self.variant.layout, self.variant.lanes, self.size, self.geometry.width
        first, stop = number * width, minimum((number + 1) * width, size)
        if layout == "bands":
            back = misalignment(guide, size, lanes, 0)
            first, stop = maximum(first - back, 0), select(stop < size, stop - back, stop)
        if layout in (
            "columns",
            "bands",
        ):  # the last block needs a full tile, and takes it from the one before
            first, stop = minimum(first, size - lanes), select(stop < size, minimum(stop, size - lanes), stop)
        return first, stop, misalignment(guide, size, lanes, first) if layout == "bands" else 0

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
        totals = self.scratch + geometry.states_offset
        for phase in loop(0, 1 + geometry.team):
            for index, first in self._tasks(phase, team):
                block, parts = self.block(index), (first, select(team, first + 1, geometry.parts))
                shared = self.shared + index * geometry.parts * geometry.part_bytes
                states = Pointer.at(select(team, shared, totals.address() + geometry.part_bytes))
                with when(phase == 0):
                    store = self._reduce_parts(block, parts, states, totals)
                with when((phase == geometry.team) & ((first == 0) | ("y" in block.views))):
                    with when(index != merged.get()):
                        self._merge_parts(block, store)
                        merged.set(index)
                    self._finish_parts(block, parts, store)

    def _tasks(self, phase: Value, team: Value) -> Iterator[tuple[Value, Value]]:
        """Loop over this thread's tasks in a phase: a block's index, and the first of its parts to do."""
        geometry, per_block = self.geometry, select(team, self.geometry.parts, 1)
        tasks = geometry.blocks * per_block
        if self.variant.layout != "bands":
            for task in self.share.claims(phase, tasks, wait=team & (phase == 0)):
                yield task // per_block, task % per_block
            return
        # Threads that wrote to the same rows would prefetch each other's lines. So tasks are numbered through
        # a run of parts in every block, then through the next run: one for each thread, if parts allow.
        run = per_block // minimum(per_block & -per_block, word(1) << geometry.threads.highest_bit())
        for task in self._kept_tasks(phase, tasks, team):
            yield task // run % geometry.blocks, task // run // geometry.blocks * run + task % run

    def _kept_tasks(self, phase: Value, tasks: Value, team: Value) -> Iterator[Value]:
        """For tasks too large to move between caches: a thread finishes those that it reduced, last first.

        In the second phase it claims a thread's number, which is its own unless another has fallen behind.
        """
        reducing, owners = phase == 0, Pointer.at(self.shared + tasks * self.geometry.part_bytes)
        for claim in self.share.claims(
            phase, select(reducing, tasks, self.geometry.threads), team & reducing
        ):
            with when(team & reducing):
                (owners + 8 * claim).store(self.share.thread)
            for turn in loop(0, select(reducing, word(1), tasks)):
                task, owned = select(reducing, claim, tasks - 1 - turn), Variable(reducing)
                with when(~reducing):
                    owned.set(owners.word(task) == claim)
                with when(owned.get()):
                    yield task

    def _pieces(self, part: Value, joined: bool = False) -> Iterator[tuple[Value | None, Value, Value]]:
        """Loop over a part's pieces, or all `joined`: whether they continue it, their start and length."""
        geometry, layout = self.geometry, self.variant.layout
        step = BAND if layout == "bands" else PIECE_STEP

        def span(first: Value, stop: Value) -> tuple[Value, Value]:
            start, end = ((piece * geometry.n // geometry.pieces) & -step for piece in (first, stop))
            return start, select(stop == geometry.pieces, geometry.n, end) - start

        if layout == "rows":
            yield None, *span(part, part + 1)
            return
        first, stop = ((part + k) * geometry.pieces // geometry.parts for k in (0, 1))
        if joined:
            yield None, *span(first, stop)
            return
        for piece in loop(first, stop):
            yield piece > first, *span(piece, piece + 1)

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
            for _, start, n in self._pieces(part, joined=self.variant.layout == "bands"):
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
        sizes = [v.itemsize * (1 if tile.block.variant.one_row else v.lanes) for v in leaves(self.example)]
        address += tile.number * sum(sizes)
        for size in sizes:
            yield address
            address += size

    def save(self, tile: Tile, part: Value | None, state: Any) -> None:
        for address, value in zip(self._fields(tile, part), leaves(state), strict=True):
            address.store(value.lane(0) if tile.block.variant.one_row else value)

    def load(self, tile: Tile, part: Value | None) -> Any:
        fields = self._fields(tile, part)
        lanes = 0 if tile.block.variant.one_row else tile.lanes
        return mapped(lambda value: next(fields).load(value.dtype, lanes).widen(tile.lanes), self.example)
