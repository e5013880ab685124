"""How a call's entries are grouped for the kernels in `kernels/ragged.py`, and how threads share them."""

from __future__ import annotations

from functools import lru_cache
from math import inf
from typing import NamedTuple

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
FEWEST_NEIGHBOURS, LONGEST_FOR_FEWER = 4, 1024
"""Fewer slices leave lanes empty, and are faster in tables unless they are no longer than this."""
LONGEST_GATHERED, LONGEST_SCATTERED = 8192, 2048
"""Slices that are not neighbours in memory go together while they stay in the caches: if read, if written."""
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


class Together(NamedTuple):
    """How a kernel takes the `slices` along the axis `across`: `lanes` at a time, each lot in `shares`."""

    slices: int
    lanes: int
    shares: int
    across: int
    axis: int
    ndim: int


def together(shape: Shape, strides: Shape | None, axis: int, writes: bool) -> Together | None:
    """None if the slices are better taken one by one. Without strides, x is in C's order."""
    steps, across, least = strides or range(len(shape), 0, -1), None, inf
    for other, size in enumerate(shape):  # the plan runs across the last of those with the smallest step
        if size > 1 and other != axis and 0 < abs(steps[other]) <= least:
            across, least = other, abs(steps[other])
    if across is None:
        return None
    n, slices, longest = shape[axis], shape[across], LONGEST_SCATTERED if writes else LONGEST_GATHERED
    if (slices < FEWEST_NEIGHBOURS and n > LONGEST_FOR_FEWER) or (n > longest and least > abs(steps[axis])):
        return None
    for lanes in ragged.LANES:
        if lanes >= slices:
            break
    shares = 1 << ((n * lanes // LEAST_PART or 1).bit_length() - 1)
    return tuple.__new__(Together, (slices, lanes, min(shares, lanes), across, axis, len(shape)))


@lru_cache(32)
def duties(how: Together) -> Array:
    """The kernel's operand."""
    whole, left = divmod(how.slices, how.lanes)
    table = np.tile(_duties(how.lanes, how.shares), (whole, 1))
    table = np.concatenate([table, _duties(left, how.shares)]) if left else table
    return np.moveaxis(table.reshape(table.shape + (1,) * (how.ndim - 2)), (0, 1), (how.across, how.axis))


def _duties(width: int, shares: int) -> Array:
    """For each of some neighbours. The duties are spread evenly among them, as the threads' tasks are."""
    shares = min(shares, 1 << (width.bit_length() - 1))  # a power of two, which threads divide evenly
    share = (back := np.arange(width)) * shares // width
    first = share != (back - 1) * shares // width
    return np.stack(np.broadcast_arrays(*ragged.Duty(width * first, back, share, shares)), 1).astype(np.int8)
