"""The core's own kernels, on segments that offsets bound; and the kernels that find those offsets."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import ClassVar, Generic, NamedTuple

from idealmax.cpu.kernel import Kernel
from idealmax.cpu.kernels import core, gradients
from idealmax.cpu.simd import Value, Variable, loop, maximum, minimum, repeat, select, when, word
from idealmax.cpu.tiles.across import Across, Neighbours
from idealmax.cpu.tiles.ragged import REGISTERS, Ragged, integer_at
from idealmax.cpu.tiles.tile import Fetch, Tile
from idealmax.cpu.tiles.view import View
from idealmax.cpu.variant import N, Role, Variant

LANES = {4: "4 lanes", 8: "8 lanes", 16: "16 lanes"}
"""The flags of a launch that takes neighbouring slices together."""
TILE_ENTRIES = 4096
"""A tile of long segments has fewer of them, so that its passes meet in the first-level cache."""
_SEGMENT_COST = 16
"""Beside its entries, a segment takes as long as this many more."""
_STEP = 64
"""Ids that are compared at a time: a word has a bit for each."""


class Duty(NamedTuple, Generic[N]):
    """One of several equal shares of the segments, in some neighbouring slices."""

    width: N
    """The number of those slices, or 0 if there is nothing to do."""
    back: N
    """How many of them come before the slice that has this duty."""
    share: N
    shares: N


class _Whole(Kernel):
    """It gets one whole slice at a time. Threads share a vector as several `parts`, each a copy of it."""

    roles: ClassVar[dict[str, Role]] = {
        **dict.fromkeys(("count", "parts"), "scalar"),
        **dict.fromkeys(("part", "offsets", "order", "ordered", "duties"), "slice"),
    }
    splits, one_row, longest_panel = False, True, 0


class _InSegments(_Whole):
    """Runs the steps of the kernel that it is mixed with on each of `count` segments, as if it were a slice.

    Either x is one vector, whose segments lie in order. Or its positions are taken in a given `order`, in
    neighbouring slices at once. The driver still gives out single slices, whose `duties` say what is to do.
    """

    def __init__(self, variant: Variant, scalars: dict[str, Value]) -> None:
        self.lanes = next((lanes for lanes, flag in LANES.items() if flag in variant.flags), 0)
        super().__init__(variant._replace(stashes=variant.stashes and not self.lanes), scalars)

    def run(self, tile: Tile) -> None:
        if not self.lanes:
            share = integer_at(tile.views["part"], 0), self.scalars["parts"]
            for first, count in self._tiles(tile, *share, REGISTERS * tile.lanes, 1):
                self.work(Ragged(tile, first, count))
            return
        duties, segments = tile.views["duties"], max(REGISTERS * tile.lanes // self.lanes, 1)
        alone = word(0) == duties.across  # the plan runs across another axis, so each slice does for itself
        with when(alone | (integer_at(duties, 0) > 0), likely=False):
            given = Duty(*(integer_at(duties, field) for field in range(len(Duty._fields))))
            duty = Duty(*(select(alone, a, b) for a, b in zip(Duty(1, 0, 0, 1), given, strict=True)))
            neighbours = Neighbours(tile, duty.back, duty.width, self.lanes)
            for first, count in self._tiles(tile, duty.share, duty.shares, segments, self.lanes):
                self.work(Across(neighbours, first, count, segments))

    def work(self, tile: Tile) -> None:
        super().run(tile)

    def _tiles(
        self, whole: Tile, share: Value, shares: Value, most: int, lanes: int
    ) -> Iterator[tuple[Value, Value]]:
        """Loop over a share of the work: each tile's first segment, and how many it has."""
        offsets, segments, extra = whole.views["offsets"], self.scalars["count"], _SEGMENT_COST // lanes
        work = whole.n + segments * extra
        start, stop = (_segment_at(offsets, segments, extra, (share + k) * work // shares) for k in (0, 1))
        first, count = Variable(start), Variable(start)

        def is_too_long() -> Value:
            positions = integer_at(offsets, first.get() + count.get()) - integer_at(offsets, first.get())
            return (positions > TILE_ENTRIES // lanes) & (count.get() > 1)

        for _ in repeat(lambda: first.get() < stop):
            count.set(minimum(stop - first.get(), most))
            for _ in repeat(is_too_long):
                count.set(count.get() >> 1)
            yield first.get(), count.get()
            first.set(first.get() + count.get())


def _segment_at(offsets: View, count: Value, extra: int, work: Value) -> Value:
    """By bisection, the first segment with that much `work` before it, where each costs an `extra`."""
    low, high = Variable(word(0)), Variable(select(work > 0, count, 0))
    for _ in repeat(lambda: low.get() < high.get()):
        middle = (low.get() + high.get()) >> 1
        early = integer_at(offsets, middle) + middle * extra < work
        low.set(select(early, middle + 1, low.get()))
        high.set(select(early, high.get(), middle))
    return low.get()


class Softmax(_InSegments, core.Softmax): ...


class LogSoftmax(_InSegments, core.LogSoftmax): ...


class LogSumExp(_InSegments, core.LogSumExp): ...


class LogSoftmaxGradient(_InSegments, gradients.LogSoftmaxGradientFromLogits): ...


class LogSumExpGradient(_InSegments, gradients.LogSumExpGradient): ...


class _FromOutput(gradients.SoftmaxGradient):
    def read(self, stream: str, fetch: Fetch) -> Value:
        return fetch("y" if stream == "x" else stream, self.dtype)


class SoftmaxGradient(Softmax):
    """The softmax, and then its gradient in its place. So the result must have the working type."""

    def work(self, tile: Tile) -> None:
        super().work(tile)
        gradient = _FromOutput(self.variant, self.scalars)
        tile.block = tile.block._replace(reader=gradient)
        gradient.run(tile)


class Sort(_Whole):
    """A counting sort of the ids in x: their positions' `order`, and `count` offsets, the last of them n."""

    def run(self, tile: Tile) -> None:
        ids, offsets, order = (tile.views[name] for name in ("x", "offsets", "order"))

        def advance(position: Value) -> Value:
            before = integer_at(offsets, number := integer_at(ids, position) + 1)
            offsets.at(0, number).store((before + 1).to(offsets.operand.format.raw))
            return before

        total, zero = Variable(word(0)), word(0).to(offsets.operand.format.raw)
        for number in loop(0, self.scalars["count"]):
            offsets.at(0, number).store(zero)
        for position in loop(0, tile.n):
            advance(position)
        for number in loop(0, self.scalars["count"]):  # from each one's length to its beginning
            length = integer_at(offsets, number)
            offsets.at(0, number).store(total.get().to(zero.dtype))
            total.set(total.get() + length)
        for position in loop(0, tile.n):  # and from there to its end, where the next one begins
            order.at(0, advance(position)).store(position.to(zero.dtype))


class Offsets(_Whole):
    """x holds ids below `count`. If every part finds them `ordered`, `offsets` says where each one begins."""

    def run(self, tile: Tile) -> None:
        ids, offsets, part = tile.views["x"], tile.views["offsets"], integer_at(tile.views["part"], 0)
        start, stop = ((part + k) * tile.n // self.scalars["parts"] for k in (0, 1))
        ordered, first, id_at = Variable(start >= 0), Variable(maximum(start, 1)), partial(integer_at, ids)

        def begin(previous: Value, current: Value, position: Value) -> None:
            """The ids in between are unused, and begin there too."""
            ordered.set(ordered.get() & (previous <= current))
            for number in loop(previous + 1, select(ordered.get(), current + 1, 0)):
                offsets.at(0, number).store(position)

        with when(start == 0):
            begin(word(-1), id_at(0), start)
        for _ in repeat(lambda: ordered.get() & (first.get() + _STEP <= stop)):
            earlier, later = (ids.load(ids.at(0, first.get() - k), _STEP) for k in (1, 0))
            changes = Variable((earlier != later).flags())
            for _ in repeat(lambda changes=changes: changes.get() != 0):  # type: ignore[misc]
                position = first.get() + changes.get().lowest_bit()
                begin(id_at(position - 1), id_at(position), position)
                changes.set(changes.get() & (changes.get() - 1))
            first.set(first.get() + _STEP)
        for position in loop(first.get(), minimum(stop, first.get() + _STEP)):
            begin(id_at(position - 1), id_at(position), position)
        with when(stop == tile.n):
            begin(id_at(stop - 1), self.scalars["count"], stop)
        tile.views["ordered"].at(0, 0).store(ordered.get().to("int8"))
