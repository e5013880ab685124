"""The gradients of softmax, log_softmax, logsumexp, sparsemax and entmax15."""

from __future__ import annotations

from math import nan

from idealmax.portable.rows import Rows
from idealmax.portable.space import quiet
from idealmax.rules.backend import LIKELY
from idealmax.rules.scores import Array, Scores


def _forward(scores: Scores) -> tuple[Rows, Array, Array]:
    """The rows, the result `y` with 0 where it is excluded, and which slices are NaN."""
    rows = Rows(scores)
    xp, where = rows.xp, rows.arranged.where
    y = rows.space.cast(rows.arranged.x)
    y = y if where is None else xp.where(where, y, 0.0)
    return rows, y, xp.any(xp.isnan(y), axis=-1, keepdims=True)


@quiet
def _centred(scores: Scores, dy: Array, power: float) -> Array:
    """`θ·g·(dy − the mean of dy under g)`, for the weights `g = y^power`."""
    rows, y, spoiled = _forward(scores)
    xp, live = rows.xp, y > 0
    g, dy = xp.where(live, y**power, 0.0), xp.where(live, rows.like_x(dy), 0.0)
    return rows.gradient(g * rows.centred(dy, g), live, spoiled)


def grad_softmax(scores: Scores, dy: Array) -> Array:
    return _centred(scores, dy, 1.0)


def grad_entmax15(scores: Scores, dy: Array) -> Array:
    return _centred(scores, dy, 0.5)


def grad_sparsemax(scores: Scores, dy: Array) -> Array:
    return _centred(scores, dy, 0.0)


@quiet
def grad_log_softmax(scores: Scores, dy: Array, from_result: bool = True) -> Array:
    """Log-probabilities are their own logits, with θ applied."""
    rows = Rows(scores)
    logits = Rows(scores._replace(scale=None)) if from_result else rows
    dy = rows.xp.where(logits.live, rows.like_x(dy), 0.0)
    return rows.gradient(logits.through_log(dy), logits.live, logits.spoiled)


@quiet
def grad_jacobian(scores: Scores) -> Array:
    rows, y, spoiled = _forward(scores)
    xp, index = rows.xp, rows.space.arange(rows.n)
    complement = xp.where(y > LIKELY, rows.sum(xp.where(y > LIKELY, 0.0, y)), 1 - y)
    factors = xp.where(index[:, None] == index[None, :], complement[..., None, :], 0 - y[..., None, :])
    flat = xp.reshape(y[..., :, None] * factors, (*rows.shape, rows.n**2))
    flat = xp.where(spoiled, nan, rows.times_theta(flat))
    return rows.space.result(flat, scores.result, (*rows.shape, rows.n, rows.n))


@quiet
def grad_logsumexp(scores: Scores, dy: Array) -> Array:
    rows = Rows(scores)
    return rows.gradient(rows.space.cast(rows.column(dy)) * rows.p)
