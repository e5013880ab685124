"""How a call's entries are grouped for the kernels in `kernels/ragged.py`, and how threads share them."""

from __future__ import annotations

from functools import lru_cache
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


@lru_cache(64)
def together(shape: Shape, strides: Shape | None, axis: int, writes: bool) -> Together | None:
    """None if the slices are better taken one by one. Without strides, x is in C's order."""
    steps = [abs(stride) for stride in strides] if strides else range(len(shape), 0, -1)
    others = [a for a, size in enumerate(shape) if a != axis and size > 1 and steps[a]]
    if not others:
        return None
    across = min(reversed(others), key=steps.__getitem__)  # the axis that the plan runs across
    n, slices, gathered = shape[axis], shape[across], steps[across] > steps[axis]
    longest = LONGEST_SCATTERED if writes else LONGEST_GATHERED
    if (slices < FEWEST_NEIGHBOURS and n > LONGEST_FOR_FEWER) or (gathered and n > longest):
        return None
    lanes = next((lanes for lanes in ragged.LANES if lanes >= slices), max(ragged.LANES))
    shares = 1 << (max(n * lanes // LEAST_PART, 1).bit_length() - 1)
    return Together(slices, lanes, min(shares, lanes), across, axis, len(shape))


@lru_cache(8)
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
