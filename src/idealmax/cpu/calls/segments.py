"""The segment functions and their gradients."""

from __future__ import annotations

import numpy as np

from idealmax.cpu.calls.results import Array, along_axis, like_x, with_length
from idealmax.cpu.kernels import segments
from idealmax.cpu.launch import Arrays, launch
from idealmax.cpu.tiles.table import Table
from idealmax.rules.scores import Scores


def _launch(
    kernel: type[segments.Segments], scores: Scores, ids: Array, count: int, arrays: Arrays, *flags: str
) -> None:
    arrays |= {"ids": along_axis(scores, ids), "count": np.array(count)}
    launch(kernel, scores, arrays, *flags, room=Table.bytes_for(count, 8 * segments.COLUMNS))


def _map(
    kernel: type[segments.Segments], scores: Scores, ids: Array, count: int, arrays: Arrays, *flags: str
) -> Array:
    if (
        count > 4 * len(ids) and "seeds" not in arrays
    ):  # most ids are unused, and would each take a row of the table
        used, ids = np.unique(ids, return_inverse=True)
        count = len(used)
    _launch(kernel, scores, ids, count, arrays | {"y": (y := like_x(scores))}, *flags)
    return y


def segment_softmax(scores: Scores, ids: Array, count: int) -> Array:
    return _map(segments.SegmentSoftmax, scores, ids, count, {})


def segment_log_softmax(scores: Scores, ids: Array, count: int) -> Array:
    return _map(segments.SegmentLogSoftmax, scores, ids, count, {})


def segment_logsumexp(scores: Scores, ids: Array, count: int) -> Array:
    _launch(segments.SegmentLogSumExp, scores, ids, count, {"totals": (totals := with_length(scores, count))})
    return totals


def grad_segment_softmax(scores: Scores, dy: Array, ids: Array, count: int) -> Array:
    return _map(segments.SegmentGradient, scores, ids, count, {"dy": dy}, "softmax")


def grad_segment_log_softmax(scores: Scores, dy: Array, ids: Array, count: int) -> Array:
    return _map(segments.SegmentGradient, scores, ids, count, {"dy": dy}, "log_softmax")


def grad_segment_logsumexp(scores: Scores, dy: Array, ids: Array, count: int) -> Array:
    return _map(segments.SegmentGradient, scores, ids, count, {"seeds": dy}, "logsumexp")
