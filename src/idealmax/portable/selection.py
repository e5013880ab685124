"""top_k and sample: the functions that rank the entries."""

from __future__ import annotations

from math import inf

from idealmax.portable.rows import Rows
from idealmax.portable.space import quiet
from idealmax.portable.state import weights
from idealmax.rules.scores import Array, Scores


def _ranking(rows: Rows) -> Array:
    """The indices by rank; a NaN slice's in their own order."""
    xp = rows.xp
    key = xp.where(rows.spoiled | (rows.theta.zero & rows.live), 0.0, 0 - rows.x)  # 0 − x is never −0
    return xp.argsort(key, axis=-1, stable=True)


@quiet
def top_k(scores: Scores, k: int, log: bool) -> tuple[Array, Array]:
    rows = Rows(scores)
    indices = _ranking(rows)[..., :k]
    values = rows.xp.take_along_axis(rows.logp if log else rows.p, indices, axis=-1)
    return rows.entries(values), rows.entries(rows.xp.asarray(indices, copy=True), "int64")


@quiet
def grad_top_k(scores: Scores, dy: Array, log: bool) -> Array:
    rows = Rows(scores)
    xp, dy = rows.xp, rows.like_x(dy)
    padded = xp.concat([dy, rows.space.full((*rows.shape, rows.n - dy.shape[-1]), 0.0)], axis=-1)
    g = xp.take_along_axis(padded, xp.argsort(_ranking(rows), axis=-1), axis=-1)
    g = xp.where(rows.live, g if log else g * rows.p, 0.0)
    return rows.gradient(rows.through_log(g))


@quiet
def sample(
    scores: Scores, uniforms: Array, top_k: Array | None, top_p: Array | None, min_p: Array | None
) -> Array:
    rows = Rows(scores)
    xp, space = rows.xp, rows.space
    if rows.n == 0:
        return space.cast(xp.full_like(uniforms, -1), "int64")
    order = _ranking(rows)
    ranked = xp.take_along_axis(weights(rows.x, rows.state.peak, rows.theta), order, axis=-1)
    kept = xp.take_along_axis(_filter(rows, ranked, top_k, top_p, min_p), xp.argsort(order, axis=-1), axis=-1)
    drawn = _draw(rows, kept, space.cast(uniforms))
    return space.result(xp.where(rows.state.peak > -inf, drawn, -1), "int64")


def _filter(
    rows: Rows, ranked: Array, top_k: Array | None, top_p: Array | None, min_p: Array | None
) -> Array:
    """The weights by rank, of which the first is 1, with 0 for those that the filters drop."""
    xp, space = rows.xp, rows.space
    rank = space.arange(rows.n)
    ranked = xp.where(rows.theta.infinite & (rank > 0), 0.0, ranked)
    if top_k is not None:
        ranked = xp.where(rank < rows.column(top_k), ranked, 0.0)
    if top_p is not None:
        share = space.cast(rows.column(top_p))
        before = xp.cumulative_sum(ranked, axis=-1, include_initial=True)[..., :-1]
        ranked = xp.where((before < share * rows.sum(ranked)) | (share == 1) | (rank == 0), ranked, 0.0)
    if min_p is not None:
        ranked = xp.where(ranked >= space.cast(rows.column(min_p)), ranked, 0.0)
    return ranked


def _draw(rows: Rows, kept: Array, uniforms: Array) -> Array:
    """Bisect the running sum. Only positive weights take part, so no rounding can pick another."""
    xp, space = rows.xp, rows.space
    dropped = space.cast(~(kept > 0), "int64")
    candidates = xp.argsort(dropped, axis=-1, stable=True)
    last = rows.n - 1 - xp.sum(dropped, axis=-1, keepdims=True)
    running = xp.cumulative_sum(xp.take_along_axis(kept, candidates, axis=-1), axis=-1)
    goal = uniforms * running[..., -1:]
    passed = xp.zeros_like(goal, dtype=candidates.dtype)
    for bit in reversed(range(rows.n.bit_length())):
        trial = passed + 2**bit
        inside = trial <= last
        reached = xp.take_along_axis(running, xp.where(inside, trial - 1, 0), axis=-1)
        passed = xp.where(inside & (reached <= goal), trial, passed)
    return xp.take_along_axis(candidates, passed, axis=-1)
