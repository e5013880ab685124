"""sparsemax, entmax15 and entmax. The score options and the edge rules are those of `softmax`."""

from __future__ import annotations

from collections.abc import Callable
from math import inf, log2, nan
from numbers import Real
from typing import Any

from idealmax.adapters.dispatch import apply
from idealmax.core.arithmetic import precision
from idealmax.core.axes import LAST, UNSET, Axis, along
from idealmax.core.library import Call
from idealmax.core.loops import repeated
from idealmax.core.op import Argument, Op
from idealmax.core.point import Point
from idealmax.core.rows import Rows
from idealmax.core.scores import Array, Scores
from idealmax.core.space import quiet
from idealmax.core.state import highest, shifted
from idealmax.ops.projection import Projection, result_rows
from idealmax.ops.softmax import SOFTMAX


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


def entmax(
    x: Array,
    alpha: float,
    axis: Axis = LAST,
    *,
    dim: Axis = UNSET,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`max((α − 1)·s − τ, 0)^(1/(α − 1))`, with the τ that makes each slice sum to 1, for any finite α ≥ 1.

    It is `softmax` at 1, `entmax15` at 1.5 and `sparsemax` at 2. A larger α leaves fewer entries above 0.

    >>> entmax([1.0, 0.75, -1.0], 3)
    array([0.75, 0.25, 0.  ])
    """
    op, own = entmax_op(alpha)
    return apply(op, (x, along(axis, dim), theta, temperature, where, bias, dtype, *own))


def entmax_op(alpha: Any) -> tuple[Op, tuple[Any, ...]]:
    """The op for this α, and its own arguments. Three values have quicker ops of their own."""
    if alpha is None:  # as from `which`, when it is given only x
        return ENTMAX, (alpha,)
    alpha = _checked(alpha)
    op = SOFTMAX if alpha == 1 else ENTMAX15 if alpha == 1.5 else SPARSEMAX if alpha == 2 else ENTMAX
    return op, (alpha,) * (op is ENTMAX)


def _checked(alpha: Any) -> float:
    if not isinstance(alpha, Real):
        raise TypeError(f"alpha must be one plain number, not {type(alpha).__name__}; it has no gradient")
    if not 1 <= (number := float(alpha)) < inf:
        raise ValueError(f"alpha must be finite and at least 1, got {number}")
    return number


class Sparsemax(Projection):
    name, power = "sparsemax", 0.0

    def formula(self, scores: Scores) -> Array:
        return _project(scores, 1)


class Entmax15(Projection):
    name, power = "entmax15", 0.5

    def formula(self, scores: Scores) -> Array:
        return _project(scores, 2)


class Entmax(Op):
    """The methods are those of the kernels, which `cpu/kernels/any_entmax.py` explains. β is α − 1."""

    name, own, from_result = "entmax", (Argument("alpha", "float"),), True

    def check(self, call: Call, *own: Any) -> tuple[Any, ...]:
        return (max(_checked(own[0]), 1 + 2.0**-52),)  # only the bare operator comes here with 1

    @quiet
    def formula(self, scores: Scores, alpha: float) -> Array:
        rows = Rows(scores)
        if not rows.n:
            return rows.entries(rows.x)
        xp, beta = rows.xp, min(alpha - 1, float(rows.space.limits.max))
        terms = _Terms(rows, beta)
        anchor = terms.peak if beta <= 1 else terms.lowest_in_support()
        rise, epsilon = terms.rise(anchor), float(rows.space.limits.eps)

        def newton(q: Array) -> Array:
            p, slope = terms(rise, q)
            share = (rows.sum(p) - 1) / xp.sum(slope, axis=-1, keepdims=True)
            return q * xp.where(share < 1 - epsilon, 1 - share, epsilon)

        # On a convex function, each step takes three quarters off the product of the residual and the slope.
        steps = round(log2(rows.n) + precision(rows.space.limits) / 2)
        y = terms(rise, repeated(rows.space, steps, newton, xp.ones_like(anchor)))[0]
        return rows.entries(xp.where(rows.has_nan, nan, xp.where(rows.live, y, 0.0)))

    @quiet
    def gradient(self, scores: Scores, dy: Array, alpha: float) -> Array:
        rows, y, has_nan = result_rows(scores)
        ds = _through_entmax(rows.xp, rows.sum, (-1,), y, rows.like_x(dy), alpha) if rows.n else y
        return rows.gradient(ds, y > 0, has_nan)

    def derivative(self, at: Point, dy: Array, alpha: float) -> Array:
        if 0 in at.y.shape:
            return dy
        return _through_entmax(at.xp, at.sum, at.axes, at.y, dy, alpha, at.detach)


SPARSEMAX, ENTMAX15, ENTMAX = Sparsemax(), Entmax15(), Entmax()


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


class _Terms:
    """The probabilities `(q^β + rise)^(1/β)`, where q is an anchor entry's."""

    def __init__(self, rows: Rows, beta: float) -> None:
        self.rows, self.beta, self.peak = rows, beta, highest(rows.space, rows.x, (-1,))
        self.drop = -self.rise(self.peak)

    def rise(self, anchor: Array) -> Array:
        """β times each score's distance above the anchor's."""
        return self.beta * shifted(self.rows.x, anchor, self.rows.theta)[0]

    def __call__(self, rise: Array, q: Array) -> tuple[Array, Array]:
        """With q times their slopes in q."""
        xp, beta, top = self.rows.xp, self.beta, highest(self.rows.space, rise, (-1,))
        base, largest = q**beta + rise, xp.where(top > 0, (q**beta + top) ** (1 / beta), q)
        inside = (base > 0) & (rise > (0 if beta > 1 else -inf))
        p = xp.where(inside, largest * xp.exp(xp.log1p(self.drop / base) / -beta), 0.0)
        return xp.where(rise == 0, q, p), xp.where(rise == 0, q, xp.where(inside, p * q**beta / base, 0.0))

    def lowest_in_support(self) -> Array:
        """By bisection: an entry has some probability if those above it leave any when it has none."""
        rows, xp = self.rows, self.rows.xp
        ordered = xp.sort(xp.where(self.drop < 1, rows.x, -inf), axis=-1, descending=True)

        def halve(search: tuple[Array, Array]) -> tuple[Array, Array]:
            place, stride = search
            trial = xp.where(place + stride < rows.n, place + stride, place)
            anchor = xp.take_along_axis(ordered, trial, axis=-1)
            left = (anchor > -inf) & (rows.sum(self(self.rise(anchor), xp.zeros_like(anchor))[0]) < 1)
            return xp.where(left, trial, place), stride // 2

        first, steps = rows.space.cast(xp.zeros_like(self.peak), "int64"), rows.n.bit_length()
        place, _ = repeated(rows.space, steps, halve, (first, first + 2 ** (steps - 1)))
        return xp.take_along_axis(ordered, place, axis=-1)


def _through_entmax(
    xp: Any,
    add: Callable[[Array], Array],
    axes: tuple[int, ...],
    y: Array,
    dy: Array,
    alpha: float,
    detach: Callable[[Array], Array] = lambda array: array,
) -> Array:
    """`g·(dy − Σ g·dy / Σ g)` for `g = y^(2 − α)`. dy is measured from where g is largest, lest it cancel."""
    safe = xp.where(y > 0, y, 1.0)
    if alpha > 2:  # g stops short of overflow
        floor = (float(xp.finfo(y.dtype).max) / 2) ** (1 / (2 - alpha))
        safe = xp.where(safe < floor, floor, safe)
    g = xp.where(y > 0, safe ** (2 - alpha), detach(y))
    heaviest = detach(xp.max(g, axis=axes, keepdims=True) if axes else g)
    first, dy = xp.astype(g == heaviest, y.dtype), xp.where(y == 0, 0.0, dy)
    terms = g * (dy - add(dy * first) / add(first))
    share = xp.where(heaviest == 0, 1.0, g / xp.where(heaviest == 0, 1.0, heaviest))
    return terms - xp.where(y == 0, 0.0, share / add(share) * add(terms))
