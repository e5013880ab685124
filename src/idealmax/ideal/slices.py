"""A call's slices as the rows of a matrix, which is how both references read them."""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from idealmax.core.axes import Shape, per_slice_shape
from idealmax.core.scores import Scores

FUNCTIONS = ("softmax", "log_softmax", "logsumexp")


def check_function(function: str) -> None:
    if function not in FUNCTIONS:
        raise ValueError(f"function must be one of {', '.join(FUNCTIONS)}, not {function!r}")


class Slices(NamedTuple):
    """`x` holds a slice per row: `x + bias` in the working type, and −inf at every dead entry.

    `scale` is a column of θ, or of temperatures if `reciprocal`.
    """

    x: NDArray[Any]
    scale: NDArray[np.float64]
    reciprocal: bool


def as_slices(scores: Scores) -> Slices:
    x = scores.x.astype(scores.work, copy=False)
    if scores.bias is not None:
        with np.errstate(all="ignore"):
            x = x + scores.bias.astype(scores.work)
    if (kept := scores.kept) is not None:
        x = np.where(kept, x, -np.inf)
    scale = 1.0 if scores.scale is None else scores.scale
    if np.any(scale < 0):
        x = np.where((scale < 0) & (x == np.inf), -np.inf, x)
    per_slice = np.broadcast_to(scale, per_slice_shape(x.shape, scores.axes, True))
    return Slices(to_rows(x, scores.axes), per_slice.reshape(-1, 1), scores.reciprocal)


def to_rows(x: NDArray[Any], axes: tuple[int, ...]) -> NDArray[Any]:
    rows, n = prod(per_slice_shape(x.shape, axes)), prod(x.shape[a] for a in axes)
    return np.moveaxis(x, axes, range(-len(axes), 0)).reshape(rows, n)


def from_rows(rows: NDArray[Any], shape: Shape, axes: tuple[int, ...], function: str) -> NDArray[Any]:
    """Lay out one row per slice as `function` lays out its result for an input of `shape`."""
    kept = per_slice_shape(shape, axes)
    if function == "logsumexp":
        return rows.reshape(kept)
    return np.moveaxis(rows.reshape(kept + tuple(shape[a] for a in axes)), range(-len(axes), 0), axes)
