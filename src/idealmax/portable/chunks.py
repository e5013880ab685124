"""Slices that come in chunks."""

from __future__ import annotations

from idealmax.portable.space import quiet
from idealmax.portable.state import State, load, log_probabilities, probabilities, summarise
from idealmax.rules.scores import Array, Scores


@quiet
def chunk_state(scores: Scores) -> tuple[Array, Array]:
    x, theta = load(scores)
    peak, rest = summarise(x, scores.axes, theta)
    return theta.space.result(peak, scores.work), rest


@quiet
def normalise_chunk(scores: Scores, peak: Array, rest: Array, log: bool) -> Array:
    x, theta = load(scores)
    space, form = theta.space, log_probabilities if log else probabilities
    return space.result(form(x, State(space.cast(peak), space.cast(rest)), theta), scores.result)
