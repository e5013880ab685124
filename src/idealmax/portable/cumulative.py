"""logcumsumexp: a scan of the mergeable state."""

from __future__ import annotations

from idealmax.portable.rows import Rows
from idealmax.portable.scan import Fields, scan
from idealmax.portable.space import quiet
from idealmax.portable.state import State, finish, rest_under, weights
from idealmax.rules.scores import Array, Scores


def _running_states(rows: Rows) -> State:
    xp = rows.xp

    def merge_two(earlier: Fields, later: Fields) -> Fields:
        peak = xp.maximum(earlier[0], later[0])
        both = State(*(xp.stack(pair) for pair in zip(earlier, later, strict=True)))
        return peak, rest_under(peak, both, rows.theta, lambda terms: terms[0, ...] + terms[1, ...])

    return State(*scan(xp, merge_two, [rows.x, xp.zeros_like(rows.x)]))


@quiet
def logcumsumexp(scores: Scores) -> Array:
    rows = Rows(scores)
    return rows.entries(finish(_running_states(rows), rows.theta))


@quiet
def running_shares(scores: Scores) -> tuple[Array, Array]:
    """At each position, the share of the running sum that its own entry has, and that of the earlier ones."""
    rows = Rows(scores)
    xp, theta = rows.xp, rows.theta
    peak, rest = _running_states(rows)
    before = State(*(xp.roll(field, 1, axis=-1) for field in (peak, rest)))
    earlier = xp.where(
        rows.space.arange(rows.n) > 0, weights(before.peak, peak, theta) * (1 + before.rest), 0.0
    )
    return rows.entries(weights(rows.x, peak, theta) / (1 + rest)), rows.entries(earlier / (1 + rest))


@quiet
def grad_logcumsumexp(scores: Scores, dy: Array) -> Array:
    rows = Rows(scores)
    xp, theta = rows.xp, rows.theta
    peak, rest = _running_states(rows)

    def pass_back(later: Fields, earlier: Fields) -> Fields:
        """Sum `dy / Σ exp(s)` from the end, in units of the earlier position's peak."""
        return earlier[0], earlier[1] + later[1] * weights(earlier[0], later[0], theta)

    _, owed = scan(xp, pass_back, [xp.flip(field, axis=-1) for field in (peak, rows.like_x(dy) / (1 + rest))])
    return rows.gradient(weights(rows.x, peak, theta) * xp.flip(owed, axis=-1))
