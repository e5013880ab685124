"""The segment functions and their gradients."""

from __future__ import annotations

from math import isqrt

import numpy as np

from idealmax.core.scores import Scores
from idealmax.cpu.binding.recipe import Fit
from idealmax.cpu.kernels import segments
from idealmax.cpu.launch import Arrays, is_traced, launch
from idealmax.cpu.results import LIKE_X, Array, New, along_axis
from idealmax.cpu.tiles.table import Table

MOST_PARTS = 16
LEAST_PART = 16384
"""Entries enough to pay for a launch per stage."""
MOST_IDS_PER_ENTRY = 4
"""Up to here, walking the tables' unused rows costs no more than sorting the ids."""


def _launch(
    kernel: type[segments.Segments], scores: Scores, ids: Array, count: int, arrays: Arrays, *flags: str
) -> Arrays:
    if is_traced(scores):  # no one has seen the ids, and one out of range must not lead outside the tables
        ids = ids.clip(0, count - 1)
    arrays |= {"ids": along_axis(scores, ids), "count": np.array(count)}
    x, room = scores.x, Table.bytes_for(count, kernel.row_bytes)
    # Each part merges all parts' tables, which should stay less work than its entries.
    parts = min(MOST_PARTS, len(ids) // LEAST_PART, isqrt(len(ids) // count)) & -2
    if x.size > len(ids) or not parts or is_traced(scores):
        return launch(kernel, scores, arrays, *flags, room=room)
    results = {name: item.allocate(scores) for name, item in arrays.items() if type(item) is New}
    arrays |= results
    leading = (parts,) + (1,) * x.ndim
    tables = np.empty((parts, room), np.uint8)[:, 0].reshape(leading)
    arrays |= {"parts": np.array(parts), "part": np.arange(parts).reshape(leading), "tables": tables}
    arrays |= {name: arrays[name][None] for name in ("totals", "seeds") if name in arrays}
    copies = scores._replace(x=np.broadcast_to(x, (parts, *x.shape)), axes=(scores.axes[0] + 1,))
    for stage in segments.STAGES:
        launch(kernel, copies, arrays, *flags, stage)
    return results


def _renumbered(scores: Scores, ids: Array, count: int) -> tuple[Array, int, Array | None]:
    """Each id takes a row of the tables. If most are unused: new ids, their count, and the old ids in use."""
    if count <= MOST_IDS_PER_ENTRY * len(ids) or is_traced(scores):
        return ids, count, None
    used, ids = np.unique(ids, return_inverse=True)
    return ids, len(used), used


def _map(
    kernel: type[segments.Segments], scores: Scores, ids: Array, count: int, arrays: Arrays, *flags: str
) -> Array:
    ids, count, used = _renumbered(scores, ids, count)
    if used is not None and "seeds" in arrays:
        arrays = {"seeds": arrays["seeds"][_along(scores, used)]}
    return _launch(kernel, scores, ids, count, arrays | {"y": LIKE_X}, *flags)["y"]


def _along(scores: Scores, positions: Array) -> tuple[slice | Array, ...]:
    return (*[slice(None)] * scores.axes[0], positions)


def segment_softmax(scores: Scores, ids: Array, count: int) -> Array:
    return _map(segments.SegmentSoftmax, scores, ids, count, {})


def segment_log_softmax(scores: Scores, ids: Array, count: int) -> Array:
    return _map(segments.SegmentLogSoftmax, scores, ids, count, {})


def segment_logsumexp(scores: Scores, ids: Array, count: int) -> Array:
    ids, rows, used = _renumbered(scores, ids, count)
    totals = _launch(segments.SegmentLogSumExp, scores, ids, rows, {"totals": New(Fit.COUNTED, length=rows)})[
        "totals"
    ]
    if used is None:
        return totals
    everything = New(Fit.COUNTED, length=count).allocate(scores)
    everything.fill(-np.inf)
    everything[_along(scores, used)] = totals
    return everything


def grad_segment_softmax(scores: Scores, dy: Array, ids: Array, count: int) -> Array:
    return _map(segments.SegmentGradient, scores, ids, count, {"dy": dy}, "softmax")


def grad_segment_log_softmax(scores: Scores, dy: Array, ids: Array, count: int) -> Array:
    return _map(segments.SegmentGradient, scores, ids, count, {"dy": dy})


def grad_segment_logsumexp(scores: Scores, dy: Array, ids: Array, count: int) -> Array:
    return _map(segments.SegmentLogSumExpGradient, scores, ids, count, {"seeds": dy})
