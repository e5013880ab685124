"""Compiled code that cuts a planned call into blocks, pieces and tasks for some number of threads.

Pieces and parts shape a result's bits, so they never depend on that number.
"""

from __future__ import annotations

from idealmax.cpu.dimensions import Dimension
from idealmax.cpu.plan import BANDS, COLUMN_PIECE, COLUMNS, ROW_PIECE, ROWS, SHORT, Plan, band_pieces
from idealmax.cpu.simd import Pointer, Value, Variable, loop, maximum, minimum, select, when, word
from idealmax.cpu.simd.memory import LINE
from idealmax.cpu.tiles.bands import STRIP_BYTES
from idealmax.cpu.tiles.panels import MOST_TILES
from idealmax.cpu.variant import CACHED_BYTES, PIECE_STEP, ROW_WORDS, STACK_BYTES, STATE_BYTES, Geometry

TILE_BYTES = 16 * 1024
"""What a block should hold, for its passes to meet in the first-level cache. Rows bear twice this."""
PANEL_BYTES = 128 * 1024
"""What a block of columns should hold, to stay in the second-level cache beside what is being fetched."""
SHORTEST_RUN, RUN_BYTES = 128, 1024
"""What a block of columns reads in one place: at least, and where memory is to stream."""
MOST_PIECES = 512
"""Of a row. Each has a stored state, so the pieces of a very long row grow instead."""
MOST_PARTS = 64
"""Of all blocks of columns together: enough to share among threads. Bands are wider, and have half as many.
"""
TASK_BYTES = 64 * 1024
"""A task is at least this much work, which makes claiming it cheap."""
SCRATCH_BYTES = 6 * 2**20
"""The most that all threads together have for panels and states."""
ROOM_BYTES = 13 * 2**20
"""Likewise for the room that kernels ask for, unless one thread needs more."""


def _ceil(a: Value | int, b: Value | int) -> Value:
    return (word(0) + a + b - 1) // b


def _lines(size: Value) -> Value:
    return (size + LINE - 1) & -LINE


