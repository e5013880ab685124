"""sample."""

from __future__ import annotations

import numpy as np

from idealmax.core.scores import Scores
from idealmax.cpu.binding.recipe import Fit
from idealmax.cpu.kernels.candidates import Candidates
from idealmax.cpu.kernels.draw import table_bytes
from idealmax.cpu.kernels.sample import TOO_MANY_CANDIDATES, ManyDraws, Sample
from idealmax.cpu.launch import is_traced, launch
from idealmax.cpu.results import Array, New

FEW_DRAWS = 4
"""Up to this many draws per slice, walking a short slice for each is faster than building a table."""
MOST_CANDIDATE_BYTES = 2**20
"""Per column of the candidates' copy. A row with more is filtered where it lies, which is slower."""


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
