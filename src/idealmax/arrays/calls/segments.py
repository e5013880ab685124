"""The segment functions and their gradients. `name` is the backend's."""

from __future__ import annotations

from typing import Any

from idealmax.arrays.calls import operands
from idealmax.arrays.library import Library
from idealmax.rules import arguments
from idealmax.rules.scores import Array, Scores

_MOST_SEGMENTS = 2**63 - 1


def _segments(library: Library, scores: Scores, ids: Any, num_segments: Any) -> tuple[Array, int]:
    shape = (arguments.slice_length(scores),)
    ids = operands.integers(library, scores, "segment_ids", ids)
    arguments.check_shape("segment_ids", ids.shape, shape, operands.PER_POSITION)
    extremes = library.extremes(ids)
    if num_segments is not None:
        count = arguments.count("num_segments", num_segments)
    elif extremes is None and shape[0]:
        raise ValueError("num_segments is needed where the values of segment_ids cannot be read")
    else:
        count = int(extremes[1]) + 1 if extremes else 0
    count = min(count, _MOST_SEGMENTS)
    if extremes:
        arguments.check_range("segment_ids", *extremes, count, "the number of segments")
    return library.dense(ids, "int64", shape), count


def forward(library: Library, scores: Scores, name: str, ids: Any, num_segments: Any) -> Array:
    return getattr(library.backend(scores), name)(scores, *_segments(library, scores, ids, num_segments))


def gradient(library: Library, scores: Scores, name: str, dy: Any, ids: Any, num_segments: Any) -> Array:
    ids, count = _segments(library, scores, ids, num_segments)
    reduces = name == "grad_segment_logsumexp"
    shape = arguments.shape_with_length(scores, count) if reduces else scores.x.shape
    dy = operands.full_dy(library, scores, dy, shape)
    return getattr(library.backend(scores, dy), name)(scores, dy, ids, count)
