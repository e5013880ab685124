"""top_k, its gradient, and sample."""

from __future__ import annotations

import numpy as np

from idealmax.core.backend import LIKELY
from idealmax.core.numpy_types import named
from idealmax.core.scores import Scores
from idealmax.cpu.binding.recipe import Fit, Source
from idealmax.cpu.calls.losses import grad_cross_entropy
from idealmax.cpu.declared import Declared, Given, Launch
from idealmax.cpu.kernels.candidates import Candidates
from idealmax.cpu.kernels.draw import table_bytes
from idealmax.cpu.kernels.heap import Heap
from idealmax.cpu.kernels.sample import TOO_MANY_CANDIDATES, ManyDraws, Sample
from idealmax.cpu.kernels.top_k import TopK, TopKByHeap
from idealmax.cpu.launch import Arrays, is_traced, launch, never_traced
from idealmax.cpu.results import Array, New

MOST_PASSED = 2048
"""Up to this many entries in all of k passes over a slice, the passes are faster than a heap."""
LONGEST_PASSED = 2048
"""In a slice of up to this many bytes they are for any k: a pass costs less than an insertion."""
FEW_DRAWS = 4
"""Up to this many draws per slice, walking a short slice for each is faster than building a table."""
MOST_CANDIDATE_BYTES = 2**20
"""Per column of the candidates' copy. A row with more is filtered where it lies, which is slower."""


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


def sample(
    scores: Scores,
    size: int | None,
    top_k: Array | None,
    top_p: Array | None,
    min_p: Array | None,
    uniforms: Array,
) -> Array:
    (axis,), drawn = scores.axes, np.empty(uniforms.shape, np.int64)
    if not drawn.size:
        return drawn
    if scores.result != scores.work:  # a half type's coarser exponential would show in the draws
        scores = scores._replace(result=scores.work)
    n, itemsize = scores.x.shape[axis], 8 if scores.work == "float64" else 4
    draws, last = uniforms.shape[-1], axis == drawn.ndim - 1
    if not last:
        uniforms, drawn = (np.moveaxis(array, -1, axis) for array in (uniforms, drawn))
    arrays = {
        "uniforms": uniforms,
        "drawn": New(Fit.COUNTED, "int64", draws, drawn),
        "draws": np.array(draws),
    }
    if filters := not (top_k is top_p is min_p is None):
        given = {"top_k": top_k, "top_p": top_p, "min_p": min_p}
        arrays |= {name: values for name, values in given.items() if values is not None}
    kernel, table = Sample if draws <= FEW_DRAWS else ManyDraws, table_bytes(n)
    capacity, done = min(n, MOST_CANDIDATE_BYTES // itemsize), False
    if filters and kernel.longest_panel < n < 2**31 and (capacity == n or not is_traced(scores)):
        sizes = {"capacity": np.array(capacity), "table_bytes": np.array(table)}
        room = table + Candidates.bytes_for(capacity, itemsize)
        drawn = launch(kernel, scores, arrays | sizes, room=room)["drawn"]
        done = capacity == n or drawn.min() != TOO_MANY_CANDIDATES
    if not done:
        drawn = launch(kernel, scores, arrays, room=table)["drawn"]
    return drawn if last else np.moveaxis(drawn, axis, -1)
