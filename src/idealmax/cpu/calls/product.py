"""logmatmulexp and its gradient. `scores.x` is a, with all of the batch's axes; b's may have length 1."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from idealmax.core.scores import Scores
from idealmax.core.thread_count import allowed_threads
from idealmax.cpu.binding.recipe import Fit
from idealmax.cpu.kernels.packs import ROWS, room_for
from idealmax.cpu.kernels.product import LogMatMulExp, LogMatMulExpGradient
from idealmax.cpu.launch import is_traced, launch
from idealmax.cpu.results import Array, New

BAND_ENTRIES = 2**17
"""Of a, in a band. Their exponentials then stay in or near the second-level cache."""
TALLEST = 512
"""Rows in a band: enough that exponentiating b costs little beside the product."""
TALL = 128
"""Each band exponentiates all of b again. With fewer rows than this, the product's transpose may be better.
"""


def logmatmulexp(scores: Scores, b: Array) -> Array:
    m, n = scores.x.shape[-2], b.shape[-1]
    return _in_bands(LogMatMulExp, scores, b, None, transposed=m < TALL and n > (2 * m if m >= ROWS else m))


def grad_logmatmulexp(scores: Scores, dy: Array, b: Array, wrt: str) -> Array:
    return _in_bands(LogMatMulExpGradient, scores, b, dy, transposed=wrt == "b")


def _in_bands(
    kernel: type[LogMatMulExp], scores: Scores, b: Array, dy: Array | None, transposed: bool
) -> Array:
    """If `transposed`, the kernel works on `bᵀ @ aᵀ`, whose result is transposed back."""
    a, (*batch, m, k), n = scores.x, scores.x.shape, b.shape[-1]
    if transposed:
        a, b, m, n = b, a, n, m
    tallest = min(max(BAND_ENTRIES // k, 2 * ROWS), TALLEST)
    bands = max(-(-m // tallest), -(-allowed_threads() // prod(batch)))
    band = min(-(-m // (bands * ROWS)) * ROWS, m)
    sizes, first = (m, k, n, band), np.arange(0, m, band, dtype=np.int32)
    width, room = n if dy is None else k, room_for(k, band, kernel.tables)
    operands: dict[str, Any] = {
        name: array.ravel().reshape((*array.shape[:-2], 1, -1))
        for name, array in (("a", a), ("b", b), ("dy", dy))
        if array is not None
    }
    operands["first"], operands["sizes"] = first, np.array(sizes, np.int32, ndmin=len(batch) + 2)
    operands["result"] = New(Fit.COUNTED, length=band * width)

    # In the time of one entry of a softmax, the kernel does about 16 products or a quarter of a result.
    shape = (*batch, len(first), min(band * n * (k + 64) // 16, 2**18))
    if is_traced(scores):
        tasks = a.__array_namespace__().zeros(shape, np.int8)
    else:
        tasks = np.ndarray(shape, np.int8, b"\0", 0, (0,) * len(shape))
    tasks = Scores(tasks, (len(shape) - 1,), None, False, None, None, scores.work, scores.result)
    result = launch(kernel, tasks, operands, *["transposed"] * transposed, room=room)["result"]
    result = result.reshape((*batch, -1, width))[..., :m, :]
    result = result.swapaxes(-1, -2) if transposed else result
    return result.ravel().reshape(result.shape)
