"""Derivatives that need only the probabilities: those of softmax and the sparse functions."""

from __future__ import annotations

from math import nan
from typing import Any

from idealmax.core.backend import LIKELY
from idealmax.core.library import Call
from idealmax.core.likely import centred
from idealmax.core.op import Op, Result, Rule
from idealmax.core.point import Point
from idealmax.core.rows import Rows
from idealmax.core.scores import Array, Scores
from idealmax.core.space import quiet


class Projection(Op):
    """Probabilities whose Jacobian is `diag(g) − g·gᵀ/Σ g`, for the weights `g = y^power` on y's support."""

    power: float
    from_result = True

    @quiet
    def gradient(self, scores: Scores, dy: Array) -> Array:
        rows, y, has_nan = result_rows(scores)
        xp, live = rows.xp, y > 0
        g, dy = xp.where(live, y**self.power, 0.0), xp.where(live, rows.like_x(dy), 0.0)
        return rows.gradient(g * rows.centred(dy, g), live, has_nan)

    def derivative(self, at: Point, dy: Array) -> Array:
        xp, y = at.xp, at.y
        g = y if self.power == 1 else xp.where(y > 0, xp.where(y > 0, y, 1.0) ** self.power, at.detach(y))
        return g * centred(xp, at.sum, xp.where(y == 0, 0.0, dy), g)


def result_rows(scores: Scores) -> tuple[Rows, Array, Array]:
    """The rows, the result `y` with 0 where it is excluded, and which slices are NaN."""
    rows = Rows(scores)
    xp, where = rows.xp, rows.arranged.where
    y = rows.space.cast(rows.arranged.x)
    y = y if where is None else xp.where(where, y, 0.0)
    return rows, y, xp.any(xp.isnan(y), axis=-1, keepdims=True)


class Jacobian(Op):
    name, result, one_axis, from_result = "grad_jacobian", Result(Rule.MATRIX), True, True

    def check(self, call: Call, *own: Any) -> tuple[Any, ...]:
        call.scores = call.scores._replace(bias=None)  # it is already in the result
        return ()

    @quiet
    def formula(self, scores: Scores) -> Array:
        rows, y, has_nan = result_rows(scores)
        xp, index = rows.xp, rows.space.arange(rows.n)
        complement = xp.where(y > LIKELY, rows.sum(xp.where(y > LIKELY, 0.0, y)), 1 - y)
        factors = xp.where(index[:, None] == index[None, :], complement[..., None, :], 0 - y[..., None, :])
        flat = xp.reshape(y[..., :, None] * factors, (*rows.shape, rows.n**2))
        flat = xp.where(has_nan, nan, rows.times_theta(flat))
        return rows.space.result(flat, scores.result, (*rows.shape, rows.n, rows.n))


JACOBIAN = Jacobian()
