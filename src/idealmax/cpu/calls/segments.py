"""The segment functions and their gradients, by ids or by offsets.

The core's kernels serve where the entries can be taken segment by segment: a vector whose ids are sorted, or
neighbouring slices, which share the cost of sorting them. Any other slice keeps its segments in tables.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from idealmax.core.numpy_types import named, rounded
from idealmax.core.op import AXIS, OWN, X
from idealmax.core.scores import Scores
from idealmax.cpu.binding.recipe import Fit, Source
from idealmax.cpu.calls import grouping
from idealmax.cpu.calls.grouping import LEAST_PART
from idealmax.cpu.declared import Declared, Given, Launch, Unwrap
from idealmax.cpu.gathering import would_thrash
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.kernels import ragged, segments
from idealmax.cpu.launch import Arrays, is_traced, launch
from idealmax.cpu.results import LIKE_X, Array, New, along_axis
from idealmax.cpu.tiles.table import Table

MOST_PARTS = 16
"""Of a slice, each with tables of its own."""
MOST_IDS_PER_ENTRY = 4
"""Up to here, walking the unused ids costs no more than renumbering the others."""
LEAST_RAGGED = 2 * LEAST_PART
"""Ids enough to pay for the search for their offsets. With fewer, a call is a launch or two."""

_INT64, _UINT64, _BYTE = map(np.dtype, ("int64", "uint64", "uint8"))


class _Function(NamedTuple):
    """Called with `(scores, ids, count)`, and `dy` before the ids if it is a gradient."""

    in_tables: type[segments.Segments]
    in_order: type[Kernel]
    dy: str | None = None
    """The operand that `dy` is. `slice_dy` has a value per segment."""
    result: str = "y"
    """Likewise, `result` has."""
    flags: tuple[str, ...] = ()
    """For the tables."""

    def __call__(self, scores: Scores, *own: Any) -> Array:
        (*dy, ids, count), x, traced = own, scores.x, is_traced(scores)
        if traced:  # no one has seen the ids, and one out of range must not lead outside the arrays
            ids = ids.clip(0, count - 1)
        elif count > MOST_IDS_PER_ENTRY * len(ids):
            return self._renumbered(scores, dy, ids, count)
        elif x.ndim == 1 and len(ids) >= LEAST_RAGGED:
            offsets = grouping.offsets_of(ids, count)
            if offsets is not None:
                return self.by_offsets(scores, *dy, offsets)
        together = grouping.together(
            x.shape, None if traced else x.strides, scores.axes[0], self.result == "y"
        )
        if together is None:
            return self._by_tables(scores, self._operands(dy, count), ids, count)
        return self._unrounded(self._together, scores, self._operands(dy, count), ids, count, together)

    def by_offsets(self, scores: Scores, *own: Any) -> Array:
        """With offsets in place of the ids and their count."""
        *dy, offsets = own
        return self._unrounded(self._in_parts, scores, self._operands(dy, len(offsets) - 1), offsets)

    def _operands(self, dy: list[Array], count: int) -> Arrays:
        result = LIKE_X if self.result == "y" else New(Fit.COUNTED, length=count)
        return ({self.dy: dy[0]} if self.dy else {}) | {self.result: result}

    def _unrounded(self, run: Callable[..., Array], scores: Scores, *others: Any) -> Array:
        """Softmax's gradient keeps the probabilities in its result, so that must have the working type."""
        if scores.result == scores.work or self.in_order is not ragged.SoftmaxGradient:
            return run(scores, *others)
        dx = run(scores._replace(result=scores.work), *others)
        return dx.astype(named(scores.result)) if is_traced(scores) else rounded(dx, scores.result)

    def _renumbered(self, scores: Scores, dy: list[Array], ids: Array, count: int) -> Array:
        used, ids = np.unique(ids, return_inverse=True)
        index: Any = (*[slice(None)] * scores.axes[0], used)
        result = self(scores, *([dy[0][index]] if self.dy == "slice_dy" else dy), ids, len(used))
        if self.result == "y":
            return result
        everything = New(Fit.COUNTED, length=count).allocate(scores)
        everything.fill(-np.inf)
        everything[index] = result
        return everything

    def _in_parts(self, scores: Scores, arrays: Arrays, offsets: Array) -> Array:
        arrays[self.result] = y = arrays[self.result].allocate(scores)
        grouping.launch_in_parts(self.in_order, scores, offsets, arrays)
        return y

    def _together(
        self, scores: Scores, arrays: Arrays, ids: Array, count: int, how: grouping.Together
    ) -> Array:
        x, (axis,) = scores.x, scores.axes
        order, offsets = grouping.sort(grouping.as_scores(ids), count + 1, len(ids) >= 2**31)
        to_axis = _to_axis(axis, x.ndim)
        groups = {"count": np.array(count), "order": order[to_axis], "offsets": offsets[to_axis]}
        arrays = groups | {"duties": grouping.duties(how)} | arrays
        if is_traced(scores) or not would_thrash(self.in_order, scores):
            return launch(self.in_order, scores, arrays, ragged.LANES[how.lanes])[self.result]
        # `launch` would cut x into blocks, and so part the neighbours, unless a slice spans a second axis.
        y = self._add_axis(scores, arrays, self.in_order)
        launch(self.in_order, scores._replace(x=x[None], axes=(0, axis + 1)), arrays, ragged.LANES[how.lanes])
        return y

    def _by_tables(self, scores: Scores, arrays: Arrays, ids: Array, count: int) -> Array:
        x, kernel = scores.x, self.in_tables
        groups = {"count": np.array(count), "ids": along_axis(scores, ids)}
        room = Table.bytes_for(count, kernel.row_values * named(scores.work).itemsize)
        if x.size > len(ids) or is_traced(scores):
            return launch(kernel, scores, groups | arrays, *self.flags, room=room)[self.result]
        # Each part merges all parts' tables, which should stay less work than its entries.
        parts = min(MOST_PARTS, len(ids) // LEAST_PART, isqrt(len(ids) // count)) & -2
        if not parts:
            groups["tables"] = np.empty(room, np.uint8)[_to_axis(scores.axes[0], x.ndim)]
            return launch(kernel, scores, groups | arrays, *self.flags)[self.result]
        y, leading = self._add_axis(scores, arrays, kernel), (parts,) + (1,) * x.ndim
        groups["tables"] = np.empty((parts, room), np.uint8)[:, 0].reshape(leading)
        arrays |= groups | {"parts": np.array(parts), "part": np.arange(parts).reshape(leading)}
        copies = scores._replace(x=np.broadcast_to(x, (parts, *x.shape)), axes=(scores.axes[0] + 1,))
        for stage in segments.STAGES:
            launch(kernel, copies, arrays, *self.flags, stage)
        return y

    def _add_axis(self, scores: Scores, arrays: Arrays, kernel: type[Kernel]) -> Array:
        """Make the result, and fit the operands to an x with a new first axis."""
        arrays[self.result] = y = arrays[self.result].allocate(scores)
        arrays |= {name: array[None] for name, array in arrays.items() if kernel.role(name) == "slice"}
        return y

    def declare(self, flag: str | None, *own: Any) -> Launch:
        """For the binding: the count, the operands that group the entries, and `dy` if there is one."""
        names = ("order", "offsets", "duties") if flag else ("ids", "tables")
        operands: dict[str, Given | New] = {"count": Given(0, Fit.CHECKED, Source.COUNT)}
        operands |= {name: Given(place, Fit.CHECKED_SLICES) for place, name in enumerate(names, 1)}
        if self.dy:
            operands[self.dy] = Given(len(own) - 1, Fit.ENTRIES if self.dy == "dy" else Fit.COUNTED)
        operands[self.result] = LIKE_X if self.result == "y" else New(Fit.COUNTED)
        if flag:
            return Launch(self.in_order, operands, (flag,))
        return Launch(self.in_tables, operands, self.flags)

    @property
    def binding(self) -> Callable[[Unwrap], Callable[..., Any]]:
        return partial(_binding, self)


@cache
def _to_axis(axis: int, ndim: int) -> tuple[Any, ...]:
    """The index that lays a vector along one of x's axes."""
    return (None,) * axis + (slice(None),) + (None,) * (ndim - 1 - axis)


def _binding(function: _Function, unwrap: Unwrap) -> Callable[..., Any]:
    """It takes calls with few ids, in the working type. Only the ids are checked in Python."""

    def unrounded(arguments: Any) -> Scores | None:
        scores = unwrap(arguments)
        return scores if scores and scores.work == scores.result else None

    writes = function.result == "y"
    flags = (None, *ragged.LANES.values())
    compiled = {flag: Declared(partial(function.declare, flag)).binding(unrounded) for flag in flags}
    sort, row_bytes = grouping.sort.binding(unwrap), 8 * function.in_tables.row_values

    def binding(*arguments: Any) -> Any:
        x, axis, ids, count = arguments[X], arguments[AXIS], arguments[-2], arguments[-1]
        if not (type(ids) is np.ndarray and ids.dtype is _INT64 and type(axis) is int and x.size):
            return None
        shape, ndim = x.shape, x.ndim
        if not (-ndim <= axis < ndim and ids.shape == (n := shape[axis],) and n < LEAST_RAGGED):
            return None
        highest = ids.item(ids.view(_UINT64).argmax())  # or a negative one, if there is any
        count = highest + 1 if count is None else count
        if type(count) is not int or not 0 <= highest < count <= n:
            return None
        common, dy = arguments[:OWN], arguments[OWN:-2]
        if ndim == 1:
            return compiled[None](
                *common, count, ids, np.empty(Table.bytes_for(count, row_bytes), _BYTE), *dy
            )
        how, to_axis = grouping.together(shape, x.strides, axis % ndim, writes), _to_axis(axis % ndim, ndim)
        found = how and sort(ids, 0, None, None, None, None, None, count + 1, False)
        if not (how and found):
            return None
        groups = count, found[0][to_axis], found[1][to_axis], grouping.duties(how)
        return compiled[ragged.LANES[how.lanes]](*common, *groups, *dy)

    return binding


segment_softmax = _Function(segments.SegmentSoftmax, ragged.Softmax)
segment_log_softmax = _Function(segments.SegmentLogSoftmax, ragged.LogSoftmax)
segment_logsumexp = _Function(segments.SegmentLogSumExp, ragged.LogSumExp, result="result")
grad_segment_softmax = _Function(segments.SegmentGradient, ragged.SoftmaxGradient, "dy", flags=("softmax",))
grad_segment_log_softmax = _Function(segments.SegmentGradient, ragged.LogSoftmaxGradient, "dy")
grad_segment_logsumexp = _Function(segments.SegmentLogSumExpGradient, ragged.LogSumExpGradient, "slice_dy")

ragged_softmax = segment_softmax.by_offsets
ragged_log_softmax = segment_log_softmax.by_offsets
ragged_logsumexp = segment_logsumexp.by_offsets
grad_ragged_softmax = grad_segment_softmax.by_offsets
grad_ragged_log_softmax = grad_segment_log_softmax.by_offsets
grad_ragged_logsumexp = grad_segment_logsumexp.by_offsets
