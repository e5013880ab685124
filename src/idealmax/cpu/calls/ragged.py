"""The segment functions of a vector whose segments lie in order, given by their offsets."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from idealmax.core.scores import Scores
from idealmax.cpu.binding.recipe import Fit
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.kernels import ragged
from idealmax.cpu.launch import Arrays, launch
from idealmax.cpu.results import LIKE_X, Array, New

MOST_PARTS = 64
LEAST_PART = 16384
"""Entries enough to pay for a thread's share."""
_SAMPLES = 16


def _launch(kernel: type[Kernel], scores: Scores, offsets: Array, arrays: Arrays) -> None:
    """Operands with a value per segment have them along the axis."""
    x, count = scores.x, len(offsets) - 1
    parts = max(1, min(MOST_PARTS, (len(x) + 8 * count) // LEAST_PART))
    copies = scores._replace(x=np.broadcast_to(x, (parts, len(x))) if parts > 1 else x[None], axes=(1,))
    given = {name: array[None] if array.ndim == 1 else array for name, array in arrays.items()}
    launch(kernel, copies, {"offsets": offsets[None], "count": np.array(count)} | _parts(parts) | given)


@lru_cache(MOST_PARTS)
def _parts(parts: int) -> Arrays:
    return {"parts": np.array(parts), "part": np.arange(parts)[:, None]}


def offsets_of(ids: Array, count: int) -> Array | None:
    """Where each of `count` segments begins among contiguous ids below `count`. None unless they are sorted."""
    samples = ids[:: len(ids) // _SAMPLES + 1].tolist()
    if samples != sorted(samples):
        return None
    offsets, ordered = np.empty(count + 1, np.int64), np.ones((MOST_PARTS, 1), bool)
    scores = Scores(ids, (0,), None, False, None, None, "float32", "float32")
    _launch(ragged.Offsets, scores, offsets, {"ordered": ordered})
    return offsets if ordered.all() else None


def _map(kernel: type[Kernel], scores: Scores, offsets: Array, **arrays: Array) -> Array:
    _launch(kernel, scores, offsets, arrays | {"y": (y := LIKE_X.allocate(scores))})
    return y


def ragged_softmax(scores: Scores, offsets: Array) -> Array:
    return _map(ragged.Softmax, scores, offsets)


def ragged_log_softmax(scores: Scores, offsets: Array) -> Array:
    return _map(ragged.LogSoftmax, scores, offsets)


def ragged_logsumexp(scores: Scores, offsets: Array) -> Array:
    totals = New(Fit.COUNTED, length=len(offsets) - 1).allocate(scores)
    _launch(ragged.LogSumExp, scores, offsets, {"result": totals})
    return totals


def grad_ragged_softmax(scores: Scores, dy: Array, offsets: Array) -> Array:
    y = ragged_softmax(scores._replace(result=scores.work), offsets)
    from_result = scores._replace(x=y, where=None, bias=None, masked=None)
    dx = y if scores.result == scores.work else LIKE_X.allocate(scores)
    _launch(ragged.SoftmaxGradient, from_result, offsets, {"dy": dy, "y": dx})
    return dx


def grad_ragged_log_softmax(scores: Scores, dy: Array, offsets: Array) -> Array:
    return _map(ragged.LogSoftmaxGradient, scores, offsets, dy=dy)


def grad_ragged_logsumexp(scores: Scores, dy: Array, offsets: Array) -> Array:
    return _map(ragged.LogSumExpGradient, scores, offsets, slice_dy=dy)
