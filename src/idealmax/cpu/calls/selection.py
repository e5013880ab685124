"""top_k and its gradient."""

from __future__ import annotations

import numpy as np

from idealmax.core.numpy_types import named
from idealmax.core.scores import Scores
from idealmax.cpu.binding.recipe import Fit, Source
from idealmax.cpu.declared import Declared, Given, Launch
from idealmax.cpu.kernels.ranking import bytes_for
from idealmax.cpu.kernels.top_k import TopK, TopKByHeap, TopKGradient
from idealmax.cpu.launch import Arrays, launch
from idealmax.cpu.results import LIKE_X, Array, New

MOST_PASSED = 2048
"""Up to this many entries in all of k passes over a slice, the passes are faster than a heap."""
LONGEST_PASSED = 2048
"""In a slice of up to this many bytes they are for any k: a pass costs less than an insertion."""


def _top_k(scores: Scores, k: int, log: bool) -> tuple[Array, Array]:
    arrays: Arrays = {"values": New(Fit.COUNTED, None, k), "indices": New(Fit.COUNTED, "int64", k)}
    n, flags = scores.x.shape[scores.axes[0]], ("log",) * log
    if not k:
        arrays = {name: result.allocate(scores) for name, result in arrays.items()}
    elif n * named(scores.work).itemsize <= LONGEST_PASSED or n * k <= MOST_PASSED:
        arrays = launch(TopK, scores, {"k": np.array(k)} | arrays, *flags)
    else:
        arrays = launch(TopKByHeap, scores, {"k": np.array(k)} | arrays, *flags, room=bytes_for(k))
    return arrays["values"], arrays["indices"]


def _top_k_of_few(k: int, log: bool) -> Launch:
    results: dict[str, Given | New] = {"values": New(Fit.COUNTED), "indices": New(Fit.COUNTED, "int64")}
    operands = {"k": Given(0, Fit.CHECKED, Source.COUNT), **results}
    return Launch(TopK, operands, ("log",) * bool(log), one_axis=True, most=MOST_PASSED)


top_k = Declared(_top_k_of_few, otherwise=_top_k)


def grad_top_k(scores: Scores, dy: Array, k: int, log: bool) -> Array:
    indices = _top_k(scores, max(k, 1), False)[1]
    arrays = {"k": np.array(k), "indices": indices, "chosen_dy": dy if k else np.array(0.0), "y": LIKE_X}
    return launch(TopKGradient, scores, arrays, *("log",) * log)["y"]
