"""entropy and kl_divergence. The score options are those of `softmax`."""

from __future__ import annotations

from math import inf, nan
from typing import Any

import numpy as np

from idealmax.adapters.dispatch import apply
from idealmax.core import arguments as checks
from idealmax.core.axes import LAST, UNSET, Axis, along
from idealmax.core.backend import LIKELY
from idealmax.core.chunks import Axes, Chunk, Summary, log_shares, state_of, times, wide_type
from idealmax.core.dtypes import as_float, working_type
from idealmax.core.library import Call
from idealmax.core.likely import centred
from idealmax.core.op import PER_SLICE, Argument, Gradient, Op, Rule
from idealmax.core.point import Point
from idealmax.core.rows import Rows
from idealmax.core.scores import Array, Scores, both, mask_of
from idealmax.core.space import quiet
from idealmax.core.state import (
    entropy_of,
    highest,
    load,
    merge,
)
from idealmax.core.theta import Theta
from idealmax.ops.chunks import answer, summary_of


def entropy(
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
    """`−Σ p·log p` in nats, for the softmax `p` of each slice. Never negative; 0 for a dead slice.

    >>> print(f"{entropy([3e8, 3e8, 3e8]):.6f} {entropy([50.0, 0.0]):.6e}")
    1.098612 9.836624e-21
    """
    return apply(ENTROPY, (x, along(axis, dim), theta, temperature, where, bias, dtype))


class Entropy(Op):
    name, result = "entropy", PER_SLICE

    @quiet
    def formula(self, scores: Scores) -> Array:
        rows = Rows(scores)
        return rows.per_slice(entropy_of(rows.x, rows.state, rows.theta, rows.sum))

    @quiet
    def gradient(self, scores: Scores, dy: Array) -> Array:
        rows = Rows(scores)
        return rows.gradient(-rows.real_column(dy) * rows.p * (rows.logp + rows.surprise(rows.p)), rows.p > 0)

    def derivative(self, at: Point, dy: Array) -> Array:
        return -at.column(dy) * at.p * (at.finite(at.logp) + at.column(at.y))

    def summarise(self, scores: Scores, chunk: Chunk) -> Summary:
        return summary_of(scores, value=answer(self, scores))

    def merge(self, parts: Summary, whole: Summary, axes: Axes, theta: Theta, *own: Any) -> Summary:
        logs = log_shares(state_of(parts), state_of(whole), theta)
        return {"value": times(np.exp(logs), parts["value"] - logs).sum(axes, keepdims=True)}

    def conclude(self, summary: Summary, theta: Theta) -> Array:
        return summary["value"]


def kl_divergence(
    x: Array,
    y: Array,
    axis: Axis = LAST,
    *,
    dim: Axis = UNSET,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`Σ p·log(p/q)` in nats, where `p` is the softmax of `x` and `q` that of `y`.

    `y` broadcasts against `x`, and the options apply to both. The result is never negative. It is 0 if x's
    slice is dead, and otherwise +inf if an entry is dead only in `y`.

    >>> print(f"{kl_divergence([0.0, 0.0], [2.0, 0.0]):.6f}")
    0.433781
    """
    return apply(
        KL_DIVERGENCE, (x, along(axis, dim), theta, temperature, where, bias, dtype, y, dtype is None)
    )


class Divergence(Op):
    """A comparison of two softmaxes."""

    result, logits = PER_SLICE, ("x", "y")
    own: tuple[Argument, ...] = (Argument("y", "Tensor", Rule.BROADCAST), Argument("promote", "bool"))

    def check(self, call: Call, *own: Any) -> tuple[Any, ...]:
        """x and y get one working type. If `promote`, the result's type can hold both."""
        (y, promote), scores = own, call.scores
        y, dtype, unmasked = call.library.adopt(y, scores.x)
        if (dtype := as_float(dtype, "y")) != scores.result:
            work = working_type(dtype, scores.work)
            scores = scores._replace(work=work, result=work if promote else scores.result)
        y = call.stretched("y", y, scores.x.shape)
        call.scores = scores._replace(where=both(scores.where, unmasked))  # a mask acts on both inputs
        return y, promote

    def gradient_op(self) -> Gradient:
        return _DivergenceGradient(self, self.gradient)

    def backward_arguments(self, name: str, *own: Any) -> tuple[Any, ...]:
        return own[0], name == "y", *own[2:], name


class KLDivergence(Divergence):
    name = "kl_divergence"

    @quiet
    def formula(self, scores: Scores, y: Array, promote: bool) -> Array:
        """`Σ (p·log(p/q) − p + q)`: no term is negative, and an error in a logsumexp enters only squared."""
        rows, other = Rows(scores), Rows(scores._replace(x=y))
        xp, p, q = rows.xp, rows.p, other.p
        ratio = rows.logp - other.logp
        terms = xp.where(ratio > -1, p * (ratio + xp.expm1(-ratio)), q - p + p * ratio)
        terms = xp.where(other.logp == -inf, -other.times_logp(p), terms)
        terms = xp.where(p == 0, q, xp.where(terms < 0, 0.0, terms))
        impossible = _impossible(rows, other)
        divergence = xp.where(rows.state.peak == -inf, 0.0, rows.sum(xp.where(impossible, inf, terms)))
        return rows.per_slice(xp.where(rows.has_nan | other.has_nan, nan, divergence))

    @quiet
    def gradient(self, scores: Scores, dy: Array, y: Array, promote: bool, wrt: str) -> Array:
        rows, others = Rows(scores), Rows(scores._replace(x=y))
        xp, p, peak, has_nan = rows.xp, rows.p, rows.state.peak, rows.has_nan | others.has_nan
        if wrt == "y":
            others_p, others_q = (r.state.rest / (1 + r.state.rest) for r in (rows, others))
            slope = xp.where((p > LIKELY) & (others.p > LIKELY), others_p - others_q, others.p - p)
            return rows.gradient(rows.real_column(dy) * slope, others.live & (peak > -inf), has_nan)
        # Both inputs are measured from x's peak, so that no large constant enters their difference.
        beside_peak = highest(rows.space, xp.where(rows.x == peak, others.x, -inf), (-1,))
        ours, theirs = (  # in quarters, whose differences cannot overflow
            xp.where((p == 0) | (r.x == origin) | rows.theta.zero, 0.0, (r.x / 4 - origin / 4) * r.theta.unit)
            for r, origin in ((rows, peak), (others, beside_peak))
        )
        by_scores = rows.real_column(dy) * rows.theta.times(4 * p * rows.centred(ours - theirs, p))
        finite = ~xp.any(_impossible(rows, others), axis=-1, keepdims=True)
        return rows.gradient(by_scores, (p > 0) & finite, has_nan)

    def derivative(self, at: Point, dy: Array, y: Array, promote: bool) -> dict[str, Array]:
        other, dy, xp = at.of("y"), at.column(dy), at.xp
        p, q, where = at.p, other.p, xp.where
        likeliest = p == (xp.max(p, axis=at.axes, keepdims=True) if at.axes and 0 not in p.shape else p)

        def quarter_gaps(z: Array) -> Array:
            """From the value at x's likeliest entries; in quarters, whose differences cannot overflow."""
            z = where(p > 0, at.finite(z), 0.0) / 4
            return z - at.detach(at.sum(where(likeliest, z, 0.0) / at.sum(at.cast(likeliest))))

        slope = at.times_theta(4 * p * centred(xp, at.sum, quarter_gaps(at.z) - quarter_gaps(other.z), p))
        # An infinite divergence has no gradient, but one that only overflowed does.
        divergence = at.column(at.detach(at.y))
        at_limit = xp.abs(at.times_theta(xp.ones_like(divergence))) >= xp.finfo(at.work).max
        may_be_infinite = at.sum(at.cast(where(other.live, xp.isinf(other.z), at.live))) > 0
        infinite = (may_be_infinite | at_limit) & (divergence == inf)
        by_x = where(infinite, 0.0, dy * where(xp.isnan(divergence), nan, where(infinite, 0.0, slope)))
        likely = (p > LIKELY) & (q > LIKELY)
        excess = where(likely, at.sum(where(likely, 0.0, p - q)), q - p)
        counts = (at.sum(p) != 0) & (other.live | xp.isnan(excess))
        return {"x": by_x, "y": where(counts, dy * where(counts, excess, 0.0), 0.0)}

    def summarise(self, scores: Scores, chunk: Chunk, y: Array, promote: bool) -> Summary:
        if (mask := mask_of(y)) is not None:  # a mask acts as `where`, which applies to both
            scores = scores._replace(where=both(scores.where, ~mask))
        other = scores._replace(x=np.broadcast_to(y, scores.x.shape))
        value = answer(self, scores, other.x, False)
        # An entry that is dead only in y makes the whole infinite, even from a part with no probability.
        impossible = value == inf
        if impossible.any():
            (x, _), (y, _) = load(scores), load(other)
            impossible = ((x > -inf) & (y == -inf)).any(scores.axes, keepdims=True)
        if ((value == inf) & ~impossible).any():
            # The value may only have overflowed, which the part's share of the whole can undo.
            wide = wide_type(scores.work).name
            loaded = scores._replace(where=None, bias=None, masked=None, work=wide, result=wide)
            if scores.scale is not None:
                loaded = loaded._replace(scale=abs(scores.scale))  # loading has applied the sign
            value = answer(self, loaded._replace(x=x), y, False)
        of_y = {f"{name}_y": part for name, part in summary_of(other).items()}
        return summary_of(scores, value=value, impossible=impossible, **of_y)

    def merge(self, parts: Summary, whole: Summary, axes: Axes, theta: Theta, *own: Any) -> Summary:
        """The divergence within the parts and that between their shares, with no negative term."""
        of_y = merge(state_of(parts, "_y"), axes, theta)
        log_p = log_shares(state_of(parts), state_of(whole), theta)
        log_q = log_shares(state_of(parts, "_y"), of_y, theta)
        p, q, ratio = np.exp(log_p), np.exp(log_q), log_p - log_q
        between = np.maximum(np.where(ratio > -1, p * (ratio + np.expm1(-ratio)), q - p + p * ratio), 0)
        infinite = parts["impossible"] | ((log_p > -inf) & ((log_q == -inf) | (parts["value"] == inf)))
        terms = np.where(infinite, inf, np.where(p == 0, q, between + p * parts["value"]))
        value = np.where(whole["peak"] == -inf, 0, terms.sum(axes, keepdims=True))
        return {
            "value": np.where(np.isnan(whole["peak"]) | np.isnan(of_y.peak), nan, value),
            "impossible": parts["impossible"].any(axes, keepdims=True),
            "peak_y": of_y.peak,
            "rest_y": of_y.rest,
        }

    def conclude(self, summary: Summary, theta: Theta, *own: Any) -> Array:
        return summary["value"]


def _impossible(rows: Rows, other: Rows) -> Array:
    """The entries that make the divergence infinite. A logq that only overflowed is not among them."""
    at_limit = other.theta.infinite | (other.state.peak == inf)
    return (rows.live & ~other.live) | (at_limit & (rows.logp > -inf) & (other.logp == -inf))


class _DivergenceGradient(Gradient):
    own_too = (Argument("wrt", "str"),)

    def rules(self, *own: Any) -> dict[str, Rule]:
        *_, wrt = own
        return super().rules(*own) | ({"y": Rule.ENTRIES} if wrt == "y" else {})

    def check(self, call: Call, dy: Any, *own: Any) -> tuple[Any, ...]:
        (y, *others, wrt), x = own, call.scores.x
        checks.check_choice("wrt", wrt, ("x", "y"))
        if wrt == "y":
            shape = call.library.adopt(y, x)[0].shape
            checks.check_shape("y", shape, x.shape, "one value per entry of x for its own gradient")
        return *super().check(call, dy, y, *others), wrt


ENTROPY, KL_DIVERGENCE = Entropy(), KLDivergence()
