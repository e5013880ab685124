"""The core within groups of positions. The Array API cannot scatter, so groups are sorted and scanned."""

from __future__ import annotations

from collections.abc import Callable
from math import inf

from idealmax.portable.arithmetic import two_sum
from idealmax.portable.rows import Rows
from idealmax.portable.scan import Fields, scan
from idealmax.portable.space import quiet
from idealmax.portable.state import State, finish, rest_under
from idealmax.rules.scores import Array, Scores


class _Segments(Rows):
    """Rows in which every reduction gives, at each position, the value for that position's segment."""

    def __init__(self, scores: Scores, ids: Array) -> None:
        super().__init__(scores)
        xp = self.xp
        self.by_id = xp.argsort(ids, stable=True)
        self.sorted_ids = xp.take(ids, self.by_id)
        self._ends = xp.searchsorted(self.sorted_ids, ids, side="right") - 1
        (peak,) = self._reduce(lambda a, b: [xp.maximum(a[0], b[0])], [self.x])
        self.state = State(peak, rest_under(peak, State(self.x, 0.0), self.theta, self.sum))
        self.spoiled = xp.isnan(peak)

    def _reduce(self, combine: Callable[[Fields, Fields], Fields], fields: Fields) -> Fields:
        xp = self.xp

        def within(earlier: Fields, later: Fields) -> Fields:
            joined = zip(combine(earlier[1:], later[1:]), later[1:], strict=True)
            return [later[0], *(xp.where(earlier[0] == later[0], both, alone) for both, alone in joined)]

        running = scan(xp, within, [self.sorted_ids, *(xp.take(f, self.by_id, axis=-1) for f in fields)])
        return [xp.take(field, self._ends, axis=-1) for field in running[1:]]

    def sum(self, terms: Array) -> Array:
        def add(a: Fields, b: Fields) -> Fields:
            high, lost = two_sum(a[0], b[0])
            return high, lost + (a[1] + b[1])

        high, low = self._reduce(add, [terms, self.xp.zeros_like(terms)])
        return self.xp.where(self.xp.isfinite(low), high + low, high)


@quiet
def segment_softmax(scores: Scores, ids: Array, count: int) -> Array:
    rows = _Segments(scores, ids)
    return rows.entries(rows.p)


@quiet
def grad_segment_softmax(scores: Scores, dy: Array, ids: Array, count: int) -> Array:
    rows = _Segments(scores, ids)
    dy = rows.xp.where(rows.live, rows.like_x(dy), 0.0)
    return rows.gradient(rows.p * rows.centred(dy, rows.p))


@quiet
def segment_log_softmax(scores: Scores, ids: Array, count: int) -> Array:
    rows = _Segments(scores, ids)
    return rows.entries(rows.logp)


@quiet
def grad_segment_log_softmax(scores: Scores, dy: Array, ids: Array, count: int) -> Array:
    rows = _Segments(scores, ids)
    dy = rows.xp.where(rows.live, rows.like_x(dy), 0.0)
    return rows.gradient(rows.through_log(dy))


@quiet
def segment_logsumexp(scores: Scores, ids: Array, count: int) -> Array:
    rows = _Segments(scores, ids)
    xp = rows.xp
    if rows.n == 0:
        return rows.entries(rows.space.full((*rows.shape, count), -inf))
    wanted = rows.space.arange(count)
    first = xp.searchsorted(rows.sorted_ids, wanted)
    first = xp.where(first < rows.n, first, 0)
    values = xp.take(finish(rows.state, rows.theta), xp.take(rows.by_id, first), axis=-1)
    return rows.entries(xp.where(xp.take(rows.sorted_ids, first) == wanted, values, -inf))


@quiet
def grad_segment_logsumexp(scores: Scores, dy: Array, ids: Array, count: int) -> Array:
    rows = _Segments(scores, ids)
    return rows.gradient(rows.p * rows.like_x(rows.xp.take(dy, ids, axis=scores.axes[0])))
