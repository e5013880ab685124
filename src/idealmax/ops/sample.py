"""sample. The score options are those of `softmax`."""

from __future__ import annotations

from math import inf
from typing import Any

from idealmax.adapters.dispatch import apply
from idealmax.core import arguments as checks
from idealmax.core.axes import LAST, UNSET, along
from idealmax.core.library import Call, Library
from idealmax.core.op import Argument, Op, Result, Rule
from idealmax.core.rows import Rows
from idealmax.core.scores import Array, Scores
from idealmax.core.space import quiet
from idealmax.core.state import (
    weights,
)
from idealmax.ops.top_k import ranking


def sample(
    x: Array,
    axis: int = LAST,
    *,
    dim: int = UNSET,
    size: int | None = None,
    top_k: int | Array | None = None,
    top_p: float | Array | None = None,
    min_p: float | Array | None = None,
    rng: Any = None,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
) -> Array:
    """Indices drawn from the softmax of each slice, with 53 random bits per draw.

    The filters apply in the order below, each to what the last one left, and may be given per slice. Ties at
    a cut keep the lowest index. Temperature 0 takes the lowest index of the maximum. A dead entry is never
    drawn; a slice that is NaN or wholly dead is a `ValueError`.

    Args:
        size: Draw this many per slice, with replacement, on a new last axis. None draws one.
        top_k: Keep this many of the most probable entries.
        top_p: Keep the fewest entries whose probability reaches this, and at least one.
        min_p: Keep the entries that have at least this share of the largest probability.
        rng: Whatever `numpy.random.default_rng` takes.

    >>> sample([1.0, 3.0, 2.9, -1.0], size=8, top_k=2, rng=0)
    array([2, 1, 1, 1, 2, 2, 2, 2])
    """
    own = (size, top_k, top_p, min_p, rng)
    return apply(SAMPLE, (x, along(axis, dim), theta, temperature, where, bias, None, *own))


class Sample(Op):
    """The draw for a uniform u is the lowest index at which the running sum of kept `p` exceeds u·their
    total.

    Formula and kernels always give a last axis of draws, with −1 for a slice that is NaN or wholly dead.
    """

    name, one_axis, random = "sample", True, True
    own = (
        Argument("size", "int?"),
        *(Argument(name, "Tensor?", Rule.SLICES, option=True) for name in ("top_k", "top_p", "min_p")),
        Argument("uniforms", "Tensor", Rule.DRAWS),
    )

    def results(self, *own: Any) -> tuple[Result, ...]:
        size, *_ = own
        return (Result(Rule.SLICES, 1, "int64") if size is None else Result(Rule.DRAWS, size, "int64"),)

    def check(self, call: Call, *own: Any) -> tuple[Any, ...]:
        size, top_k, top_p, min_p, rng = own
        size = None if size is None else checks.count("size", size)
        top_k = None if top_k is None else _checked_count(call, top_k)
        top_p = None if top_p is None else _checked_share(call, "top_p", top_p)
        min_p = None if min_p is None else _checked_share(call, "min_p", min_p)
        shape = (*call.slices, 1 if size is None else size)
        return size, top_k, top_p, min_p, call.library.uniforms(rng, shape, call.scores.x)

    def run(self, library: Library, scores: Scores, *own: Any) -> Array:
        size, drawn = own[0], library.compute(self, scores, *own)
        if (extremes := library.extremes(drawn)) is None:
            library.require(
                lambda: drawn >= 0, "cannot sample from a slice that holds a NaN or no live entry"
            )
        elif extremes[0] < 0:
            place = [str(int(along[0])) for along in library.xp.nonzero(drawn < 0)[:-1]]
            place.insert(scores.axes[0], ":")
            raise ValueError(
                f"cannot sample from the slice x[{', '.join(place)}]: "
                "it holds a NaN, or no entry that is above -inf and that where keeps"
            )
        return drawn if size is not None else drawn[..., 0] if drawn.ndim > 1 else drawn[0]

    @quiet
    def formula(
        self, scores: Scores, size: Any, top_k: Any, top_p: Any, min_p: Any, uniforms: Array
    ) -> Array:
        rows = Rows(scores)
        xp, space = rows.xp, rows.space
        if rows.n == 0:
            return space.cast(xp.full_like(uniforms, -1), "int64")
        order = ranking(rows)
        ranked = xp.take_along_axis(weights(rows.x, rows.state.peak, rows.theta), order, axis=-1)
        kept = xp.take_along_axis(
            _filter(rows, ranked, top_k, top_p, min_p), xp.argsort(order, axis=-1), axis=-1
        )
        drawn = _draw(rows, kept, space.cast(uniforms))
        return space.result(xp.where(rows.state.peak > -inf, drawn, -1), "int64")


SAMPLE = Sample()


def _checked_count(call: Call, top_k: Any) -> Array:
    top_k = call.integers("top_k", min(top_k, call.n + 1) if type(top_k) is int else top_k)
    if (extremes := call.library.extremes(top_k)) is None:
        call.library.require(lambda: top_k >= 1, "top_k must be at least 1")
    elif extremes[0] < 1:
        raise ValueError(f"top_k must be at least 1, got {extremes[0]}; None keeps every entry")
    elif extremes[1] >= 2**63:
        top_k = call.library.xp.clip(top_k, None, call.n + 1)
    return call.per_slice("top_k", top_k, "int64")


def _checked_share(call: Call, name: str, value: Any) -> Array:
    share = call.reals(name, value)
    if extremes := call.library.extremes(share):
        checks.check_share(name, *extremes)
    else:
        call.library.require(lambda: (share >= 0) & (share <= 1), f"{name} must be between 0 and 1")
    return call.per_slice(name, share, call.wide)


def _filter(
    rows: Rows, ranked: Array, top_k: Array | None, top_p: Array | None, min_p: Array | None
) -> Array:
    """The weights by rank, of which the first is 1, with 0 for those that the filters drop."""
    xp, space = rows.xp, rows.space
    rank = space.arange(rows.n)
    ranked = xp.where(rows.theta.infinite & (rank > 0), 0.0, ranked)
    if top_k is not None:
        ranked = xp.where(rank < rows.column(top_k), ranked, 0.0)
    if top_p is not None:
        share = rows.real_column(top_p)
        before = xp.cumulative_sum(ranked, axis=-1, include_initial=True)[..., :-1]
        ranked = xp.where((before < share * rows.sum(ranked)) | (share == 1) | (rank == 0), ranked, 0.0)
    if min_p is not None:
        ranked = xp.where(ranked >= rows.real_column(min_p), ranked, 0.0)
    return ranked


def _draw(rows: Rows, kept: Array, uniforms: Array) -> Array:
    """Bisect the running sum. Only positive weights take part, so no rounding can pick another."""
    xp, space = rows.xp, rows.space
    dropped = space.cast(~(kept > 0), "int64")
    candidates = xp.argsort(dropped, axis=-1, stable=True)
    last = rows.n - 1 - xp.sum(dropped, axis=-1, keepdims=True)
    running = xp.cumulative_sum(xp.take_along_axis(kept, candidates, axis=-1), axis=-1)
    goal = uniforms * running[..., -1:]
    passed = xp.zeros_like(goal, dtype=candidates.dtype)
    for bit in reversed(range(rows.n.bit_length())):
        trial = passed + 2**bit
        inside = trial <= last
        reached = xp.take_along_axis(running, xp.where(inside, trial - 1, 0), axis=-1)
        passed = xp.where(inside & (reached <= goal), trial, passed)
    return xp.take_along_axis(candidates, passed, axis=-1)