def _pieces(plan: Plan) -> Value:
    pieces, split = Variable(word(1)), plan.choice.split != 0
    with when(split & (plan.choice.layout == ROWS)):  # even, for equal shares on two threads
        pieces.set(minimum(2 * _ceil(plan.n, 2 * ROW_PIECE), MOST_PIECES))
    with when(split & (plan.choice.layout != ROWS)):
        pieces.set(_ceil(plan.n, minimum(maximum(ROW_PIECE // plan.across.size, 256), COLUMN_PIECE)))
    with when(split & (plan.choice.layout == BANDS)):
        pieces.set(band_pieces(plan))
    return pieces.get()


def _strips(plan: Plan, pieces: Value, threads: Value) -> tuple[Value, Value]:
    """For bands: the slices in a block, and its parts. A piece whose exponentials are stashed is a part."""
    size, lanes = plan.across.size, plan.choice.lanes
    matrices, strips = plan.outer.entries // size, _ceil(size * plan.traits.itemsize, STRIP_BYTES)
    wanted = word(1) << maximum(MOST_PARTS // 2 // (matrices * strips), 1).highest_bit()
    parts = select(plan.choice.stashes != 0, pieces, minimum(pieces, wanted))
    strips = maximum(strips, _ceil(threads, matrices * parts))
    return lanes * maximum(_ceil(size, strips * lanes), 2), parts


def _widths(plan: Plan, slice_bytes: Value, one_row: Value, threads: Value) -> tuple[Value, Value]:
    """Slices in a tile and in a block."""
    (layout, lanes, _, split, *_), size, itemsize = plan.choice, plan.across.size, plan.traits.itemsize
    threads, fitting, fair = (
        select(split != 0, 1, threads),
        Variable(TILE_BYTES // slice_bytes),
        Variable(size),
    )
    with when(threads > 1):
        fair.set(_ceil(size, _ceil(2 * threads, plan.outer.entries // size)))
    with when(layout == COLUMNS):
        affordable = SCRATCH_BYTES // maximum(threads, 4) // (slice_bytes * plan.traits.panels)
        wanted = RUN_BYTES // itemsize * (1 + split)
        cached = minimum(wanted, maximum(SHORTEST_RUN // itemsize, PANEL_BYTES // slice_bytes))
        wanted = select((plan.bytes <= CACHED_BYTES) & (split == 0), cached, wanted)
        fitting.set(maximum(fitting.get(), minimum(wanted, affordable)))
    width = minimum(select(layout == SHORT, fitting.get() >> 1, fitting.get()), fair.get())
    rows = select(one_row, 1, maximum(minimum(minimum(2 * fitting.get(), lanes), fair.get()), 1))
    # The last block of panels may take all but one slice of a tile from the block before.
    tiles = minimum((width + lanes - 1) >> lanes.highest_bit(), MOST_TILES)
    widths = Variable((lanes, lanes * maximum(tiles, select(size & (lanes - 1) != 0, word(2), 1))))
    with when(layout == ROWS):
        widths.set((rows, rows * maximum(width // rows, 1)))
    return widths.get()


def _layers(plan: Plan, width: Value, tiles: Value, slice_bytes: Value, threads: Value) -> Value:
    choice, layers = plan.choice, Variable(word(1))
    with when(
        (choice.layout == COLUMNS) & (choice.split == 0) & (plan.place > 0) & (plan.across.size <= width)
    ):
        fitting = minimum(MOST_TILES // tiles, TILE_BYTES // 2 // (tiles * choice.lanes * slice_bytes))
        layers.set(maximum(minimum(fitting, _ceil(plan.outer.items[plan.place - 1].size, threads)), 1))
    return layers.get()


def _put(row: Pointer, dimension: Dimension) -> None:
    row.store(dimension.size)
    (row + 8).store(dimension.strides)


def _describe_blocks(plan: Plan, rows: Pointer, width: Value, layers: Value) -> tuple[Value, Value]:
    """Write the table's rows of dimensions. Returns the number of blocks, and of the rows that count them."""
    row_bytes, outer, along, depth = 8 * ROW_WORDS, plan.outer, plan.along, plan.choice.depth
    _put(rows, plan.across)
    _put(rows + row_bytes, outer.items[maximum(plan.place - 1, 0)])
    for number in loop(0, depth):
        _put(rows + (2 + number) * row_bytes, along.items[along.rank - 1 - number])
    layered, blocks = layers > 1, Variable(word(1))  # then the columns are whole, and the layers are cut
    rank, cut = outer.rank - layered.to("int64"), plan.place - layered.to("int64")
    for number in loop(0, rank):
        place, row = rank - 1 - number, rows + (2 + depth + number) * row_bytes
        size, strides = outer.items[place]
        _put(row, Dimension(size, strides))
        with when(place == cut):
            _put(
                row,
                Dimension(_ceil(size, select(layered, layers, width)), strides * select(layered, layers, 0)),
            )
        (row + row_bytes + -8).store((place == cut).to("int64"))
        blocks.set(blocks.get() * row.word(0))
    return blocks.get(), rank


def lay_out(plan: Plan, room: Value, allowed: Value, table: Pointer) -> tuple[Value, Value]:
    """Write the kernel's table. Returns how many `allowed` threads it uses, and its bytes of workspace."""
    traits, choice, pieces = plan.traits, plan.choice, _pieces(plan)
    rows, split = choice.layout == ROWS, choice.split != 0
    one_row, length = rows & (split | (traits.one_row != 0)), Variable(plan.n)
    with when(split):
        length.set(plan.n // pieces + PIECE_STEP + 1)
    slice_bytes = traits.itemsize * length.get()
    bands, parts, widths = choice.layout == BANDS, Variable(pieces), Variable((choice.lanes, choice.lanes))
    with when(bands):
        width, count = _strips(plan, pieces, allowed)
        widths.set((choice.lanes, width))
        parts.set(count)
    with when(~bands):
        widths.set(_widths(plan, slice_bytes, one_row, allowed))
    tile_width, width = widths.get()
    tiles = _ceil(minimum(width, plan.across.size), tile_width) + bands.to("int64")  # aligning may add one
    layers = _layers(plan, width, tiles, slice_bytes, allowed)
    blocks, rank = _describe_blocks(plan, table + 8 * len(Geometry._fields), width, layers)
    tiles = tiles * layers
    with when(split & ~rows & ~bands):
        parts.set(minimum(pieces, _ceil(MOST_PARTS, blocks)))

    # An odd count of lines spreads panels over cache sets.
    panel = select(rows, _lines(slice_bytes), _lines(slice_bytes * choice.lanes) | LINE)
    stash = select(rows & (choice.stashes != 0) & (choice.unit & traits.holders == 0), tile_width * panel, 0)
    part = select(split, _lines(tiles * STATE_BYTES * select(one_row, 1, choice.lanes)) + stash, 0)
    panels = select(rows, select(split, 0, stash), select(bands, 0, tiles * traits.panels * panel))
    shared = blocks * parts.get() * (part + 8)  # each part's states, and the number of its thread
    room, sharing = _lines(room), Variable((word(1), allowed < 0, blocks))
    with when(allowed > 1):
        # Bands have wide blocks, whose states are packed and leave most of a part's bytes untouched.
        states = select(bands, 1, 1 + parts.get()) * part
        affordable = minimum(SCRATCH_BYTES // (panels + states + 1), ROOM_BYTES // (room + 1))
        threads = maximum(minimum(minimum(allowed, blocks * parts.get()), affordable), 1)
        units = select(bands, plan.outer.entries // plan.across.size, blocks)  # which threads may keep apart
        uneven = (parts.get() > 1) & (units < 4 * threads) & (units % threads != 0)
        team = uneven & (shared <= select(bands, word(4 * SCRATCH_BYTES), SCRATCH_BYTES // 4))
        batch = maximum(minimum(TASK_BYTES * blocks // plan.bytes, blocks // (8 * threads)), 1)
        sharing.set((threads, team, select(threads > 1, batch, blocks)))
    threads, team, batch = sharing.get()
    scratch = panels + room + part * select(team, 1, 1 + parts.get())
    # A processor that sees panels filled in turn prefetches past the last. It should find an unused gap
    # there, and not take the next thread's panels from it.
    scratch += select((threads > 1) & (scratch > STACK_BYTES), panels, 0)

    division = (
        plan.n,
        plan.outer.entries * plan.n,
        width,
        layers,
        tile_width,
        blocks,
        batch,
        pieces,
        parts.get(),
        team.to("int64"),
        threads,
    )
    for field, value in enumerate(Geometry(*division, panel, panels, panels + room, part, scratch, rank)):
        (table + 8 * field).store(value)
    workspace = threads * scratch + select(team, shared, 0) + LINE
    return threads, select(team | (scratch > STACK_BYTES), workspace, 0)
