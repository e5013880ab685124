"""sparsemax and entmax15: each is a power of the scores' excess over a threshold τ."""

from __future__ import annotations

from math import nan

from idealmax.portable.rows import Rows
from idealmax.portable.space import quiet
from idealmax.portable.state import highest, shifted
from idealmax.rules.scores import Array, Scores


def sparsemax(scores: Scores) -> Array:
    return _project(scores, 1)


def entmax15(scores: Scores) -> Array:
    return _project(scores, 2)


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
    return rows.entries(xp.where(rows.spoiled, nan, y))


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
