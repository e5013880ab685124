"""js_divergence. The score options are those of `softmax`."""

from __future__ import annotations

from math import inf, nan
from typing import Any

from idealmax.adapters.dispatch import apply
from idealmax.core import arguments as checks
from idealmax.core.axes import LAST, UNSET, Axis, along
from idealmax.core.library import Call
from idealmax.core.likely import centred
from idealmax.core.op import Argument
from idealmax.core.point import Point
from idealmax.core.rows import Rows
from idealmax.core.scores import Array, Scores
from idealmax.core.space import quiet
from idealmax.ops.entropy import Divergence

_FAR = 1e4  # a log-ratio whose exponential is out of every type's range
_LEAST_SHARE = 2.0**-120  # a smaller one would round to 0 in float32, and is far below the error bound


def js_divergence(
    x: Array,
    y: Array,
    axis: Axis = LAST,
    *,
    dim: Axis = UNSET,
    beta: float = 0.5,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`β·KL(p‖m) + (1 − β)·KL(q‖m)` in nats, for the softmaxes `p` of `x` and `q` of `y`, and their mixture
    `m = β·p + (1 − β)·q`.

    `beta` lies strictly between 0 and 1. `y` broadcasts against `x`, and the options apply to both. The
    result is never negative, and finite even where an entry is dead in only one of them.

    >>> print(f"{js_divergence([0.0, float('-inf')], [float('-inf'), 0.0]):.6f}")
    0.693147
    """
    own = (y, dtype is None, beta)
    return apply(JS_DIVERGENCE, (x, along(axis, dim), theta, temperature, where, bias, dtype, *own))


class JSDivergence(Divergence):
    """Swapping x with y and β with 1 − β changes nothing, so one gradient serves both."""

    name, own = "js_divergence", (*Divergence.own, Argument("beta", "float"))

    def check(self, call: Call, *own: Any) -> tuple[Any, ...]:
        y, promote, beta = own
        if not 0 < (beta := checks.real("beta", beta)) < 1:
            raise ValueError(f"beta must lie strictly between 0 and 1, got {beta}; see also kl_divergence")
        return *super().check(call, y, promote), max(beta, _LEAST_SHARE)

    @quiet
    def formula(self, scores: Scores, y: Array, promote: bool, beta: float) -> Array:
        """An entry's two terms are added first, since their sum is never negative."""
        rows, other = Rows(scores), Rows(scores._replace(x=y))
        xp, p, q = rows.xp, rows.p, other.p
        terms = beta * p * _log_ratio(xp, p, q, beta, 1 - beta)
        terms = terms + (1 - beta) * q * _log_ratio(xp, q, p, 1 - beta, beta)
        divergence = rows.sum(xp.where(terms < 0, 0.0, terms))
        return rows.per_slice(xp.where(rows.has_nan | other.has_nan, nan, divergence))

    @quiet
    def gradient(self, scores: Scores, dy: Array, y: Array, promote: bool, beta: float, wrt: str) -> Array:
        rows, other, shares = Rows(scores), Rows(scores._replace(x=y)), (beta, 1 - beta)
        if wrt == "y":
            rows, other, shares = other, rows, (1 - beta, beta)
        slope = shares[0] * rows.p * rows.centred(_log_ratio(rows.xp, rows.p, other.p, *shares), rows.p)
        return rows.gradient(rows.real_column(dy) * slope, rows.p > 0, rows.has_nan | other.has_nan)

    def derivative(self, at: Point, dy: Array, y: Array, promote: bool, beta: float) -> dict[str, Array]:
        xp, dy, beta = at.xp, at.column(dy), max(beta, _LEAST_SHARE)
        has_nan = xp.isnan(at.column(at.detach(at.y)))

        def by_scores(ours: Point, theirs: Point, share: float, other_share: float) -> Array:
            """`log(p/m)` is taken from `log(q/p)`, since a quotient's derivative overflows for a tiny m."""
            logp, logq = (xp.where(point.logp > -inf, point.logp, -_FAR) for point in (ours, theirs))
            top = at.detach(xp.clip(logq - logp, min=0.0))
            ratio = -top - xp.log(share * xp.exp(-top) + other_share * xp.exp((logq - logp) - top))
            slope = share * ours.p * centred(xp, at.sum, xp.where(ours.p > 0, ratio, 0.0), ours.p)
            return xp.where(ours.live | has_nan, dy * xp.where(has_nan, nan, slope), 0.0)

        other = at.of("y")
        return {"x": by_scores(at, other, beta, 1 - beta), "y": by_scores(other, at, 1 - beta, beta)}


def _log_ratio(xp: Any, p: Array, q: Array, share: float, other_share: float) -> Array:
    """`log(p/m)` for the mixture m, with all its digits where p is near q. It is 0 where p is."""
    m = share * p + other_share * q
    ratio = xp.where(2 * p > m, xp.log1p(other_share * ((p - q) / m)), xp.log(p / m))
    return xp.where((p == 0) | (m == 0), 0.0, ratio)


JS_DIVERGENCE = JSDivergence()
