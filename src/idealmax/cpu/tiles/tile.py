"""What a kernel sees: a `Tile` of slices, and in each pass a `Cursor` on some of their entries."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol, TypeVar, overload

from idealmax.cpu.reducers import Max, Reducer, Together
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
    split,
    when,
)
from idealmax.cpu.tiles.view import View, scatter
from idealmax.cpu.variant import Geometry, Variant

T = TypeVar("T")

UNROLL = 4
"""Registers in one step of a pass: enough independent exponentials to fill the pipelines."""

TIDY_EVERY = 32
"""Steps after which a sum is set aside and begun again, before the rounding of its compensation can show."""

Fetch = Callable[[str, str], Value]
"""Loads the operand of a name in a given type."""


class Reader(Protocol):
    """Makes the streams of entries that a kernel works on out of the operands."""

    def read(self, stream: str, fetch: Fetch) -> Value: ...


class Layers(NamedTuple):
    """The repeats of a block along a second dimension."""

    size: Value
    strides: dict[str, Value]


class Block(NamedTuple):
    """`size` neighbouring slices, which one thread works on at a time."""

    variant: Variant
    geometry: Geometry[Value]
    reader: Reader
    views: dict[str, View]
    size: Value
    scratch: Pointer
    stash: Pointer
    """Where rows keep a value per entry, unless their output can."""
    following: Callable[[], Block] | None = None
    """Finds the block that this thread is likely to take next."""
    layers: Layers | None = None
    skew: Value | int = 0
    """Slices by which the tiles after the first are moved back, so that they begin cache lines."""

    @property
    def tiles(self) -> Value:
        """How many panels' worth of slices a layer has."""
        return (self.size + self.skew + self.variant.lanes - 1) // self.variant.lanes

    @property
    def room(self) -> Pointer:
        """The scratch that the kernel asked for."""
        return self.scratch + self.geometry.room_offset


class Cursor:
    """Some entries of a tile, one per lane."""

    position: Value
    """Each entry's distance from `Tile.start`, as an integer as wide as the entries."""

    @overload
    def __call__(self, what: str) -> Value: ...
    @overload
    def __call__(self, what: T) -> T: ...
    def __call__(self, what: Any) -> Any:
        """A stream's entries, given its name; or each entry's own copy of per-slice values."""
        if isinstance(what, str):
            return self.load(what)
        return mapped(self.broadcast, what)

    def broadcast(self, value: Value) -> Value:
        return self.spread(value) if value.lanes else value

    def load(self, stream: str) -> Value:
        raise NotImplementedError

    def spread(self, value: Value) -> Value:
        raise NotImplementedError

    def store(self, name: str, value: Value) -> None:
        """Write to an output, or to "stash", from which a later pass can load."""
        raise NotImplementedError

    def if_included(self, compute: Callable[[], Value]) -> Value:
        """`compute()`, which is 0 at excluded entries. Rows skip it where a mask hides a whole step."""
        return compute()

    def prefetch(self) -> None:
        """Fetch what later passes need. The pass with the most arithmetic calls this, to hide the wait."""

    # In a scan. These are right as they stand where a cursor holds one entry of each slice.

    def padded(self, value: T, padding: T) -> T:
        """`value`, with `padding` in any lanes past the end."""
        return value

    def previous(self, value: T, first: T) -> T:
        """For each entry the value of the one before it, and `first` for a slice's first in this cursor."""
        return first

    def running(self, combine: Callable[[T, T], T], value: T, neutral: T) -> T:
        """Each entry's value, combined with those before it in this cursor."""
        return value

    def last(self, value: T) -> T:
        """The value at each slice's last entry in this cursor, as a per-slice value."""
        return value


