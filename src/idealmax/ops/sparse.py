"""sparsemax and entmax15. The score options and the edge rules are those of `softmax`."""

from __future__ import annotations

from math import nan
from typing import Any

from idealmax.adapters.dispatch import apply
from idealmax.core.axes import LAST, UNSET, Axis, along
from idealmax.core.rows import Rows
from idealmax.core.scores import Array, Scores
from idealmax.core.space import quiet
from idealmax.core.state import (
    highest,
    shifted,
)
from idealmax.ops.projection import Projection


def sparsemax(
    x: Array,
    axis: Axis = LAST,
    *,
    dim: Axis = UNSET,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """The probabilities nearest to the scores: `max(s − τ, 0)`, with the τ that makes each slice sum to 1.

    >>> sparsemax([1.0, 0.5, -1.0])
    array([0.75, 0.25, 0.  ])
    """
    return apply(SPARSEMAX, (x, along(axis, dim), theta, temperature, where, bias, dtype))


def entmax15(
    x: Array,
    axis: Axis = LAST,
    *,
    dim: Axis = UNSET,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`max(s/2 − τ, 0)²`, with the τ that makes each slice sum to 1: between softmax and sparsemax.

    >>> entmax15([1.0, 0.5, -1.0]).round(3)
    array([0.674, 0.326, 0.   ])
    """
    return apply(ENTMAX15, (x, along(axis, dim), theta, temperature, where, bias, dtype))


class Sparsemax(Projection):
    name, power = "sparsemax", 0.0

    def formula(self, scores: Scores) -> Array:
        return _project(scores, 1)


class Entmax15(Projection):
    name, power = "entmax15", 0.5

    def formula(self, scores: Scores) -> Array:
        return _project(scores, 2)


SPARSEMAX, ENTMAX15 = Sparsemax(), Entmax15()


@quiet
def _project(scores: Scores, power: int) -> Array:
    """`max(z − τ, 0)^power` for `z = s/power`, where τ makes the sum 1. With the peak at 0, τ ≥ −1."""
    rows = Rows(scores)
    xp = rows.xp
    z = shifted(rows.x, highest(rows.space, rows.x, (-1,)), rows.theta)[0] / power
    near = z > -1
    z = xp.where(near, z, -1.0)
    excess = z - _threshold(rows, z, power)
    for _ in range(3):  # Newton's steps recover what the running sums lost, and digits that τ cannot hold
        support = near & (excess > 0)
        kept = xp.where(support, excess, 0.0)
        slope = rows.sum(rows.space.cast(support) if power == 1 else 2 * kept)
        excess = excess - (rows.sum(kept**power) - 1) / slope
    y = xp.where(near & (excess > 0), excess**power, 0.0)
    return rows.entries(xp.where(rows.has_nan, nan, y))


def _threshold(rows: Rows, z: Array, power: int) -> Array:
    """τ: if the k highest entries had no other rival, their τ would be at most this one."""
    xp = rows.xp
    z = xp.sort(z, axis=-1, descending=True)
    k = rows.space.cast(rows.space.arange(rows.n) + 1)
    mean = xp.cumulative_sum(z, axis=-1) / k
    if power == 1:
        tau = mean - 1 / k
    else:
        tau = mean - xp.sqrt(1 / k - (xp.cumulative_sum(z * z, axis=-1) / k - mean * mean))
    return highest(rows.space, xp.where(tau <= z, tau, -1.0), (-1,))
