"""The segment functions and their gradients: by tables, or through `ragged` if a vector's ids are sorted."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from idealmax.core.axes import Shape
from idealmax.core.op import AXIS, OWN, X
from idealmax.core.scores import Scores
from idealmax.cpu.binding.recipe import Fit, Source
from idealmax.cpu.calls import ragged
from idealmax.cpu.declared import Declared, Given, Launch, Unwrap
from idealmax.cpu.gathering import would_thrash
from idealmax.cpu.kernels import segments
from idealmax.cpu.launch import Arrays, is_traced, launch
from idealmax.cpu.results import LIKE_X, Array, New, along_axis
from idealmax.cpu.tiles.table import Table

MOST_PARTS = 16
LEAST_PART = 16384
"""Entries enough to pay for a launch per stage."""
MOST_IDS_PER_ENTRY = 4
"""Up to here, walking the tables' unused rows costs no more than sorting the ids."""
LEAST_RAGGED = 4096
"""Ids enough to pay for the search for their offsets."""
LONGEST_GATHERED = 64
"""Slices of up to this length are taken together even if they are not neighbours in memory."""

_INT64, _UINT64 = np.dtype(np.int64), np.dtype(np.uint64)


@lru_cache(256)
def _together(shape: Shape, strides: Shape | None, axis: int) -> tuple[int, Array | None]:
    """How many slices to take at once, and the kernel's `width`. Without strides, x is in C's order."""
    steps = [abs(stride) for stride in strides] if strides else range(len(shape), 0, -1)
    others = [a for a, size in enumerate(shape) if a != axis and size > 1 and steps[a]]
    across = min(others, key=steps.__getitem__, default=None)
    if across is None or (steps[across] > steps[axis] and shape[axis] > LONGEST_GATHERED):
        return 1, None
    slices = shape[across]
    lanes = next((lanes for lanes in segments.LANES if lanes >= slices), max(segments.LANES))
    width = np.zeros(slices, np.int8)
    width[::lanes], width[(slices - 1) // lanes * lanes] = lanes, (slices - 1) % lanes + 1
    return lanes, width.reshape([slices if a == across else 1 for a in range(len(shape))])


class _BySegment(NamedTuple):
    """A function of `(scores, ids, count)`, with `dy` before the ids if it is a gradient."""

    kernel: type[segments.Segments]
    if_sorted: Callable[..., Array]
    dy: str | None = None
    """The operand that `dy` is. `seeds` has a value per segment."""
    result: str = "y"
    """Likewise, `totals` has."""
    flags: tuple[str, ...] = ()

    def __call__(self, scores: Scores, *own: Any) -> Array:
        *dy, ids, count = own
        if is_traced(scores):  # no one has seen the ids, and one out of range must not lead outside the tables
            return self._by_tables(scores, dy, ids.clip(0, count - 1), count)
        if count > MOST_IDS_PER_ENTRY * len(ids) or len(ids) < count < scores.x.size:
            return self._renumbered(scores, dy, ids, count)
        vector = scores.x.ndim == 1 and len(ids) >= LEAST_RAGGED
        if vector and (offsets := ragged.offsets_of(ids, count)) is not None:
            return self.if_sorted(scores, *dy, offsets)
        return self._by_tables(scores, dy, ids, count)

    def _renumbered(self, scores: Scores, dy: list[Array], ids: Array, count: int) -> Array:
        """Each id takes a row of the tables, so where most are unused, the others get new ones."""
        used, ids = np.unique(ids, return_inverse=True)
        index = (*[slice(None)] * scores.axes[0], used)
        result = self(scores, *([dy[0][index]] if self.dy == "seeds" else dy), ids, len(used))
        if self.result != "totals":
            return result
        everything = New(Fit.COUNTED, length=count).allocate(scores)
        everything.fill(-np.inf)
        everything[index] = result
        return everything

    def _by_tables(self, scores: Scores, dy: list[Array], ids: Array, count: int) -> Array:
        x, (axis,), traced = scores.x, scores.axes, is_traced(scores)
        lanes, width = _together(x.shape, None if traced else x.strides, axis)
        flags, room = self._flags(lanes), self._room(count, lanes, 8 if scores.work == "float64" else 4)
        arrays: Arrays = {"ids": along_axis(scores, ids), "count": np.array(count)}
        arrays |= {} if width is None else {"width": width}
        arrays |= {self.dy: dy[0]} if self.dy else {}
        result = LIKE_X if self.result == "y" else New(Fit.COUNTED, length=count)
        # Each part merges all parts' tables, which should stay less work than its entries.
        parts = min(MOST_PARTS, x.size // LEAST_PART, isqrt(len(ids) // count)) & -2
        if x.size != len(ids) * (1 if width is None else width.item(0)):  # threads can share the tiles
            parts = 0
        if traced or not (parts or would_thrash(self.kernel, scores)):
            return launch(self.kernel, scores, arrays | {self.result: result}, *flags, room=room)[self.result]
        arrays[self.result] = y = result.allocate(scores)
        arrays |= {name: arrays[name][None, None] for name in ("totals", "seeds", "width") if name in arrays}
        # With a second axis, of length 1, `launch` does not cut x into blocks, which would break up the tiles.
        copies = scores._replace(x=np.broadcast_to(x, (parts or 1, 1, *x.shape)), axes=(1, axis + 2))
        if not parts:
            launch(self.kernel, copies, arrays, *flags, room=room)
            return y
        leading = (parts, 1) + (1,) * x.ndim
        arrays["tables"] = np.empty((parts, room), np.uint8)[:, 0].reshape(leading)
        arrays |= {"parts": np.array(parts), "part": np.arange(parts).reshape(leading), "apart": np.array(room)}
        for stage in segments.STAGES:
            launch(self.kernel, copies, arrays, *flags, stage)
        return y

    def _flags(self, lanes: int) -> tuple[str, ...]:
        return (*self.flags, segments.LANES[lanes]) if lanes > 1 else self.flags

    def _room(self, count: int, lanes: int, itemsize: int) -> int:
        return Table.bytes_for(count, self.kernel.row_values * itemsize, lanes)

    def _declared(self, lanes: int, *own: Any) -> Launch:
        """For `(ids, count)`, then the `width` if there are lanes, then `dy` if it is a gradient."""
        operands: dict[str, Given | New] = {
            "ids": Given(0, Fit.CHECKED_SLICES),
            "count": Given(1, Fit.CHECKED, Source.COUNT),
        }
        if lanes > 1:
            operands["width"] = Given(2, Fit.CHECKED_SLICES)
        if self.dy:
            operands[self.dy] = Given(len(own) - 1, Fit.COUNTED if self.dy == "seeds" else Fit.ENTRIES)
        operands[self.result] = LIKE_X if self.result == "y" else New(Fit.COUNTED)
        return Launch(self.kernel, operands, self._flags(lanes), one_axis=True)

    @property
    def binding(self) -> Callable[[Unwrap], Callable[..., Any]]:
        return partial(_binding, self)


def _binding(function: _BySegment, unwrap: Unwrap) -> Callable[..., Any]:
    """It takes a call of one launch whose tables fit on the stack. Only the ids are checked in Python."""
    compiled, most = {}, {}
    for lanes in (1, *segments.LANES):
        compiled[lanes] = Declared(partial(function._declared, lanes)).binding(unwrap)
        fixed, each = function._room(0, lanes, 8), function._room(1, lanes, 8) - function._room(0, lanes, 8)
        most[lanes] = (segments.STACK_ROOM - fixed) // each

    def binding(*arguments: Any) -> Any:
        x, axis, ids, count = arguments[X], arguments[AXIS], arguments[-2], arguments[-1]
        if not (type(ids) is np.ndarray and ids.dtype is _INT64 and type(axis) is int and x.size):
            return None
        if not (-x.ndim <= axis < x.ndim and ids.shape == (x.shape[axis],) and len(ids) < LEAST_RAGGED):
            return None
        highest = ids.item(ids.view(_UINT64).argmax())  # or a negative one, if there is any
        count = highest + 1 if count is None else count
        if type(count) is not int or not 0 <= highest < count:
            return None
        lanes, own = 1, (ids, count)
        if x.ndim > 1:
            lanes, width = _together(x.shape, x.strides, axis := axis % x.ndim)
            ids = ids[(None,) * axis + (..., *(None,) * (x.ndim - 1 - axis))]
            own = (ids, count) if width is None else (ids, count, width)
        return compiled[lanes](*arguments[:OWN], *own, *arguments[OWN:-2]) if count <= most[lanes] else None

    return binding


segment_softmax = _BySegment(segments.SegmentSoftmax, ragged.ragged_softmax)
segment_log_softmax = _BySegment(segments.SegmentLogSoftmax, ragged.ragged_log_softmax)
segment_logsumexp = _BySegment(segments.SegmentLogSumExp, ragged.ragged_logsumexp, result="totals")
grad_segment_softmax = _BySegment(segments.SegmentGradient, ragged.grad_ragged_softmax, "dy", flags=("softmax",))
grad_segment_log_softmax = _BySegment(segments.SegmentGradient, ragged.grad_ragged_log_softmax, "dy")
grad_segment_logsumexp = _BySegment(segments.SegmentLogSumExpGradient, ragged.grad_ragged_logsumexp, "seeds")
