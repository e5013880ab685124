"""Cross-entropy, entropy and KL divergence, each above its gradient."""

from __future__ import annotations

from math import inf, nan

from idealmax.portable.rows import Rows
from idealmax.portable.space import quiet
from idealmax.portable.state import highest
from idealmax.rules.backend import LIKELY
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
    return rows.xp.where(rows.spoiled, nan, 0 - rows.sum(rows.times_logp(q)))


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
    by_scores = _dy(rows, dy) * rows.through_log(-q)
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
    dx = rows.gradient(_dy(rows, dy) * rows.through_log(-q))
    return rows.per_slice(_surprise(rows, q), scores.work), dx


@quiet
def entropy(scores: Scores) -> Array:
    rows = Rows(scores)
    return rows.per_slice(_surprise(rows, rows.p))


@quiet
def grad_entropy(scores: Scores, dy: Array) -> Array:
    rows = Rows(scores)
    return rows.gradient(-_dy(rows, dy) * rows.p * (rows.logp + _surprise(rows, rows.p)), rows.p > 0)


def _impossible(rows: Rows, other: Rows) -> Array:
    """The entries that make the divergence infinite. A logq that only overflowed is not among them."""
    at_limit = other.theta.infinite | (other.state.peak == inf)
    return (rows.live & ~other.live) | (at_limit & (rows.logp > -inf) & (other.logp == -inf))


def _divergence(rows: Rows, other: Rows) -> Array:
    """`Σ (p·log(p/q) − p + q)`: no term is negative, and an error in either logsumexp enters only squared."""
    xp, p, q = rows.xp, rows.p, other.p
    ratio = rows.logp - other.logp
    terms = xp.where(ratio > -1, p * (ratio + xp.expm1(-ratio)), q - p + p * ratio)
    terms = xp.where(other.logp == -inf, -other.times_logp(p), terms)
    terms = xp.where(p == 0, q, xp.where(terms < 0, 0.0, terms))
    impossible = _impossible(rows, other)
    divergence = xp.where(rows.state.peak == -inf, 0.0, rows.sum(xp.where(impossible, inf, terms)))
    return xp.where(rows.spoiled | other.spoiled, nan, divergence)


@quiet
def kl_divergence(scores: Scores, other: Scores) -> Array:
    rows = Rows(scores)
    return rows.per_slice(_divergence(rows, Rows(other)))


@quiet
def grad_kl_divergence(scores: Scores, dy: Array, other: Scores) -> Array:
    """Both inputs are measured from x's peak, so that no large constant enters their difference."""
    rows, others = Rows(scores), Rows(other)
    xp, p, peak = rows.xp, rows.p, rows.state.peak
    beside_peak = highest(rows.space, xp.where(rows.x == peak, others.x, -inf), (-1,))
    ours, theirs = (  # in quarters, whose differences cannot overflow
        xp.where((p == 0) | (r.x == origin) | rows.theta.zero, 0.0, (r.x / 4 - origin / 4) * r.theta.unit)
        for r, origin in ((rows, peak), (others, beside_peak))
    )
    by_scores = _dy(rows, dy) * rows.theta.times(4 * p * rows.centred(ours - theirs, p))
    finite = ~xp.any(_impossible(rows, others), axis=-1, keepdims=True)
    return rows.gradient(by_scores, (p > 0) & finite, rows.spoiled | others.spoiled)


@quiet
def grad_kl_divergence_y(scores: Scores, dy: Array, other: Scores) -> Array:
    rows, others = Rows(scores), Rows(other)
    live = others.live & (rows.state.peak > -inf)
    others_p, others_q = (r.state.rest / (1 + r.state.rest) for r in (rows, others))
    slope = rows.xp.where((rows.p > LIKELY) & (others.p > LIKELY), others_p - others_q, others.p - rows.p)
    return rows.gradient(_dy(rows, dy) * slope, live, rows.spoiled | others.spoiled)


def _dy(rows: Rows, dy: Array) -> Array:
    return rows.space.cast(rows.column(dy))
