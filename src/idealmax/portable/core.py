"""softmax, log_softmax and logsumexp."""

from __future__ import annotations

from collections.abc import Callable

from idealmax.portable.space import quiet
from idealmax.portable.state import State, finish_whole, load, log_probabilities, probabilities, summarise
from idealmax.portable.theta import Theta
from idealmax.rules.axes import per_slice_shape
from idealmax.rules.scores import Array, Scores


def softmax(scores: Scores, return_logsumexp: bool) -> Array:
    return _normalise(probabilities, scores, return_logsumexp)


def log_softmax(scores: Scores, return_logsumexp: bool) -> Array:
    return _normalise(log_probabilities, scores, return_logsumexp)


def logsumexp(scores: Scores, keepdims: bool) -> Array:
    x, theta = load(scores)
    return _logsumexp(x, summarise(x, scores.axes, theta), theta, scores, keepdims)


@quiet
def _normalise(form: Callable[[Array, State, Theta], Array], scores: Scores, return_logsumexp: bool) -> Array:
    x, theta = load(scores)
    state = summarise(x, scores.axes, theta)
    y = theta.space.result(form(x, state, theta), scores.result)
    return (y, _logsumexp(x, state, theta, scores, False)) if return_logsumexp else y


@quiet
def _logsumexp(x: Array, state: State, theta: Theta, scores: Scores, keepdims: bool) -> Array:
    shape = per_slice_shape(tuple(scores.x.shape), scores.axes, keepdims)
    return theta.space.result(finish_whole(x, scores.axes, state, theta), scores.result, shape)
