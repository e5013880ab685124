"""Slices that come as NumPy chunks. Each chunk is summarised, and the summaries merge.

A summary is a dict of arrays with x's axes, the reduced ones at length 1. Beside the state's `peak` and
`rest` it holds an op's answer for that part of the slice alone. A merge weighs the parts by their share of
the whole. It works in a wider type, so that the number of chunks adds nothing to the error.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from idealmax.core.axes import per_slice_shape
from idealmax.core.op import Arguments, Op
from idealmax.core.scores import Array, Scores
from idealmax.core.space import Space
from idealmax.core.state import State, load, log_probabilities, merge
from idealmax.core.theta import Theta

Summary = dict[str, Array]
Axes = tuple[int, ...]


class Chunk(NamedTuple):
    """Where a chunk starts along the first reduced axis, and that axis's whole length."""

    start: int
    n: int

    def local(self, scores: Scores, index: Array) -> tuple[Array, Array]:
        """An index per slice as a position in this chunk (0 if it lies elsewhere), and whether it is one."""
        index = np.broadcast_to(index, per_slice_shape(scores.x.shape, scores.axes))
        local = np.expand_dims(index - self.start, scores.axes)
        inside = (local >= 0) & (local < scores.x.shape[scores.axes[0]])
        return np.where(inside, local, 0), inside


def wide_type(work: str) -> np.dtype[Any]:
    return np.dtype(np.float64 if work == "float32" else np.longdouble)


def wide_theta(scale: float | Array | None, reciprocal: bool, work: str) -> Theta:
    """θ for the functions of `state`, which then work in the wide type."""
    return Theta(Space(np.empty(0), wide_type(work).name), scale, reciprocal)


def state_of(summary: Summary, suffix: str = "") -> State:
    return State(summary["peak" + suffix], summary["rest" + suffix])


def merged(op: Op, summaries: Sequence[Summary], axes: Axes, theta: Theta, settings: Arguments) -> Summary:
    """One summary for neighbouring chunks. `settings` are the own arguments, with None for each array."""
    parts = {name: np.concatenate([summary[name] for summary in summaries], axes[0]) for name in summaries[0]}
    whole = merge(state_of(parts), axes, theta)._asdict()
    return whole | op.merge(parts, whole, axes, theta, *settings)


def log_shares(parts: State, whole: State, theta: Theta) -> Array:
    """The log of each part's probability."""
    return np.minimum(log_probabilities(parts.peak, whole, theta) + np.log1p(parts.rest), 0)


def times(weight: Array, values: Array) -> Array:
    """The product, where 0·inf is 0."""
    return np.where((weight == 0) & ~np.isnan(values), 0, weight * values)


def entries_at(scores: Scores, indices: Array) -> Array:
    """`load` at `indices` along the axis alone."""
    picked: dict[str, Any] = {
        name: np.take_along_axis(np.broadcast_to(array, scores.x.shape), indices, scores.axes[0])
        for name in ("x", "where", "bias", "masked")
        if (array := getattr(scores, name)) is not None
    }
    return load(scores._replace(**picked))[0].astype(wide_type(scores.work))