class Tile:
    """Entries `start` to `start + n` of `count` slices. A per-slice value is a vector with a lane for each.

    Lanes past `count` repeat the last slice.
    """

    def __init__(
        self, block: Block, number: Value, first: Value, count: Value, start: Value, n: Value
    ) -> None:
        self.block, self.number, self.count, self.start, self.n = block, number, count, start, n
        self.lanes = block.variant.lanes
        self.zero = constant(0, block.variant.dtype, self.lanes)
        self.views = {name: view.moved(first * view.across) for name, view in block.views.items()}

    @classmethod
    def each_of(cls, block: Block, start: Value, n: Value, reads: bool, writes: bool) -> Iterator[Tile]:
        """Loop over a block's tiles, whose passes may read streams and write outputs as stated."""
        width = block.geometry.tile_width
        number = Variable(constant(0, "int64"))
        for first in loop(0, block.size, width):
            yield cls(block, number.get(), first, minimum(width, block.size - first), start, n)
            number.set(number.get() + 1)

    def fold(self, reducer: Reducer, step: Callable[[Cursor], Any]) -> Any:
        """A pass that reduces what `step` returns to one state per slice."""
        raise NotImplementedError

    def each(self, step: Callable[[Cursor], None]) -> None:
        """A pass that only stores."""
        self.fold(Together(), step)

    def highest(self, stream: str) -> Value:
        """Each slice's largest entry. Ask before any pass stores."""
        return self.fold(Max(), lambda at: at(stream))

    def output(self, step: Callable[[Cursor], Value]) -> None:
        """The last pass, which gives `y`.

        It may run after other tiles' passes, so `step` must take every value of this tile through its cursor.
        """
        self.each(lambda at: at.store("y", step(at)))

    def scan(self, lanes: int = 0) -> Iterator[Cursor]:
        """A pass in order. Rows must come one to a tile, and only they can take more `lanes` than it has."""
        raise NotImplementedError

    def slices(self) -> list[Value]:
        """The slice in each lane."""
        return [minimum(lane, self.count - 1) for lane in range(self.lanes)]

    def _addresses(self, view: View, position: Value | int) -> list[Pointer]:
        vector = isinstance(position, Value) and position.lanes
        return [
            view.at(slice_, position.lane(lane).to("int64") if vector else position)  # type: ignore[union-attr]
            for lane, slice_ in enumerate(self.slices())
        ]

    def _dense(self, view: View) -> Value:
        return (self.count == self.lanes) & (view.across == view.operand.format.itemsize)

    def take(self, name: str, dtype: str, position: Value | int = 0) -> Value:
        """A per-slice operand's values. `position`, a scalar or per slice, picks among several."""
        view = self.views[name]
        if isinstance(position, Value) and position.lanes:
            return view.operand.format.decode(view.gather(self._addresses(view, position)), dtype)
        raw, dense = Variable(constant(0, view.operand.format.raw, self.lanes)), self._dense(view)
        with when(dense):
            raw.set(view.load(view.at(0, position), self.lanes))
        with when(~dense):
            raw.set(view.gather(self._addresses(view, position)))
        return view.operand.format.decode(raw.get(), dtype)

    def pick(self, stream: str, position: Value) -> Value:
        """Each slice's entry at its own `position`, counted from the slice's beginning."""
        return self.block.reader.read(stream, lambda name, dtype: self.take(name, dtype, position))

    def put(self, name: str, value: Value, position: Value | int = 0) -> None:
        """Write a per-slice result."""
        view = self.views[name]
        raw, dense = view.operand.format.encode(value), self._dense(view)
        with when(dense):
            view.at(0, position).store(raw)
        with when(~dense):
            scatter(raw, self._addresses(view, position))


def tidily(reducer: Reducer, state: Variable[Any], stop: Value, stride: int) -> Iterator[Value]:
    """Loop over the positions of a pass's steps. Long passes are reduced in runs, whose states are merged."""
    if reducer.is_idempotent:
        yield from loop(0, stop, stride)
        return
    run, start = TIDY_EVERY * stride, reducer.start(leaves(state.get())[0].full(0))
    set_aside = Variable(reducer.finish(start))
    for first in loop(0, stop, run):
        with when(first > 0):
            set_aside.set(reducer.tidy(reducer.merge(set_aside.get(), reducer.finish(state.get()))))
            state.set(start)
        yield from loop(first, minimum(first + run, stop), stride)
    with when(stop > run):
        state.set(reducer.merge(set_aside.get(), state.get()))


def accumulate(reducer: Reducer, state: Variable[Any], terms: Any, zero: Value, fresh: Value | None) -> None:
    """Add a step's terms to `state`, in vectors as wide as `zero`. Only `fresh` lanes count."""
    if terms is None:
        return
    if fresh is not None:
        terms = mapped(lambda term, neutral: select(fresh, term, neutral), terms, reducer.neutral(zero))
    state.set(reducer.add(state.get(), split(terms, zero.lanes)))
