"""How the formulas rank a row: by score, with the lowest index first among ties."""

from __future__ import annotations

from idealmax.core.loading import load
from idealmax.core.rows import Rows
from idealmax.core.scores import Array

_WORTH_SELECTING = 8
"""Two selections are faster than one sort for up to one in this many entries."""


def rank_keys(rows: Rows) -> Array:
    """What the entries rank by: never NaN or −0. All of a NaN slice tie, and so do the live ones at θ = 0."""
    level = rows.has_nan | (rows.x == 0)
    return rows.xp.where(level if rows.theta.is_one else level | (rows.theta.zero & rows.live), 0.0, rows.x)


def first_ranked(rows: Rows, keys: Array, k: int) -> Array:
    """The indices of each row's first k entries, by rank."""
    xp, space, n = rows.xp, rows.space, rows.n
    if space.is_jax:  # its top-k has our rule for ties
        return space.cast(load("jax").lax.top_k(keys, k)[1], "int64")
    if not (space.is_numpy or hasattr(keys, "topk")) or not 0 < k * _WORTH_SELECTING <= n:
        return xp.asarray(xp.argsort(-keys, axis=-1, stable=True)[..., :k], copy=True)
    # NumPy and PyTorch take any of the ties at the k-th key, so a second selection goes by position.
    edge = xp.min(xp.take_along_axis(keys, _largest(rows, keys, k), axis=-1), axis=-1, keepdims=True)
    merit = xp.where(keys > edge, 1, xp.where(keys == edge, -space.arange(n), -n))
    chosen = xp.sort(_largest(rows, merit, k), axis=-1)
    order = xp.argsort(-xp.take_along_axis(keys, chosen, axis=-1), axis=-1, stable=True)
    return xp.take_along_axis(chosen, order, axis=-1)


def _largest(rows: Rows, values: Array, k: int) -> Array:
    """The indices of k largest values, in any order."""
    if rows.space.is_numpy:
        return (-values).argpartition(k - 1, axis=-1)[..., :k]
    return values.topk(k, sorted=False).indices


def down_to_last(rows: Rows, keys: Array, chosen_keys: Array, indices: Array, kept: Array | bool) -> Array:
    """Which entries rank no lower than the last one that is `kept` of those at `indices`, if any is."""
    xp, kept = rows.xp, (indices >= 0) & kept
    edge = xp.min(xp.where(kept, chosen_keys, float("inf")), axis=-1, keepdims=True)
    end = xp.max(xp.where(kept & (chosen_keys == edge), indices, -1), axis=-1, keepdims=True)
    return (keys > edge) | ((keys == edge) & (rows.space.arange(rows.n) <= end))
