"""The core's own kernels, on segments that lie in order; and the search for those segments' offsets."""

from __future__ import annotations

from typing import Any, ClassVar

from idealmax.cpu.kernel import Kernel
from idealmax.cpu.kernels import core, gradients
from idealmax.cpu.simd import Variable, loop, maximum, minimum, repeat, select, when, word
from idealmax.cpu.tiles.ragged import Ragged, offset
from idealmax.cpu.tiles.tile import Tile
from idealmax.cpu.variant import Role

_STEP = 64
"""Ids that are compared at a time: a word has a bit for each."""


class _InParts(Kernel):
    """x is one vector. For threads to share it, it is given as several `parts`, each a copy of it."""

    roles: ClassVar[dict[str, Role]] = {
        **dict.fromkeys(("count", "parts"), "scalar"),
        **dict.fromkeys(("part", "offsets", "ordered"), "slice"),
    }
    splits, one_row, longest_panel = False, True, 0

    def bounds(self, tile: Tile, length: Any) -> list[Any]:
        """Of this part's share of `length`."""
        part = tile.take("part", "int64").lane(0)
        return [(part + k) * length // self.scalars["parts"] for k in (0, 1)]


class _Ragged(_InParts):
    def run(self, tile: Tile) -> None:
        """A part takes whole segments. Each counts as a vector more than its entries, to balance the work."""
        count, ends = self.scalars["count"], []
        for bound in self.bounds(tile, tile.n + count * tile.lanes):
            low, high = Variable(word(0)), Variable(count)
            for _ in repeat(lambda low=low, high=high: low.get() < high.get()):  # type: ignore[misc]
                middle = (low.get() + high.get()) >> 1
                early = offset(tile, middle) + middle * tile.lanes < bound
                low.set(select(early, middle + 1, low.get()))
                high.set(select(early, high.get(), middle))
            ends.append(low.get())
        for ragged in Ragged.within(tile, *ends):
            super().run(ragged)


class Softmax(_Ragged, core.Softmax): ...


class LogSoftmax(_Ragged, core.LogSoftmax): ...


class LogSumExp(_Ragged, core.LogSumExp): ...


class SoftmaxGradient(_Ragged, gradients.SoftmaxGradient): ...


class LogSoftmaxGradient(_Ragged, gradients.LogSoftmaxGradientFromLogits): ...


class LogSumExpGradient(_Ragged, gradients.LogSumExpGradient): ...


class Offsets(_InParts):
    """x holds ids below `count`. If every part finds them `ordered`, `offsets` says where each one begins."""

    def run(self, tile: Tile) -> None:
        ids, offsets, (start, stop) = tile.views["x"], tile.views["offsets"], self.bounds(tile, tile.n)
        form, ordered, first = ids.operand.format, Variable(start >= 0), Variable(maximum(start, 1))

        def id_at(position: Any) -> Any:
            return form.decode(ids.load(ids.at(0, position)), "int64")

        def begin(previous: Any, current: Any, position: Any) -> None:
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
