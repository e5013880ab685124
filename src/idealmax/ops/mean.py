"""logmeanexp. The score options are those of `softmax`."""

from __future__ import annotations

from math import inf, prod
from typing import Any

import numpy as np

from idealmax.adapters.dispatch import apply
from idealmax.core.axes import LAST, UNSET, Axis, along, per_slice_shape
from idealmax.core.chunks import Axes, Chunk, Summary, state_of
from idealmax.core.scores import Array, Scores
from idealmax.core.space import Space, quiet
from idealmax.core.state import State, load, summarise
from idealmax.core.theta import Theta
from idealmax.ops.chunks import summary_of
from idealmax.ops.softmax import LogSumExp


def logmeanexp(
    x: Array,
    axis: Axis = LAST,
    *,
    dim: Axis = UNSET,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
    keepdims: bool = False,
) -> Array:
    """`log mean exp(s)` over the entries that `where` includes. One of −inf counts; none at all gives −inf.

    The error is at most 4 ULP of 1, the result or the highest score, whichever is largest in magnitude.

    >>> logmeanexp([[1000.0, 1000.0, 7.0], [0.0, -inf, 7.0]], where=[True, True, False]).round(3).tolist()
    [1000.0, -0.693]
    """
    return apply(LOGMEANEXP, (x, along(axis, dim), theta, temperature, where, bias, dtype, bool(keepdims)))


class LogMeanExp(LogSumExp):
    """The count is a constant, so the gradient is logsumexp's."""

    name, takes_out = "logmeanexp", False

    @quiet
    def formula(self, scores: Scores, keepdims: bool) -> Array:
        x, theta = load(scores)
        space, shape = theta.space, per_slice_shape(tuple(x.shape), scores.axes, keepdims)
        result = _finish(summarise(x, scores.axes, theta), space.floats(_count(space.xp, scores)), theta)
        return space.result(result, scores.result, shape)

    def summarise(self, scores: Scores, chunk: Chunk, *own: Any) -> Summary:
        summary, xp = summary_of(scores), Space(scores.x, scores.work).xp  # NumPy 1.26 itself has no `astype`
        return summary | {"count": np.broadcast_to(_count(xp, scores), summary["peak"].shape)}

    def merge(self, parts: Summary, whole: Summary, axes: Axes, theta: Theta, *own: Any) -> Summary:
        return {"count": parts["count"].sum(axes, keepdims=True)}

    def conclude(self, summary: Summary, theta: Theta, keepdims: bool) -> Array:
        return _finish(state_of(summary), summary["count"], theta)


LOGMEANEXP = LogMeanExp()


def _count(xp: Any, scores: Scores) -> Array | int:
    if (kept := scores.kept) is None:
        return prod(scores.x.shape[axis] for axis in scores.axes)
    return xp.sum(xp.astype(xp.broadcast_to(kept, scores.x.shape), xp.int8), axis=scores.axes, keepdims=True)


def _finish(state: State, count: Array, theta: Theta) -> Array:
    xp, (score, score_low) = theta.space.xp, theta.score(state.peak)
    return xp.where(state.peak == -inf, -inf, score + (xp.log((1 + state.rest) / count) + score_low))
