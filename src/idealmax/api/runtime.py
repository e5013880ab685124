"""Threads and compilation."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np

from idealmax.api.core import log_softmax, logsumexp, softmax
from idealmax.rules.thread_count import get_num_threads, set_num_threads

__all__ = ["get_num_threads", "set_num_threads", "warmup"]


def warmup(dtypes: Iterable[Any] = (np.float32, np.float64)) -> None:
    """Compile, or load from the disk cache, the core's kernels for rows of any length and for other axes.

    Options and other functions have kernels of their own: one call like the real ones warms those.
    """
    layouts = (((2, 10), -1), ((2, 1000), -1), ((2, 50_000), -1), ((10, 64), 0))
    for dtype, function, (shape, axis) in product(dtypes, (softmax, log_softmax, logsumexp), layouts):
        function(np.zeros(shape, dtype), axis)
