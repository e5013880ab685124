"""The segment formulas' view of a call."""

from __future__ import annotations

from collections.abc import Callable

from idealmax.core.arithmetic import two_sum
from idealmax.core.rows import Rows
from idealmax.core.scan import Fields, scan
from idealmax.core.scores import Array, Scores
from idealmax.core.state import State, rest_under

_BLOCK = 2**13
"""Segments that are looked up at a time, unless there are more positions than that."""


class Segments(Rows):
    """Rows in which every reduction gives, at each position, the value for that position's segment.

    The Array API cannot scatter, so the groups are sorted and scanned.
    """

    def __init__(self, scores: Scores, ids: Array) -> None:
        super().__init__(scores)
        xp = self.xp
        self.ids = ids = self.space.cast(ids, "int64") + 0  # which makes it contiguous
        self.by_id = xp.argsort(ids, stable=True)
        self.sorted_ids = xp.take(ids, self.by_id)
        self._ends = xp.searchsorted(self.sorted_ids, ids, side="right") - 1
        (peak,) = self._reduce(lambda a, b: [xp.maximum(a[0], b[0])], [self.x])
        self.state = State(peak, rest_under(peak, State(self.x, 0.0), self.theta, self.sum))
        self.has_nan = xp.isnan(peak)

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

    def per_segment(self, values: Array, count: int, unused: float) -> Array:
        """A result with each segment's value, from its positions. Nothing else has `count` entries."""
        xp, space, name = self.xp, self.space, self.scores.result
        values = space.cast(values, name)
        result = xp.full((*self.shape, count), unused, dtype=values.dtype, device=space.device)
        if space.is_jax:  # traced ids may be out of range
            result = result.at[..., xp.where(self.ids < 0, count, self.ids)].set(values, mode="drop")
        elif space.is_numpy or hasattr(result, "scatter_"):
            result[..., self.ids] = values
        elif self.n:
            for start in range(0, count, step := max(self.n, _BLOCK)):
                stop = min(start + step, count)
                wanted = start + space.arange(stop - start)
                first = xp.searchsorted(self.sorted_ids, wanted)
                first = xp.where(first < self.n, first, 0)
                found = xp.take(values, xp.take(self.by_id, first), axis=-1)
                result[..., start:stop] = xp.where(xp.take(self.sorted_ids, first) == wanted, found, unused)
        return self.entries(result)
