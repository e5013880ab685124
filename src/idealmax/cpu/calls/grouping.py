"""How a call's entries are grouped for the kernels in `kernels/ragged.py`, and how threads share them."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from idealmax.core.axes import Shape
from idealmax.core.scores import Scores
from idealmax.cpu.binding.recipe import Fit, Source
from idealmax.cpu.declared import Declared, Given, Launch
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.kernels import ragged
from idealmax.cpu.launch import Arrays, launch
from idealmax.cpu.results import Array, New

MOST_PARTS = 64
LEAST_PART = 16384
"""Entries enough to pay for a thread's share."""
LONGEST_GATHERED = 64
"""Slices of up to this length are taken together even if they are not neighbours in memory."""
_SAMPLES = 16


def as_scores(ids: Array) -> Scores:
    """For a kernel whose x is the ids."""
    return Scores(ids, (0,), None, False, None, None, "float64", "float64")


def launch_in_parts(kernel: type[Kernel], scores: Scores, offsets: Array, arrays: Arrays) -> None:
    """For a vector x. Operands with a value per segment have them along its axis."""
    x, count = scores.x, len(offsets) - 1
    parts = max(1, min(MOST_PARTS, (len(x) + 8 * count) // LEAST_PART))
    copies = scores._replace(x=np.broadcast_to(x, (parts, len(x))) if parts > 1 else x[None], axes=(1,))
    given = {name: array[None] if array.ndim == 1 else array for name, array in arrays.items()}
    launch(kernel, copies, {"offsets": offsets[None], "count": np.array(count)} | _parts(parts) | given)


@lru_cache(MOST_PARTS)
def _parts(parts: int) -> Arrays:
    return {"parts": np.array(parts), "part": np.arange(parts)[:, None]}


def offsets_of(ids: Array, count: int) -> Array | None:
    """Where each of `count` segments begins among contiguous ids below `count`. None if unsorted."""
    samples = ids[:: len(ids) // _SAMPLES + 1].tolist()
    if samples != sorted(samples):
        return None
    offsets, ordered = np.empty(count + 1, np.int64), np.ones((MOST_PARTS, 1), bool)
    launch_in_parts(ragged.Offsets, as_scores(ids), offsets, {"ordered": ordered})
    return offsets if ordered.all() else None


@Declared
def sort(offsets: int, wide: bool) -> Launch:
    """Of ids: their positions in sorted order, and that many `offsets` into those."""
    dtype, count = "int64" if wide else "int32", Given(0, Fit.CHECKED, Source.COUNT)
    return Launch(
        ragged.Sort, {"count": count, "order": New(Fit.ENTRIES, dtype), "offsets": New(Fit.COUNTED, dtype)}
    )


@lru_cache(256)
def neighbours_axis(shape: Shape, strides: Shape | None, axis: int) -> int | None:
    """The axis whose slices go together, if any do. Without strides, x is in C's order.

    It is the one that the plan runs across: the last of those with the smallest stride, unless that is 0.
    """
    steps = [abs(stride) for stride in strides] if strides else range(len(shape), 0, -1)
    others = [a for a, size in enumerate(shape) if a != axis and size > 1 and steps[a]]
    across = min(reversed(others), key=steps.__getitem__, default=None)
    if across is None or (steps[across] > steps[axis] and shape[axis] > LONGEST_GATHERED):
        return None
    return across


def lanes_for(slices: int) -> int:
    return min(max(1 << (slices - 1).bit_length(), min(ragged.LANES)), max(ragged.LANES))


@lru_cache(16)
def duties(slices: int, shares: int, across: int, axis: int, ndim: int) -> Array:
    """The kernel's operand. Neighbours' duties are spread evenly among them, as the threads' tasks are."""
    lanes = lanes_for(slices)

    def among(width: int) -> list[ragged.Duty[int]]:
        dealt = min(shares, width)
        has_one = [back * dealt // width != (back - 1) * dealt // width for back in range(width)]
        return [
            ragged.Duty(width * has_one[back], back, back * dealt // width, dealt) for back in range(width)
        ]

    table = np.tile(np.array(among(lanes), np.int8), (slices // lanes, 1))
    if slices % lanes:
        table = np.concatenate([table, np.array(among(slices % lanes), np.int8)])
    return np.moveaxis(table.reshape(table.shape + (1,) * (ndim - 2)), (0, 1), (across, axis))
