"""Empty results, and operands in the shapes that a plan can line up with x."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from idealmax.core.arguments import shape_with_length
from idealmax.core.axes import per_slice_shape
from idealmax.core.numpy_types import named
from idealmax.core.scores import Scores
from idealmax.cpu.binding.arguments import CACHED_RESULTS

Array = NDArray[Any]


def like_x(scores: Scores) -> Array:
    """With x's shape and order in memory."""
    return np.empty_like(scores.x, named(scores.result))


def per_slice(scores: Scores, dtype: str | None = None, keepdims: bool = False) -> Array:
    """A large one follows x's order in memory, as NumPy's sums do, so that it is written in runs."""
    x, shape = scores.x, per_slice_shape(scores.x.shape, scores.axes, keepdims)
    if prod(shape) < CACHED_RESULTS:
        return np.empty(shape, named(dtype or scores.result))
    first = slice(1) if keepdims else 0
    like = x[tuple(first if axis in scores.axes else slice(None) for axis in range(x.ndim))]
    return np.empty_like(like, named(dtype or scores.result))


def with_length(scores: Scores, length: int, dtype: str | None = None) -> Array:
    return np.empty(shape_with_length(scores, length), named(dtype or scores.result))


def along_axis(scores: Scores, per_position: Array) -> Array:
    return per_position.reshape((-1,) + (1,) * (scores.x.ndim - 1 - scores.axes[0]))


def finished(result: Array) -> Any:
    """A per-slice result without axes is a scalar, as NumPy's reductions have it."""
    return result if result.ndim else result[()]
