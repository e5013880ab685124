"""The two steps of a softmax over slices that come in chunks, for Dask and for large files."""

from __future__ import annotations

from typing import Any

import numpy as np

from idealmax.adapters.numpy import NUMPY, write
from idealmax.core.chunks import Summary, wide_type
from idealmax.core.op import Op
from idealmax.core.scores import Array, Scores
from idealmax.core.space import quiet
from idealmax.core.state import (
    State,
    load,
    log_probabilities,
    probabilities,
    summarise,
)


class ChunkState(Op):
    """The `State` of a chunk: `peak` in the working type, and `rest` in at least float64.

    For θ = 0, a live chunk's peak may be any finite number.
    """

    name, public = "chunk_state", False

    @quiet
    def formula(self, scores: Scores) -> tuple[Array, Array]:
        x, theta = load(scores)
        peak, rest = summarise(x, scores.axes, theta)
        return theta.space.result(peak, scores.work), rest


class NormaliseChunk(Op):
    """`p`, or `logp`, at a chunk of slices whose merged state is given.

    That state is no user's argument, so `own` does not list it, and it may be in long double.
    """

    name, public, takes_out = "normalise_chunk", False, True

    @quiet
    def formula(self, scores: Scores, peak: Array, rest: Array, log: bool) -> Array:
        x, theta = load(scores)
        space, form = theta.space, log_probabilities if log else probabilities
        return space.result(form(x, State(space.cast(peak), space.cast(rest)), theta), scores.result)


CHUNK_STATE, NORMALISE_CHUNK = ChunkState(), NormaliseChunk()


def chunk_state(scores: Scores) -> State:
    """In the wide type."""
    return State(*(part.astype(wide_type(scores.work)) for part in NUMPY.compute(CHUNK_STATE, scores)))


def summary_of(scores: Scores, **more: Array) -> Summary:
    return chunk_state(scores)._asdict() | more


def answer(op: Op, scores: Scores, *own: Any) -> Array:
    """An op's value per slice of a chunk, not rounded to a half type, as a summary holds it."""
    values = NUMPY.compute(op, scores._replace(result=scores.work), *own)
    return np.expand_dims(values, scores.axes).astype(wide_type(scores.work))


def normalise(scores: Scores, state: State, log: bool, out: Array | None = None) -> Array:
    """The softmax, or its log, at a chunk of the slices that `state` describes."""
    own = state.peak.astype(scores.work), state.rest, log
    return (
        NUMPY.compute(NORMALISE_CHUNK, scores, *own)
        if out is None
        else write(NORMALISE_CHUNK, scores, own, out)
    )
