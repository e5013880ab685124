"""logcumsumexp: a scan of the mergeable state. The score options are those of `softmax`."""

from __future__ import annotations

from functools import partial
from math import inf
from typing import Any

from idealmax.adapters.dispatch import apply
from idealmax.core.axes import LAST, UNSET, along
from idealmax.core.op import Op
from idealmax.core.point import Point
from idealmax.core.rows import Rows
from idealmax.core.scan import Fields, scan
from idealmax.core.scores import Array, Scores
from idealmax.core.space import quiet
from idealmax.core.state import (
    State,
    finish_whole,
    rest_under,
    weights,
)


def logcumsumexp(
    x: Array,
    axis: int = LAST,
    *,
    dim: int = UNSET,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """The running logsumexp, `log cumsum exp(s)`, along `axis`.

    It carries its value over dead entries, and is NaN from the first NaN on.

    >>> logcumsumexp([-1000.0, 0.0, 5.0, 0.0], where=[True, True, False, True]).round(4).tolist()
    [-1000.0, 0.0, 0.0, 0.6931]
    """
    return apply(LOGCUMSUMEXP, (x, along(axis, dim), theta, temperature, where, bias, dtype))


class LogCumSumExp(Op):
    name, one_axis, shifts = "logcumsumexp", True, True

    @quiet
    def formula(self, scores: Scores) -> Array:
        rows = Rows(scores)
        add = partial(rows.xp.cumulative_sum, axis=-1)
        return rows.entries(finish_whole(rows.x, _running_states(rows), rows.theta, add))

    @quiet
    def gradient(self, scores: Scores, dy: Array) -> Array:
        rows = Rows(scores)
        xp, theta = rows.xp, rows.theta
        peak, rest = _running_states(rows)

        def pass_back(later: Fields, earlier: Fields) -> Fields:
            """Sum `dy / Σ exp(s)` from the end, in units of the earlier position's peak."""
            return earlier[0], earlier[1] + later[1] * weights(earlier[0], later[0], theta)

        _, owed = scan(
            xp, pass_back, [xp.flip(field, axis=-1) for field in (peak, rows.like_x(dy) / (1 + rest))]
        )
        return rows.gradient(weights(rows.x, peak, theta) * xp.flip(owed, axis=-1))

    def derivative(self, at: Point, dy: Array) -> Array:
        """Two linear recurrences in units of the running peak: the sums forward, and `dy` over them back."""
        xp, (axis,), where = at.xp, at.axes, at.xp.where
        if not at.z.shape[axis]:
            return dy
        sign = 1.0 if at.scale is None else where(at.scale < 0, -1.0, xp.ones_like(at.scale))
        key = where(at.live, at.z * sign, -inf)
        peak = at.cummax(at.detach(key), axis)

        def weight(lower: Array) -> Array:
            gap = at.times_theta(sign * at.finite(lower - peak))
            beyond = (lower == -inf) | ((peak == inf) & (lower != inf))
            return xp.moveaxis(where(xp.isnan(peak), peak, where(beyond, 0.0, xp.exp(gap))), axis, -1)

        def recur(first: Fields, second: Fields) -> Fields:
            return first[0] * second[0], first[1] * second[0] + second[1]

        own, decay = weight(key), weight(xp.minimum(xp.roll(peak, 1, axis=axis), peak))
        total = scan(xp, recur, [decay, own])[1]
        owed = xp.moveaxis(dy, axis, -1) / where(total == 0, 1.0, total)
        _, owed = scan(xp, recur, [xp.flip(field, axis=-1) for field in (xp.roll(decay, -1, axis=-1), owed)])
        return xp.moveaxis(own * xp.flip(owed, axis=-1), -1, axis)


LOGCUMSUMEXP = LogCumSumExp()


def _running_states(rows: Rows) -> State:
    xp = rows.xp

    def merge_two(earlier: Fields, later: Fields) -> Fields:
        peak = xp.maximum(earlier[0], later[0])
        both = State(*(xp.stack(pair) for pair in zip(earlier, later, strict=True)))
        return peak, rest_under(peak, both, rows.theta, lambda terms: terms[0, ...] + terms[1, ...])

    return State(*scan(xp, merge_two, [rows.x, xp.zeros_like(rows.x)]))
