"""top_k, its gradient, top_mask and sample."""

from __future__ import annotations

from functools import lru_cache, partial
from typing import Any

import numpy as np

from idealmax.core.backend import LIKELY
from idealmax.core.numpy_types import named
from idealmax.core.scores import Scores
from idealmax.cpu.binding.recipe import Fit, Source
from idealmax.cpu.calls.losses import grad_cross_entropy
from idealmax.cpu.declared import Declared, Given, Launch
from idealmax.cpu.kernels.candidates import Candidates
from idealmax.cpu.kernels.draw import table_bytes
from idealmax.cpu.kernels.filters import Filtering, TopMask
from idealmax.cpu.kernels.heap import Heap
from idealmax.cpu.kernels.sample import ManyDraws, Sample
from idealmax.cpu.kernels.top_k import TopK, TopKByHeap
from idealmax.cpu.launch import Arrays, launch, never_traced
from idealmax.cpu.results import Array, New

MOST_PASSED = 2048
"""Up to this many entries in all of k passes over a slice, the passes are faster than a heap."""
LONGEST_PASSED = 2048
"""In a slice of up to this many bytes they are for any k: a pass costs less than an insertion."""
FEW_DRAWS = 4
"""Up to this many draws per slice, walking a short slice for each is faster than building a table."""
MOST_CANDIDATE_BYTES = 2**20
"""Per column of the candidates' copy. A row with more is filtered where it lies, which is slower."""

_MASK = New(Fit.ENTRIES, "int8")


def _top_k(scores: Scores, k: int, log: bool, arrays: Arrays) -> Arrays:
    arrays |= {"values": New(Fit.COUNTED, None, k), "indices": New(Fit.COUNTED, "int64", k)}
    n, flags = scores.x.shape[scores.axes[0]], ("log",) * log
    if not k:
        return {name: result.allocate(scores) for name, result in arrays.items()}
    if n * named(scores.work).itemsize <= LONGEST_PASSED or n * k <= MOST_PASSED:
        return launch(TopK, scores, arrays | {"k": np.array(k)}, *flags)
    return launch(TopKByHeap, scores, arrays | {"k": np.array(k)}, *flags, room=Heap.bytes_for(k))


def _top_k_of_many(scores: Scores, k: int, log: bool) -> tuple[Array, Array]:
    arrays = _top_k(scores, k, log, {})
    return arrays["values"], arrays["indices"]


def _top_k_of_few(k: int, log: bool) -> Launch:
    results: dict[str, Given | New] = {"values": New(Fit.COUNTED), "indices": New(Fit.COUNTED, "int64")}
    operands = {"k": Given(0, Fit.CHECKED, Source.COUNT), **results}
    return Launch(TopK, operands, ("log",) * bool(log), one_axis=True, most=MOST_PASSED)


top_k = Declared(_top_k_of_few, otherwise=_top_k_of_many)


@never_traced
@np.errstate(all="ignore")
def grad_top_k(scores: Scores, dy: Array, k: int, log: bool) -> Array:
    """`−θ·p·Σ g` everywhere but at the k chosen entries of each slice, which are then written over."""
    (axis,), scale = scores.axes, 1.0 if scores.scale is None else scores.scale
    chosen = _top_k(scores._replace(result=scores.work), k, False, {"keys": New(Fit.COUNTED, "float64", k)})
    keys, p = chosen["keys"], chosen["values"].astype(np.float64)
    g = np.where(keys > -np.inf, dy.astype(np.float64) * (1 if log else p), 0)
    total = g.sum(axis, keepdims=True)
    # The first entry's cross-entropy has that gradient, and its loss gives 1 − p there with all its digits.
    first, later = ((*[slice(None)] * axis, part) for part in (slice(1), slice(1, None)))
    index = chosen["indices"][first].squeeze(axis) if k else np.array(0)
    loss, dx = grad_cross_entropy(scores, -total.squeeze(axis), index, None, -1, 0.0, "none")
    slope = np.where(keys > -np.inf, g - p * total, p)
    others_share = -np.expm1(-np.expand_dims(loss, axis).astype(np.float64))
    at_likely = others_share * total - g[later].sum(axis, keepdims=True)
    np.copyto(slope[first], at_likely, where=p[first] > LIKELY)
    theta = np.divide(1, scale) if scores.reciprocal else scale
    np.put_along_axis(dx, chosen["indices"], np.where(slope == 0, 0, slope * theta), axis)
    return dx


def _filter(
    kernel: type[Filtering], scores: Scores, arrays: Arrays, filters: tuple[Any, ...], room: int
) -> Arrays:
    """Launch a kernel with the filters that are given, and with room for their candidates after its own."""
    (top_k, top_p, min_p), n = filters, scores.x.shape[scores.axes[0]]
    flags: tuple[str, ...] = ()
    if scores.result != scores.work:  # a half type's coarser exponential would show in the draws
        scores = scores._replace(result=scores.work)
    if top_k is not None:
        arrays["top_k"] = _constant(top_k) if type(top_k) is int else top_k
    if top_p is not None:
        arrays["top_p"] = top_p
    if min_p is not None:
        arrays["min_p"] = min_p
    if not (top_k is top_p is min_p is None) and kernel.longest_panel < n < 2**31:
        arrays["capacity"], more_room, flags = _candidates(n, scores.work)
        room += more_room
    return launch(kernel, scores, arrays, *flags, room=room)


@lru_cache(maxsize=64)
def _constant(number: int) -> Array:
    return np.array(number)


@lru_cache(maxsize=64)
def _candidates(n: int, work: str) -> tuple[Array, int, tuple[str, ...]]:
    """Their capacity, their bytes, and the flag for a row that may exceed it."""
    itemsize = named(work).itemsize
    capacity = min(n, MOST_CANDIDATE_BYTES // itemsize) + 1
    return np.array(capacity), Candidates.bytes_for(capacity, itemsize), ("long",) * (n >= capacity)


def top_mask(scores: Scores, *filters: Any) -> Array:
    return _filter(TopMask, scores, {"y": _MASK}, filters, 0)["y"].view(bool)


def _sample(with_log_prob: bool, scores: Scores, size: int | None, *own: Any) -> Any:
    (axis,), draws, uniforms = scores.axes, 1 if size is None else size, own[3]
    if not draws:
        drawn = np.empty(uniforms.shape, np.int64)
        return (drawn, drawn.astype(named(scores.result))) if with_log_prob else drawn
    moves, table = axis != uniforms.ndim - 1, table_bytes(scores.x.shape[axis])
    arrays = {
        "words" if uniforms.dtype.kind == "i" else "uniforms": _moved(uniforms, -1, axis) if moves else uniforms,
        "drawn": New(Fit.COUNTED, "int64", draws),
        "draws": _constant(draws),
        "table_bytes": _constant(table),
    }
    if with_log_prob:
        arrays["log_prob"] = New(Fit.COUNTED, scores.result, draws)
    arrays = _filter(Sample if draws <= FEW_DRAWS else ManyDraws, scores, arrays, own[:3], table)
    if moves:
        arrays = {name: _moved(arrays[name], axis, -1).copy() for name in arrays.keys() & {"drawn", "log_prob"}}
    return (arrays["drawn"], arrays["log_prob"]) if with_log_prob else arrays["drawn"]


def _moved(array: Array, source: int, destination: int) -> Array:
    """`moveaxis`, which stand-ins lack as a method."""
    order = list(range(array.ndim))
    moving = order.pop(source)
    order.insert(destination % array.ndim, moving)
    return array.transpose(order)


sample, sample_and_log_prob = partial(_sample, False), partial(_sample, True)
