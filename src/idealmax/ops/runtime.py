"""Threads and compilation."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from idealmax.core.thread_count import get_num_threads, set_num_threads
from idealmax.ops.softmax import log_softmax, logsumexp, softmax

__all__ = ["get_num_threads", "set_num_threads", "warmup"]


def warmup(dtypes: Sequence[Any] = (np.float32, np.float64)) -> None:
    """Compile, or load from the disk cache, the core's kernels for rows of any length and for other axes.

    Options and other functions have kernels of their own: one call like the real ones warms those.
    """
    rows = [(2, 2), (64, 2), (2, 5), (64, 5), (2, 10), (64, 10), (2, 1000), (2, 50_000)]
    layouts = [
        *((shape, -1) for shape in rows),
        *((shape, 0) for shape in [(10, 64), (100, 128), (500, 300)]),
    ]
    for dtype, function, (shape, axis) in product(dtypes, (softmax, log_softmax, logsumexp), layouts):
        function(np.zeros(shape, dtype), axis)
    for dtype in dtypes:
        softmax(np.zeros(2**20 + 1, dtype))  # it has a kernel of its own, and starts the threads
