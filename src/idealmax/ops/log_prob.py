"""log_prob. The score options are those of `softmax`."""

from __future__ import annotations

from math import inf, nan
from typing import Any

import numpy as np

from idealmax.adapters.dispatch import apply
from idealmax.core import arguments as checks
from idealmax.core.axes import LAST, UNSET, along
from idealmax.core.chunks import Axes, Chunk, Summary, entries_at, state_of
from idealmax.core.library import SLICE_LENGTH, Call
from idealmax.core.op import PER_SLICE, Argument, Op, Rule
from idealmax.core.point import Point
from idealmax.core.rows import Rows
from idealmax.core.scores import Array, Scores
from idealmax.core.space import quiet
from idealmax.core.state import (
    log_probabilities,
)
from idealmax.core.theta import Theta
from idealmax.ops.chunks import summary_of


def log_prob(
    x: Array,
    index: int | Array,
    axis: int = LAST,
    *,
    dim: int = UNSET,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`log_softmax` at one `index` per slice, with its bound. A dead entry gives −inf.

    `index` has x's shape without `axis`, or is one int. A negative or too large one is an `IndexError`.

    >>> log_prob([[0.0, 0.0], [2.0, 0.0]], [1, 0]).round(4)
    array([-0.6931, -0.1269])
    """
    return apply(LOG_PROB, (x, along(axis, dim), theta, temperature, where, bias, dtype, index))


class LogProb(Op):
    name, result, one_axis = "log_prob", PER_SLICE, True
    own = (Argument("index", "Tensor", Rule.SLICES),)

    def check(self, call: Call, *own: Any) -> tuple[Any, ...]:
        (index,) = own
        if type(index) is int:  # it may be too large for any array
            checks.check_range("index", index, index, call.n, SLICE_LENGTH)
        index = call.integers("index", index)
        if index.ndim:
            checks.check_shape("index", index.shape, call.slices, "one value per slice")
        return (call.library.indices("index", index, call.slices, call.n, None)[0],)

    @quiet
    def formula(self, scores: Scores, index: Array) -> Array:
        rows = Rows(scores)
        return rows.per_slice(rows.space.cast(0 - rows.surprise(one_hot(rows, index)), scores.work))

    @quiet
    def gradient(self, scores: Scores, dy: Array, index: Array) -> Array:
        rows = Rows(scores)
        return rows.gradient(rows.real_column(dy) * rows.through_log(one_hot(rows, index)))

    def derivative(self, at: Point, dy: Array, index: Array) -> Array:
        return at.through_log(at.xp.where(at.at_index(index), at.column(dy), 0.0))

    def summarise(self, scores: Scores, chunk: Chunk, index: Array) -> Summary:
        """With the entry at `index` if this chunk has it, else −inf."""
        summary, (local, inside) = summary_of(scores), chunk.local(scores, index)
        entries = entries_at(scores, local) if scores.x.shape[scores.axes[0]] else summary["peak"]
        return summary | {"entry": np.where(inside, entries, -inf)}

    def merge(self, parts: Summary, whole: Summary, axes: Axes, theta: Theta, *own: Any) -> Summary:
        return {"entry": parts["entry"].max(axes, keepdims=True)}

    def conclude(self, summary: Summary, theta: Theta, *own: Any) -> Array:
        return log_probabilities(summary["entry"], state_of(summary), theta)


LOG_PROB = LogProb()


def one_hot(rows: Rows, index: Array) -> Array:
    """NaN for an index out of range, which comes here only if it is ignored or could not be checked."""
    index = rows.space.cast(rows.column(index), "int64")
    hot = rows.space.cast(rows.space.arange(rows.n) == index)
    return rows.xp.where((index < 0) | (index >= rows.n), nan, hot)
