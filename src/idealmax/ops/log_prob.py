"""log_prob, at one index per slice or at several. The score options are those of `softmax`."""

from __future__ import annotations

from math import inf, nan
from typing import Any

import numpy as np

from idealmax.adapters.dispatch import Probe, apply
from idealmax.core import arguments as checks
from idealmax.core.axes import LAST, UNSET, along, broadcasts_to, reduced_axes
from idealmax.core.chunks import Axes, Chunk, Summary, entries_at, state_of
from idealmax.core.library import SLICE_LENGTH, Call
from idealmax.core.likely import through_log
from idealmax.core.op import PER_SLICE, Argument, Arguments, Gradient, Op, Result, Rule
from idealmax.core.point import Point
from idealmax.core.rows import Rows
from idealmax.core.scores import Array, Scores
from idealmax.core.space import quiet
from idealmax.core.state import log_probabilities
from idealmax.core.targets import is_counted
from idealmax.core.theta import Theta
from idealmax.ops.chunks import summary_of


def log_prob(
    x: Array,
    index: int | Array,
    axis: int = LAST,
    *,
    dim: int = UNSET,
    ignore_index: int | None = None,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`log_softmax` at `index`, with its bound. A dead entry gives −inf.

    Args:
        index: One int, or one per slice in x's shape without `axis`. With as many dimensions as x, it picks
            several entries per slice, as in `take_along_axis`. A negative or too large one is an
            `IndexError`.
        ignore_index: An index that gives 0 and no gradient, even if its slice is NaN.

    >>> log_prob([[0.0, 0.0], [2.0, 0.0]], [1, 0]).round(4)
    array([-0.6931, -0.1269])
    >>> log_prob([[2.0, 0.0]], [[1, 0, -100]], ignore_index=-100).round(4)
    array([[-2.1269, -0.1269,  0.    ]])
    """
    axis = along(axis, dim)  # type: ignore[assignment]
    op, own = op_for(x, index, axis, ignore_index)
    return apply(op, (x, axis, theta, temperature, where, bias, dtype, *own))


def op_for(x: Array, index: Any, axis: Any, ignore_index: int | None) -> tuple[Op, tuple[Any, ...]]:
    """The op that takes such an index, and its own arguments."""
    ndim = index.ndim if hasattr(index, "ndim") else _ndim(index)
    if not ndim or ndim != (x.ndim if hasattr(x, "ndim") else _ndim(x)):
        return (LOG_PROB, (index,)) if ignore_index is None else (LOG_PROB_IGNORING, (index, ignore_index))
    # The axis of a labelled array may be a name; the check will count the indices.
    if hasattr(x, "dims") or hasattr(x, "iloc") or hasattr(x, "null_count"):
        return LOG_PROB_SEVERAL, (index, None, ignore_index)
    shape = index.shape if hasattr(index, "shape") else np.shape(index)
    return LOG_PROB_SEVERAL, (index, shape[(*reduced_axes(axis, ndim), 0)[0]], ignore_index)


def _ndim(value: Any) -> int:
    """As `np.ndim`, but without converting a list."""
    if isinstance(value, list | tuple | range):
        return 1 + (_ndim(value[0]) if value else 0)
    return _ndim(value.x) if type(value) is Probe else len(getattr(value, "shape", ()))


class LogProb(Op):
    """Its subclasses also take `ignore_index`, as their last argument."""

    name, result, one_axis = "log_prob", PER_SLICE, True
    own: tuple[Argument, ...] = (Argument("index", "Tensor", Rule.SLICES),)

    def check(self, call: Call, *own: Any) -> tuple[Any, ...]:
        index, ignored = own[0], _ignored(own)
        if type(index) is int and index != ignored:  # it may be too large for any array
            checks.check_range("index", index, index, call.n, SLICE_LENGTH)
        index = call.integers("index", index)
        if index.ndim:
            meaning = "one value per slice, unless it has as many dimensions as x"
            checks.check_shape("index", index.shape, call.slices, meaning)
        return call.library.indices("index", index, call.slices, call.n, ignored)[: len(own)]

    @quiet
    def formula(self, scores: Scores, index: Array, ignored: int | None = None) -> Array:
        rows = Rows(scores)
        logp = rows.space.cast(0 - rows.surprise(one_hot(rows, index)), scores.work)
        return rows.per_slice(rows.xp.where(_counted(rows, rows.column(index), ignored), logp, 0.0))

    @quiet
    def gradient(self, scores: Scores, dy: Array, index: Array, ignored: int | None = None) -> Array:
        rows = Rows(scores)
        counted = _counted(rows, rows.column(index), ignored)
        by_scores = rows.real_column(dy) * rows.through_log(one_hot(rows, index))
        return rows.gradient(by_scores, rows.live & counted, rows.has_nan & counted)

    def derivative(self, at: Point, dy: Array, index: Array, ignored: int | None = None) -> Array:
        g = at.xp.where(at.at_index(index), at.column(dy), 0.0)
        if ignored is None:
            return at.through_log(g)
        return through_counted(at, g, at.column(is_counted(at.library, index, ignored)))

    def summarise(self, scores: Scores, chunk: Chunk, index: Array, *_: Any) -> Summary:
        """With the entries at the indices that this chunk has, and −inf for the others."""
        (axis,), shape, summary = scores.axes, scores.x.shape, summary_of(scores)
        if 0 < np.ndim(index) < len(shape):
            index = np.expand_dims(index, axis)
        local = index - np.full(summary["peak"].shape, chunk.start)
        inside = (local >= 0) & (local < shape[axis])
        entries = entries_at(scores, np.where(inside, local, 0)) if shape[axis] else summary["peak"]
        return summary | {"entry": np.where(inside, entries, -inf), "found": inside}

    def merge(self, parts: Summary, whole: Summary, axes: Axes, theta: Theta, *own: Any) -> Summary:
        count = parts["peak"].shape[axes[0]]
        return {name: np.max(np.split(parts[name], count, axes[0]), 0) for name in ("entry", "found")}

    def conclude(self, summary: Summary, theta: Theta, *own: Any) -> Array:
        """Only an ignored index is in no chunk."""
        return np.where(summary["found"], log_probabilities(summary["entry"], state_of(summary), theta), 0)


class SharedKernelGradient(Gradient):
    """The gradient of an op that runs on another op's kernels."""

    def kernel_name(self, own: Arguments) -> str:
        return f"grad_{self.forward.kernel_name(own[1:])}"


class LogProbIgnoring(LogProb):
    name, own = "log_prob_ignoring", (*LogProb.own, Argument("ignore_index", "int"))

    def kernel_name(self, own: Arguments) -> str:
        return LogProb.name

    def gradient_op(self) -> Gradient:
        return SharedKernelGradient(self, self.gradient)


class LogProbSeveral(Op):
    """`k` is the number of indices per slice."""

    name, one_axis = "log_prob_several", True
    own = (
        Argument("index", "Tensor", Rule.RESIZED),
        Argument("k", "SymInt"),
        Argument("ignore_index", "int?"),
    )
    summarise, merge, conclude = LogProb.summarise, LogProb.merge, LogProb.conclude

    def results(self, *own: Any) -> tuple[Result, ...]:
        return (Result(Rule.RESIZED, own[1]),)

    def check(self, call: Call, *own: Any) -> tuple[Any, ...]:
        index, ignored, library, n = call.integers("index", own[0]), _ignored(own), call.library, call.n
        (axis,) = call.scores.axes
        shape = checks.shape_with_length(call.scores, k := index.shape[axis])
        if not broadcasts_to(tuple(index.shape), shape):
            raise ValueError(
                f"index has shape {tuple(index.shape)}, but x has {tuple(call.scores.x.shape)}; "
                "their lengths must match except along axis"
            )
        index = call.stretched("index", index, shape)
        if library.defers or library.extremes(index) is not None:
            index, ignored = library.indices("index", index, shape, n, ignored)
            return index, k, ignored
        index = library.dense(library.rounded(index, "int64"), "int64", shape)
        valid = ((index >= 0) & (index < n)) | ~is_counted(library, index, ignored)
        library.require(lambda: library.xp.all(valid, axis=axis), "index is out of range")
        return index, k, ignored

    @quiet
    def formula(self, scores: Scores, index: Array, k: int, ignored: int | None) -> Array:
        rows = Rows(scores)
        xp, index = rows.xp, _rows_of(rows, index)
        if not rows.n:  # so every index is ignored
            return rows.entries(rows.space.full(index.shape, 0.0))
        logp = xp.take_along_axis(rows.logp, xp.clip(index, 0, rows.n - 1), axis=-1)
        return rows.entries(xp.where(_counted(rows, index, ignored), logp, 0.0))

    @quiet
    def gradient(self, scores: Scores, dy: Array, index: Array, k: int, ignored: int | None) -> Array:
        rows = Rows(scores)
        xp, index = rows.xp, _rows_of(rows, index)
        each = _counted(rows, index, ignored)
        g = _summed_at(rows, index, xp.where(each, rows.like_x(dy), 0.0))
        counted = xp.any(each, axis=-1, keepdims=True)
        return rows.gradient(rows.through_log(g), rows.live & counted, rows.has_nan & counted)

    def derivative(self, at: Point, dy: Array, index: Array, k: int, ignored: int | None) -> Array:
        xp, (axis,) = at.xp, at.axes
        index = xp.broadcast_to(at.library.rounded(index, "int64"), dy.shape)
        each = is_counted(at.library, index, ignored)
        g = at.add_at(at.p, xp.where(each, index, 0), xp.where(each, dy, 0.0), axis)
        return through_counted(at, g, xp.any(each, axis=axis, keepdims=True))


LOG_PROB, LOG_PROB_IGNORING, LOG_PROB_SEVERAL = LogProb(), LogProbIgnoring(), LogProbSeveral()


def _ignored(own: Arguments) -> int | None:
    return None if len(own) == 1 or own[-1] is None else checks.integer("ignore_index", own[-1])


def _counted(rows: Rows, index: Array, ignored: int | None) -> Array:
    return index == index if ignored is None else rows.space.cast(index, "int64") != ignored


def one_hot(rows: Rows, index: Array) -> Array:
    """NaN for an index out of range, which comes here only if it is ignored or could not be checked."""
    index = rows.space.cast(rows.column(index), "int64")
    hot = rows.space.cast(rows.space.arange(rows.n) == index)
    return rows.xp.where((index < 0) | (index >= rows.n), nan, hot)


def through_counted(at: Point, g: Array, counted: Array) -> Array:
    """`at.through_log(g)`, but 0 in the slices that do not count, even if they are NaN."""
    xp = at.xp
    p = xp.where(counted, at.p, 0.0)
    return xp.where(counted & (at.live | xp.isnan(p)), through_log(xp, at.sum, g, p), 0.0)


def _rows_of(rows: Rows, index: Array) -> Array:
    """The indices with the axis last, as the rows have it."""
    return rows.space.cast(rows.xp.moveaxis(index, rows.scores.axes[0], -1), "int64")


def _summed_at(rows: Rows, index: Array, terms: Array) -> Array:
    """Rows of zeros with the `terms` added at `index`, in `n·log k` steps: the Array API has no scatter."""
    xp, k = rows.xp, index.shape[-1]
    if not k:
        return xp.zeros_like(rows.x)

    def take(array: Array, places: Array) -> Array:
        return xp.take_along_axis(array, places, axis=-1)

    order, steps = xp.argsort(index, axis=-1), [2**bit for bit in range((k - 1).bit_length())]
    index, terms = take(index, order), take(terms, order)
    for step in steps:  # the last of equal indices ends up with the sum of their terms
        earlier = xp.where(index[..., step:] == index[..., :-step], terms[..., :-step], 0.0)
        terms = xp.concat([terms[..., :step], terms[..., step:] + earlier], axis=-1)
    positions = xp.broadcast_to(rows.space.arange(rows.n), (*rows.shape, rows.n))
    last = xp.zeros_like(positions)
    for step in reversed(steps):  # bisect for the last index that is not past each position
        trial = xp.clip(last + step, max=k - 1)
        last = xp.where(take(index, trial) <= positions, trial, last)
    return xp.where(take(index, last) == positions, take(terms, last), 0.0)
