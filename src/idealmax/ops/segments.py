"""The core within groups of positions. The score options are those of `softmax`."""

from __future__ import annotations

from math import inf
from typing import Any

import numpy as np

from idealmax.adapters.dispatch import apply
from idealmax.core import arguments as checks
from idealmax.core.axes import FIRST, UNSET, along
from idealmax.core.library import Call, Library
from idealmax.core.likely import centred
from idealmax.core.op import Argument, Gradient, Op, Result, Rule
from idealmax.core.point import Point
from idealmax.core.scores import Array, Scores
from idealmax.core.segments import Segments
from idealmax.core.space import Space, quiet
from idealmax.core.state import finish_whole

_MOST_SEGMENTS = 2**63 - 1


def segment_softmax(
    x: Array,
    segment_ids: Array,
    axis: int = FIRST,
    *,
    dim: int = UNSET,
    num_segments: int | None = None,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """The softmax within each group of positions along `axis` that share an id.

    `segment_ids` has one id per position, in any order, below `num_segments` (by default the largest + 1).
    A negative or too large id is an `IndexError`. The edge rules apply to each segment on its own.
    In place of ids it may hold keys: strings, dates or a categorical. A missing key is a `ValueError`.

    >>> segment_softmax([1.0, 7.0, 1.0], [0, 1, 0])
    array([0.5, 1. , 0.5])
    >>> segment_softmax([1.0, 7.0, 1.0], ["cat", "dog", "cat"])
    array([0.5, 1. , 0.5])
    """
    own = (segment_ids, num_segments)
    return apply(SEGMENT_SOFTMAX, (x, along(axis, dim), theta, temperature, where, bias, dtype, *own))


def segment_log_softmax(
    x: Array,
    segment_ids: Array,
    axis: int = FIRST,
    *,
    dim: int = UNSET,
    num_segments: int | None = None,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """The log_softmax within each segment, with the arguments of `segment_softmax`.

    >>> segment_log_softmax([1.0, 7.0, 1.0], [0, 1, 0]).round(4)
    array([-0.6931,  0.    , -0.6931])
    """
    own = (segment_ids, num_segments)
    return apply(SEGMENT_LOG_SOFTMAX, (x, along(axis, dim), theta, temperature, where, bias, dtype, *own))


def segment_logsumexp(
    x: Array,
    segment_ids: Array,
    axis: int = FIRST,
    *,
    dim: int = UNSET,
    num_segments: int | None = None,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """The logsumexp of each segment, with `num_segments` along `axis`. An id that does not occur gives −inf.

    With keys for ids, `x` must be from pandas, Polars or xarray, and the result is labelled with the keys.

    >>> segment_logsumexp([1.0, 7.0, 1.0], [0, 2, 0]).round(4)
    array([1.6931,   -inf, 7.    ])
    """
    own = (segment_ids, num_segments)
    return apply(SEGMENT_LOGSUMEXP, (x, along(axis, dim), theta, temperature, where, bias, dtype, *own))


class _BySegment(Op):
    """The entries of a slice that share an id form a slice of their own."""

    one_axis = grouped = True
    own = (Argument("segment_ids", "Tensor", Rule.POSITIONS), Argument("num_segments", "SymInt?"))

    def gradient_op(self) -> Gradient:
        gradient = super().gradient_op()
        gradient.grouped = True
        return gradient

    def check(self, call: Call, *own: Any) -> tuple[Any, ...]:
        (ids, count), library, shape = own, call.library, (call.n,)
        ids = call.integers("segment_ids", ids)
        checks.check_shape("segment_ids", ids.shape, shape, "one value per position along axis")
        extremes = _extremes(library, ids)
        if count is not None:
            count = min(checks.count("num_segments", count), _MOST_SEGMENTS)
        elif extremes or not shape[0]:
            count = min(int(extremes[1]) + 1, _MOST_SEGMENTS) if extremes else 0
        elif not library.defers:
            raise ValueError("num_segments is needed where the values of segment_ids cannot be read")

        if count == 0 and shape[0] and not extremes:
            raise IndexError("segment_ids is out of range, since num_segments is 0")
        if extremes:
            checks.check_range("segment_ids", *extremes, count, "the number of segments")
        else:
            library.require(lambda: _in_range(library, ids, count), "segment_ids is out of range")
        narrow = type(ids) is np.ndarray and ids.dtype == np.int32  # as SciPy's indices are
        return library.dense(ids, "int32" if narrow else "int64", shape), count

    def within(self, at: Point, ids: Array, count: Any) -> None:
        """Have `at.sum` and `at.p` be each segment's. Ranks stand for the ids, whose range may be unknown."""
        xp, (axis,), wide = at.xp, at.axes, at.library.rounded(ids, "int64") + 0  # which makes it contiguous
        ranks = xp.searchsorted(xp.sort(wide), wide)
        at.sum = lambda terms: xp.take(at.add_at(terms, ranks, terms, axis), ranks, axis=axis)
        at.p = at.y if self is SEGMENT_SOFTMAX else at.evaluate(SEGMENT_SOFTMAX, ids, count)


class SegmentSoftmax(_BySegment):
    name = "segment_softmax"

    @quiet
    def formula(self, scores: Scores, ids: Array, count: int) -> Array:
        rows = Segments(scores, ids)
        return rows.entries(rows.p)

    @quiet
    def gradient(self, scores: Scores, dy: Array, ids: Array, count: int) -> Array:
        rows = Segments(scores, ids)
        dy = rows.xp.where(rows.live, rows.like_x(dy), 0.0)
        return rows.gradient(rows.p * rows.centred(dy, rows.p))

    def derivative(self, at: Point, dy: Array, ids: Array, count: Any) -> Array:
        self.within(at, ids, count)
        return at.p * centred(at.xp, at.sum, at.if_live(dy), at.p)


class SegmentLogSoftmax(_BySegment):
    name = "segment_log_softmax"

    @quiet
    def formula(self, scores: Scores, ids: Array, count: int) -> Array:
        rows = Segments(scores, ids)
        return rows.entries(rows.logp)

    @quiet
    def gradient(self, scores: Scores, dy: Array, ids: Array, count: int) -> Array:
        rows = Segments(scores, ids)
        dy = rows.xp.where(rows.live, rows.like_x(dy), 0.0)
        return rows.gradient(rows.through_log(dy))

    def derivative(self, at: Point, dy: Array, ids: Array, count: Any) -> Array:
        self.within(at, ids, count)
        return at.through_log(at.if_live(dy))


class SegmentLogSumExp(_BySegment):
    name, shifts = "segment_logsumexp", True

    def results(self, *own: Any) -> tuple[Result, ...]:
        """Without a count, the result's length is None until the check has read the ids."""
        _, count = own
        return (Result(Rule.RESIZED, count),)

    def check(self, call: Call, *own: Any) -> tuple[Any, ...]:
        ids, count = super().check(call, *own)
        if count is None:
            raise ValueError("num_segments is needed, since segment_ids is lazy")
        return ids, count

    @quiet
    def formula(self, scores: Scores, ids: Array, count: int) -> Array:
        rows = Segments(scores, ids)
        totals = finish_whole(rows.x, rows.state, rows.theta, rows.sum) if rows.n else rows.x
        return rows.per_segment(totals, count, -inf)

    @quiet
    def gradient(self, scores: Scores, dy: Array, ids: Array, count: int) -> Array:
        rows = Segments(scores, ids)
        return rows.gradient(rows.p * rows.like_x(rows.xp.take(dy, rows.ids, axis=scores.axes[0])))

    def derivative(self, at: Point, dy: Array, ids: Array, count: Any) -> Array:
        dy = at.xp.take(dy, at.library.rounded(ids, "int64"), axis=at.axes[0])
        return at.evaluate(SEGMENT_SOFTMAX, ids, count) * at.if_live(dy)


class Ragged(Op):
    """A segment function of a vector whose segments lie in order, as the rows of a CSR matrix do.

    `offsets` has the position at which each begins, and last the vector's length.
    """

    public, one_axis, grouped = False, True, True
    own = (Argument("offsets", "Tensor"),)

    def __init__(self, by_ids: _BySegment) -> None:
        self.by_ids, self.name, self.shifts = by_ids, by_ids.name.replace("segment", "ragged"), by_ids.shifts
        super().__init__()

    def results(self, *own: Any) -> tuple[Result, ...]:
        return self.by_ids.results(None, len(own[0]) - 1)

    def check(self, call: Call, *own: Any) -> tuple[Any, ...]:
        offsets = call.integers("offsets", *own)
        if offsets[0] or offsets[-1] != call.n or (offsets[1:] < offsets[:-1]).any():
            raise ValueError(
                "x is not a valid sparse array: its offsets must rise from 0 to its entries' count"
            )
        return (offsets,)

    def formula(self, scores: Scores, offsets: Array) -> Array:
        return self.by_ids.formula(scores, *_as_ids(offsets, scores))

    def gradient(self, scores: Scores, dy: Array, offsets: Array) -> Array:
        return self.by_ids.gradient(scores, dy, *_as_ids(offsets, scores))

    def derivative(self, at: Point, dy: Array, offsets: Array) -> Array:
        return self.by_ids.derivative(at, dy, *_as_ids(offsets, at.scores))


SEGMENT_SOFTMAX, SEGMENT_LOG_SOFTMAX, SEGMENT_LOGSUMEXP = (
    SegmentSoftmax(),
    SegmentLogSoftmax(),
    SegmentLogSumExp(),
)
for _op in (SEGMENT_SOFTMAX, SEGMENT_LOG_SOFTMAX, SEGMENT_LOGSUMEXP):
    Ragged(_op)


def _as_ids(offsets: Array, scores: Scores) -> tuple[Array, int]:
    space = Space(offsets, "float64")
    positions = space.arange(scores.x.shape[0])
    return space.xp.searchsorted(space.cast(offsets, "int64"), positions, side="right") - 1, len(offsets) - 1


def _extremes(library: Library, ids: Array) -> tuple[float, float] | None:
    """Or 0 in place of a lowest id that is not negative. Read as unsigned, a negative one is the highest."""
    if type(ids) is np.ndarray and ids.size and ids.dtype in (np.int64, np.int32):
        highest = ids.item(ids.view(f"u{ids.itemsize}").argmax())
        if highest >= 0:
            return 0, highest
    return library.extremes(ids)


def _in_range(library: Library, ids: Array, count: int) -> Array:
    ids = library.rounded(ids, "int64")
    return library.xp.all((ids >= 0) & (ids < min(count, library.xp.iinfo(ids.dtype).max)))
