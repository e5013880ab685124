"""top_k. The score options are those of `softmax`."""

from __future__ import annotations

from math import inf
from typing import Any, NamedTuple

import numpy as np

from idealmax.adapters.dispatch import apply
from idealmax.adapters.numpy import NUMPY
from idealmax.core import arguments as checks
from idealmax.core.axes import LAST, UNSET, along
from idealmax.core.chunks import Axes, Chunk, Summary, entries_at, state_of
from idealmax.core.library import Call
from idealmax.core.op import Argument, Op, Result, Rule
from idealmax.core.point import Point
from idealmax.core.rows import Rows
from idealmax.core.scores import Array, Scores
from idealmax.core.space import quiet
from idealmax.core.state import log_probabilities, probabilities
from idealmax.core.theta import Theta
from idealmax.ops.chunks import summary_of
from idealmax.ops.ranking import down_to_last, first_ranked, rank_keys


class TopK(NamedTuple):
    """The result of `top_k`."""

    values: Array
    indices: Array


def top_k(
    x: Array,
    k: int,
    axis: int = LAST,
    *,
    dim: int = UNSET,
    log: bool = False,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> TopK:
    """The `k` largest probabilities of each slice's softmax, or their logs, as the pair `(values, indices)`.

    Both have `k` along `axis`. Entries rank by score, so probabilities that round to 0 keep their order.
    Among ties the lowest index comes first, and dead entries come last. The values have `softmax`'s bound.

    >>> values, indices = top_k([4.0, 1.0, 4.0, 5.0], 2)
    >>> values.round(3), indices
    (array([0.57, 0.21]), array([3, 0]))
    """
    return apply(TOP_K, (x, along(axis, dim), theta, temperature, where, bias, dtype, k, log))


class Top(Op):
    """A NaN slice gives NaN, and the indices 0 to k − 1."""

    name, returns, one_axis = "top_k", TopK, True
    own = (Argument("k", "int"), Argument("log", "bool"))

    def results(self, *own: Any) -> tuple[Result, ...]:
        k, _ = own
        return Result(Rule.RESIZED, k), Result(Rule.RESIZED, k, "int64")

    def check(self, call: Call, *own: Any) -> tuple[Any, ...]:
        (k, log), n = own, call.n
        if (k := checks.count("k", k)) > n:
            raise ValueError(f"k is {k}, but a slice has only {n} entries; check axis, or pass min(k, {n})")
        return k, bool(log)

    @quiet
    def formula(self, scores: Scores, k: int, log: bool) -> tuple[Array, Array]:
        rows = Rows(scores)
        indices = first_ranked(rows, rank_keys(rows), k)
        form = log_probabilities if log else probabilities
        values = form(rows.xp.take_along_axis(rows.x, indices, axis=-1), rows.state, rows.theta)
        return rows.entries(values), rows.entries(indices, "int64")

    @quiet
    def gradient(self, scores: Scores, dy: Array, k: int, log: bool) -> Array:
        rows = Rows(scores)
        xp, g = rows.xp, _spread(rows, rows.like_x(dy), k) if k else rows.xp.zeros_like(rows.x)
        g = xp.where(rows.live, g if log else g * rows.p, 0.0)
        return rows.gradient(rows.through_log(g))

    def derivative(self, at: Point, dy: Array, k: int, log: bool) -> Array:
        values, indices = at.evaluate(self, k, log)
        return at.through_log(at.if_live(at.add_at(at.p, indices, dy if log else dy * values, at.axes[0])))

    def summarise(self, scores: Scores, chunk: Chunk, k: int, log: bool) -> Summary:
        """With the chunk's first k entries by rank and their indices, which lie along the axis."""
        _, indices = NUMPY.compute(self, scores, min(k, scores.x.shape[scores.axes[0]]), True)
        return summary_of(scores, entries=entries_at(scores, indices), indices=indices + chunk.start)

    def merge(self, parts: Summary, whole: Summary, axes: Axes, theta: Theta, *own: Any) -> Summary:
        (axis,), (k, _), entries = axes, own, parts["entries"]
        rank = np.where(theta.zero & (entries > -inf), 0, entries)
        order = np.argsort(-rank, axis, kind="stable")[(slice(None),) * axis + (slice(k),)]
        entries, indices = (np.take_along_axis(parts[name], order, axis) for name in ("entries", "indices"))
        first: Array = np.indices(order.shape, sparse=True)[axis]
        return {"entries": entries, "indices": np.where(np.isnan(whole["peak"]), first, indices)}

    def conclude(self, summary: Summary, theta: Theta, k: int, log: bool) -> tuple[Array, Array]:
        form = log_probabilities if log else probabilities
        return form(summary["entries"], state_of(summary), theta), summary["indices"]


TOP_K = Top()


def _spread(rows: Rows, dy: Array, k: int) -> Array:
    """`dy` at the first k entries by rank, and 0 elsewhere. The Array API can gather, but not scatter."""
    xp, keys = rows.xp, rank_keys(rows)
    indices = first_ranked(rows, keys, k)
    chosen = down_to_last(rows, keys, xp.take_along_axis(keys, indices, axis=-1), indices, True)
    by_position = xp.take_along_axis(dy, xp.argsort(indices, axis=-1), axis=-1)
    number = xp.where(chosen, xp.cumulative_sum(rows.space.cast(chosen, "int64"), axis=-1) - 1, 0)
    return xp.where(chosen, xp.take_along_axis(by_position, number, axis=-1), 0.0)
