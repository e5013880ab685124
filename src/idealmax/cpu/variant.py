"""What a plan tells a kernel: a `Variant` when it is compiled, and a `Geometry` each time it runs."""

from __future__ import annotations

from typing import Any, Generic, Literal, NamedTuple, TypeVar

from idealmax.cpu.simd import Format

Layout = Literal["rows", "short", "columns", "bands", "crossed"]
"""Vectors run along a slice (rows), or hold one per lane: in a copy that is transposed (short, crossed) or as
stored (columns), or in the caller's memory (bands)."""

Role = Literal["read", "write", "slice", "scalar"]
"""Entries are read or written in passes. Per-slice values are taken and put by position."""

Access = Literal["unit", "zero", "strided"]
"""How a vector is loaded: whole (and transposed, for short slices), by repeating one element, or gathered."""

STACK_BYTES = 32 * 1024
"""Up to this much scratch is on a thread's stack, which spares small calls an allocation."""

STATE_BYTES = 192
"""Room for one slice's mergeable state."""

PIECE_STEP = 64
"""Pieces begin at multiples of this, so that no two threads write to one cache line of an aligned row."""

CACHED_BYTES = 24 * 2**20
"""A larger array is taken to come from memory, and a larger output not to stay in any cache."""

MOST_AXES, MOST_OPERANDS = 64, 16
ROW_WORDS = MOST_OPERANDS + 2
LAYOUTS: tuple[Layout, ...] = ("rows", "short", "columns", "bands", "crossed")


class Operand(NamedTuple):
    name: str
    format: Format
    role: Role
    access: Access
    nested: bool
    """Whether it takes more than one stride to walk along a slice."""


class Variant(NamedTuple):
    kernel: Any
    flags: tuple[str, ...]
    reciprocal: bool
    work: str
    """The type in which `x + bias` is rounded."""
    dtype: str
    """The type in which the kernel computes."""
    result: str
    layout: Layout
    lanes: int
    """Slices in a tile."""
    group: int
    """Positions that are copied at once between an array and a panel."""
    split: bool
    """Whether slices are reduced in pieces whose states merge."""
    stashes: bool
    """Whether there is a place to keep a value per entry between passes."""
    depth: int
    """Dimensions in a slice."""
    operands: tuple[Operand, ...]

    @property
    def streams(self) -> tuple[str, ...]:
        names = {operand.name for operand in self.operands}
        return tuple(stream for stream in self.kernel.streams if stream in names)

    @property
    def panels(self) -> tuple[str, ...]:
        return self.streams + ("spare",) * self.kernel.spare_panel

    @property
    def one_row(self) -> bool:
        return self.layout == "rows" and (self.split or self.kernel.one_row)

    @property
    def state_bytes(self) -> int:
        """Of a tile. A lone row's state is the same in every lane, and is stored once."""
        return STATE_BYTES * (1 if self.one_row else self.lanes)


N = TypeVar("N")


class Traits(NamedTuple, Generic[N]):
    """What a plan needs to know of a kernel and its operands, as int64s. A set of operands has a bit each."""

    itemsize: N
    """Of the type that the kernel computes in."""
    splits: N
    longest_panel: N
    stashes: N
    one_row: N
    panels: N
    reads: N
    writes: N
    holders: N
    """The outputs whose type can hold working values until they are written."""


class Choice(NamedTuple, Generic[N]):
    """The part of a `Variant` that follows from the shape and strides, as int64s."""

    layout: N
    lanes: N
    group: N
    split: N
    stashes: N
    depth: N
    unit: N
    """This and the next two have a bit for each operand."""
    zero: N
    nested: N


class Geometry(NamedTuple, Generic[N]):
    """The head of an int64 array. Then come rows of `ROW_WORDS`: a size, and each operand's stride in bytes.

    - The first row is the dimension that a block runs across, and the second that of its layers.
    - The next `depth` make up a slice, innermost first.
    - The last `rank` number the blocks, innermost first. Each ends in 1 if it is the one cut into blocks.
    """

    n: N
    entries: N
    """Of all slices together."""
    width: N
    """Slices in a block, or in each of its layers."""
    layers: N
    """A block that holds all of a few columns repeats them along the next dimension, lest it be tiny."""
    tile_width: N
    blocks: N
    blocks_per_task: N
    pieces: N
    parts: N
    """Runs of pieces. Only a part's state is stored, and a part is the least that a thread takes."""
    team: N
    """1 if threads share the parts of a block, 0 if each block belongs to one."""
    threads: N
    panel_bytes: N
    room_offset: N
    states_offset: N
    part_bytes: N
    scratch_bytes: N
    """Per thread: panels, the kernel's room, merged states, and the parts' states unless they are shared."""
    rank: N
