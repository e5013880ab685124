"""Cross-entropy, entropy and KL divergence, each above its gradient."""

from __future__ import annotations

from math import inf, nan

from idealmax.portable.rows import Rows
from idealmax.portable.space import quiet
from idealmax.rules.scores import Array, Scores


def _target_weights(rows: Rows, target: Array, weight: Array | None, smoothing: float) -> Array:
    """What each entry's −logp counts for."""
    if smoothing:
        live = rows.space.cast(rows.live)
        target = (1 - smoothing) * target + rows.xp.where(rows.live, smoothing / rows.sum(live), 0.0)
    return target if weight is None else target * rows.space.cast(weight)


def _one_hot(rows: Rows, target: Array) -> Array:
    """NaN for an index past the end, which comes here only if its value could not be checked."""
    index = rows.column(target)
    return rows.xp.where(index >= rows.n, nan, rows.space.cast(rows.space.arange(rows.n) == index))


def _surprise(rows: Rows, q: Array) -> Array:
    """`−Σ q·logp`, where 0·(−inf) is 0."""
    xp = rows.xp
    return xp.where(rows.spoiled, nan, 0 - rows.sum(xp.where(q == 0, 0.0, q * rows.logp)))


def _grad_surprise(rows: Rows, q: Array) -> Array:
    """`p·Σq − q`, arranged so that a nearly certain target keeps its digits."""
    return rows.p * (rows.sum(q) - q) + q * rows.xp.expm1(rows.logp)


def _losses(rows: Rows, q: Array, counted: Array) -> Array:
    return rows.per_slice(rows.xp.where(counted, _surprise(rows, q), 0.0), rows.scores.work)


@quiet
def cross_entropy(scores: Scores, target: Array, weight: Array | None, smoothing: float) -> Array:
    rows = Rows(scores)
    q = _target_weights(rows, _one_hot(rows, target), weight, smoothing)
    return _losses(rows, q, rows.column(target) >= 0)


@quiet
def grad_cross_entropy(
    scores: Scores, dy: Array, target: Array, weight: Array | None, smoothing: float
) -> tuple[Array, Array]:
    rows = Rows(scores)
    q = _target_weights(rows, _one_hot(rows, target), weight, smoothing)
    counted = rows.column(target) >= 0
    by_scores = _dy(rows, dy) * _grad_surprise(rows, q)
    return _losses(rows, q, counted), rows.gradient(by_scores, rows.live & counted, rows.spoiled & counted)


@quiet
def soft_cross_entropy(scores: Scores, target: Array, weight: Array | None, smoothing: float) -> Array:
    rows = Rows(scores)
    q = _target_weights(rows, rows.like_x(target), weight, smoothing)
    return rows.per_slice(_surprise(rows, q), scores.work)


@quiet
def grad_soft_cross_entropy(
    scores: Scores, dy: Array, target: Array, weight: Array | None, smoothing: float
) -> tuple[Array, Array]:
    rows = Rows(scores)
    q = _target_weights(rows, rows.like_x(target), weight, smoothing)
    dx = rows.gradient(_dy(rows, dy) * _grad_surprise(rows, q))
    return rows.per_slice(_surprise(rows, q), scores.work), dx


@quiet
def entropy(scores: Scores) -> Array:
    rows = Rows(scores)
    return rows.per_slice(_surprise(rows, rows.p))


@quiet
def grad_entropy(scores: Scores, dy: Array) -> Array:
    rows = Rows(scores)
    return rows.gradient(-_dy(rows, dy) * rows.p * (rows.logp + _surprise(rows, rows.p)), rows.p > 0)


def _divergence(rows: Rows, other: Rows) -> Array:
    """`Σ (p·log(p/q) − p + q)`: no term is negative, and an error in either logsumexp enters only squared."""
    xp, p, q = rows.xp, rows.p, other.p
    ratio = rows.logp - other.logp
    terms = xp.where(ratio > -1, p * (ratio + xp.expm1(-ratio)), q - p + p * ratio)
    terms = xp.where(p == 0, q, xp.where(terms < 0, 0.0, terms))
    impossible = (rows.live & ~other.live) | ((rows.logp > -inf) & (other.logp == -inf))
    divergence = xp.where(rows.state.peak == -inf, 0.0, rows.sum(xp.where(impossible, inf, terms)))
    return xp.where(rows.spoiled | other.spoiled, nan, divergence)


@quiet
def kl_divergence(scores: Scores, other: Scores) -> Array:
    rows = Rows(scores)
    return rows.per_slice(_divergence(rows, Rows(other)))


@quiet
def grad_kl_divergence(scores: Scores, dy: Array, other: Scores) -> Array:
    rows, others = Rows(scores), Rows(other)
    divergence = _divergence(rows, others)
    by_scores = _dy(rows, dy) * rows.p * (rows.logp - others.logp - divergence)
    return rows.gradient(by_scores, (rows.p > 0) & (divergence < inf), rows.spoiled | others.spoiled)


@quiet
def grad_kl_divergence_y(scores: Scores, dy: Array, other: Scores) -> Array:
    rows, others = Rows(scores), Rows(other)
    live = others.live & (rows.state.peak > -inf)
    return rows.gradient(_dy(rows, dy) * (others.p - rows.p), live, rows.spoiled | others.spoiled)


def _dy(rows: Rows, dy: Array) -> Array:
    return rows.space.cast(rows.column(dy))
