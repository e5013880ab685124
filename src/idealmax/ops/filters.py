"""top_mask, and the filters that it shares with `sample`. The score options are those of `softmax`."""

from __future__ import annotations

from functools import cached_property
from math import inf
from typing import Any

from idealmax.adapters.dispatch import apply
from idealmax.core import arguments as checks
from idealmax.core.axes import LAST, UNSET, along
from idealmax.core.draws import TOP_P_SLACK
from idealmax.core.library import Call
from idealmax.core.op import Argument, Op, Result, Rule
from idealmax.core.rows import Rows
from idealmax.core.scores import Array, Scores
from idealmax.core.space import quiet
from idealmax.core.state import highest, weights
from idealmax.ops.ranking import down_to_last, first_ranked, rank_keys

FILTERS = tuple(Argument(name, "Tensor?", Rule.SLICES, option=True) for name in ("top_k", "top_p", "min_p"))


def top_mask(
    x: Array,
    axis: int = LAST,
    *,
    dim: int = UNSET,
    top_k: int | Array | None = None,
    top_p: float | Array | None = None,
    min_p: float | Array | None = None,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """Booleans of x's shape: True where an entry is live and the filters of `sample` keep it.

    As `where`, it gives any function the filtered distribution. Temperature 0 keeps only the lowest index of
    the maximum. A slice that is NaN or wholly dead is all False. `dtype` only widens the arithmetic.

    >>> top_mask([1.0, 3.0, 2.9, -1.0], top_p=0.9)
    array([False,  True,  True, False])
    """
    return apply(TOP_MASK, (x, along(axis, dim), theta, temperature, where, bias, dtype, top_k, top_p, min_p))


class TopMask(Op):
    name, one_axis, detached = "top_mask", True, True
    own, result = FILTERS, Result(Rule.ENTRIES, dtype="bool")

    def check(self, call: Call, *own: Any) -> tuple[Any, ...]:
        return checked_filters(call, *own)

    @quiet
    def formula(self, scores: Scores, *filters: Any) -> Array:
        rows = Rows(scores)
        if rows.n == 0:
            return rows.entries(rows.live, "bool")
        found = Filtered(rows, *filters)
        if found.indices is None:
            return rows.entries(found.kept, "bool")
        return rows.entries(down_to_last(rows, found.all_keys, found.keys, found.indices, found.kept), "bool")


TOP_MASK = TopMask()


def checked_filters(call: Call, top_k: Any, top_p: Any, min_p: Any) -> tuple[Any, Any, Any]:
    """A `top_k` that is a Python int stays one, so that a formula can select that many."""
    return (
        None if top_k is None else _checked_count(call, top_k),
        None if top_p is None else _checked_share(call, "top_p", top_p),
        None if min_p is None else _checked_share(call, "min_p", min_p),
    )


def _checked_count(call: Call, top_k: Any) -> int | Array | None:
    if type(top_k) is int and top_k >= 0:
        return top_k if 0 < top_k < call.n else None
    top_k = call.integers("top_k", max(top_k, -(2**63)) if type(top_k) is int else top_k)
    if (extremes := call.library.extremes(top_k)) is None:
        call.library.require(lambda: top_k >= 0, "top_k must not be negative")
    elif extremes[0] < 0:
        raise ValueError(f"top_k must not be negative, got {extremes[0]}; 0 or None keeps every entry")
    elif extremes[1] >= 2**63:
        top_k = call.library.xp.clip(top_k, None, call.n + 1)
    return call.per_slice("top_k", top_k, "int64")


def _checked_share(call: Call, name: str, value: Any) -> Array:
    if type(value) is float:
        checks.check_share(name, value, value)
        return call.library.adopt(value, call.scores.x)[0]
    share = call.reals(name, value)
    if extremes := call.library.extremes(share):
        checks.check_share(name, *extremes)
    else:
        call.library.require(lambda: (share >= 0) & (share <= 1), f"{name} must be between 0 and 1")
    return call.per_slice(name, share, call.wide)


class Filtered:
    """The candidates `x` of each row in their order, with their `keys` and `weights`, and which are `kept`.

    They are the whole row, unless `indices` says where they stand in it.
    """

    def __init__(self, rows: Rows, top_k: Any, top_p: Array | None, min_p: Array | None) -> None:
        xp, self.rows = rows.xp, rows
        self.x, self.indices = rows.x, None
        self.keys = self.all_keys = rank_keys(rows)
        if type(top_k) is int:
            self.indices, top_k = xp.sort(first_ranked(rows, self.keys, top_k), axis=-1), None
            self.x, self.keys = (xp.take_along_axis(a, self.indices, axis=-1) for a in (self.x, self.keys))
        self.peak = highest(rows.space, self.x, (-1,))
        self.positions = rows.space.arange(self.x.shape[-1])
        self.kept = (self.x > -inf) & ~rows.has_nan
        if top_k is not None or top_p is not None:
            self.kept = self.kept & self._first(top_k, top_p)
        if min_p is not None:
            self.kept = self.kept & (self.weights >= rows.real_column(min_p))
        if not rows.theta.is_one:
            first = self.positions == xp.argmax(self.keys, axis=-1, keepdims=True)
            self.kept = self.kept & (first | ~rows.theta.infinite)

    @cached_property
    def weights(self) -> Array:
        return weights(self.x, self.peak, self.rows.theta)

    def _first(self, top_k: Array | None, top_p: Array | None) -> Array:
        """The entries that these keep. Only the keys are sorted: they give the last one's key and rank."""
        rows, xp, space = self.rows, self.rows.xp, self.rows.space
        ranked = -xp.sort(-self.keys, axis=-1, stable=False)
        wanted = xp.ones_like(self.kept)
        if top_k is not None:
            wanted = (self.positions < rows.column(top_k)) | (rows.column(top_k) == 0)
        if top_p is not None:
            share, terms = (
                rows.real_column(top_p),
                xp.where(wanted, weights(ranked, self.peak, rows.theta), 0.0),
            )
            running = xp.cumulative_sum(terms, axis=-1)
            slack = TOP_P_SLACK.get(rows.scores.work, TOP_P_SLACK["float64"])
            wanted = wanted & ((running - (1 - slack) * terms < share * running[..., -1:]) | (share == 1))
        count = xp.max(xp.where(wanted, self.positions, 0), axis=-1, keepdims=True) + 1
        edge = xp.take_along_axis(ranked, count - 1, axis=-1)
        above, tied = self.keys > edge, self.keys == edge
        quota = count - xp.sum(space.cast(above, "int64"), axis=-1, keepdims=True)
        return above | (tied & (xp.cumulative_sum(space.cast(tied, "int64"), axis=-1) <= quota))
