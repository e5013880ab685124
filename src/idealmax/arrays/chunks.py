"""Slices that come as NumPy chunks: a backend summarises and normalises each, and the states merge here.

Merging is done in a type wider than the work's, so that the number of chunks adds nothing to the error.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from idealmax.arrays.ndarray import backend
from idealmax.portable.space import Space
from idealmax.portable.state import State
from idealmax.portable.theta import Theta
from idealmax.rules.scores import Scores

Array = NDArray[Any]


def wide_type(work: str) -> np.dtype[Any]:
    return np.dtype(np.float64 if work == "float32" else np.longdouble)


def wide_theta(scale: float | Array | None, reciprocal: bool, work: str) -> Theta:
    """θ for the functions of `portable.state`, which then work in the wide type."""
    return Theta(Space(np.empty(0), wide_type(work).name), scale, reciprocal)


def summarise(scores: Scores) -> State:
    """The state of a chunk, in the wide type."""
    return State(*(part.astype(wide_type(scores.work)) for part in backend(scores).chunk_state(scores)))


def normalise(scores: Scores, state: State, log: bool, out: Array | None = None) -> Array:
    """The softmax, or its log, at a chunk of the slices that `state` describes."""
    chosen = backend(scores)
    peak, rest = state.peak.astype(scores.work), state.rest
    if chosen.WRITES_IN_PLACE:
        return chosen.normalise_chunk(scores, peak, rest, log, out)
    y = chosen.normalise_chunk(scores, peak, rest, log)
    if out is None:
        return y
    out[...] = y
    return out
