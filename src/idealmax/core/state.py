"""The mergeable state of a slice, and the edge rules.

To work on a slice in pieces: `load` and `summarise` each piece, concatenate the states along the reduced
axes, `merge` them (in as many rounds as you like), then `finish`, or normalise each piece with
`probabilities` or `log_probabilities`.
"""

from __future__ import annotations

from collections.abc import Callable
from math import inf, nan, prod
from typing import NamedTuple

from idealmax.core import subnormals
from idealmax.core.arithmetic import log1p_in_parts, total, two_sum
from idealmax.core.axes import per_slice_shape, reduced_axes
from idealmax.core.scores import Array, Scores
from idealmax.core.space import Space, quiet
from idealmax.core.theta import Theta

_LIFT = 2.0**46
_DEEP_SHIFT = 32.0  # about log(_LIFT)

Add = Callable[[Array], Array]
"""Sums the terms of each slice, or of each group in it."""


class State(NamedTuple):
    """A slice's highest entry, and `Σ exp(|θ|·(x − peak))` without that entry's own 1.

    Both keep the reduced axes at length 1. `peak` is not scaled by θ, but has its sign applied.
    A slice with no live entry is (−inf, 0), and a NaN slice is (NaN, NaN).
    """

    peak: Array
    rest: Array


@quiet
def load(scores: Scores) -> tuple[Array, Theta]:
    """`x + bias` times the sign of θ, with −inf at every dead entry; and θ."""
    space = Space(scores.x, scores.work)
    xp = space.xp
    theta = Theta(space, scores.scale, scores.reciprocal)
    x = space.cast(scores.x, scores.work)
    if scores.bias is not None:
        x = x + space.cast(scores.bias, scores.work)
    if (kept := scores.kept) is not None:
        x = xp.where(kept, x, -inf)
    if subnormals.are_flushed(space):
        x, theta = subnormals.widened(x, scores.axes, theta)
    x = space.cast(x)
    return (x if theta.is_one else xp.where(theta.negative & (x != -inf), -x, x)), theta


def shifted(x: Array, peak: Array, theta: Theta) -> tuple[Array, Array]:
    """The scores less the highest score, and their rounding errors. The edge rules are these limits."""
    xp = theta.space.xp
    gap, error = theta.gap(x, peak)
    level = (x == peak) | theta.zero
    out_of_reach = (x == -inf) | (~level & (theta.infinite | (peak == inf)))
    gap = xp.where(out_of_reach, -inf, xp.where(level, 0.0, gap))
    return xp.where(xp.isnan(peak), nan, gap), xp.where(level | ~(gap > -(2.0**14)), 0.0, error)


def _lifted_weights(x: Array, peak: Array, theta: Theta) -> Array:
    """`_LIFT·exp(shifted)`. Unlifted, subnormal terms would lose digits that their sum needs."""
    space, xp = theta.space, theta.space.xp
    gap, error = shifted(x, peak, theta)
    deep = gap < xp.log(space.number(space.limits.smallest_normal)) + 1
    lift = xp.where(deep, _LIFT * xp.exp(space.number(-_DEEP_SHIFT)), _LIFT)
    lifted = xp.exp(xp.where(deep, gap + _DEEP_SHIFT, gap)) * lift
    return xp.where(xp.isnan(peak), nan, lifted + lifted * error)  # XLA folds exp of a constant NaN to 0


def weights(x: Array, peak: Array, theta: Theta) -> Array:
    """`exp(|θ|·(x − peak))`."""
    return _lifted_weights(x, peak, theta) / _LIFT


def highest(space: Space, x: Array, axes: tuple[int, ...]) -> Array:
    """The maximum over `axes`, kept at length 1: −inf of nothing, and NaN if any entry is."""
    xp = space.xp
    if prod(x.shape) == 0:
        return space.full(per_slice_shape(tuple(x.shape), reduced_axes(axes, x.ndim), True), -inf)
    return xp.where(xp.any(xp.isnan(x), axis=axes, keepdims=True), nan, xp.max(x, axis=axes, keepdims=True))


def summarise(x: Array, axes: tuple[int, ...], theta: Theta) -> State:
    """The state of each slice of a loaded `x`: each entry is a state with no rest."""
    return merge(State(x, 0.0), axes, theta)


@quiet
def merge(states: State, axes: tuple[int, ...], theta: Theta) -> State:
    """One state for all of those that lie along `axes`."""
    peak = highest(theta.space, states.peak, axes)
    return State(peak, rest_under(peak, states, theta, lambda terms: total(theta.space, terms, axes)))


def rest_under(peak: Array, states: State, theta: Theta, add: Add) -> Array:
    """The rest of each group of `states`, given its `peak` and a function that sums over a group."""
    others, ties = _lifted_sum(peak, states, theta, add)
    return subnormals.shrunk(theta.space, others, _LIFT) + theta.space.xp.where(ties > 0, ties - 1, 0.0)


def _lifted_sum(peak: Array, states: State, theta: Theta, add: Add) -> tuple[Array, Array]:
    """The sum of all but the ones of the states at the `peak`, times `_LIFT`; and how many those are."""
    space, xp = theta.space, theta.space.xp
    rest = space.floats(states.rest)
    at_peak = space.cast((states.peak == peak) & (peak > -inf))
    return add(_lifted_weights(states.peak, peak, theta) * xp.where(at_peak > 0, rest, 1 + rest)), add(
        at_peak
    )


@quiet
def finish(state: State, theta: Theta) -> Array:
    """The logsumexp. Its two terms may cancel, so each is taken in two parts."""
    xp = theta.space.xp
    score, score_low = theta.score(state.peak)
    logarithm, logarithm_low = log1p_in_parts(theta.space, state.rest)
    result, lost = two_sum(score, logarithm)
    result = xp.where(xp.isfinite(lost), result + (lost + score_low + logarithm_low), result)
    return xp.where(state.peak == -inf, -inf, result)


@quiet
def finish_whole(x: Array, state: State, theta: Theta, over: tuple[int, ...] | Add) -> Array:
    """`finish`, also where subnormal terms were flushed. `over` is the axes of a slice, or sums its entries.

    A tiny result is the one score that is about 0 plus the others' exponentials. It is summed anew, lifted.
    """
    space, xp, result = theta.space, theta.space.xp, finish(state, theta)
    if not subnormals.are_flushed(space):
        return result
    larger, factor, _ = subnormals.magnified(space, x)
    if callable(over):
        terms = _lifted_weights(x, space.number(0.0), theta)
        lifted = over(xp.where(terms > _LIFT / 2, theta.score(larger)[0] * (_LIFT / factor), terms))
    else:  # this repeats the state's own sum, so a compiler computes it once
        others, _ = _lifted_sum(state.peak, State(x, 0.0), theta, lambda terms: total(space, terms, over))
        lifted = theta.score(highest(space, larger, over))[0] * (_LIFT / factor) + others
    tiny = xp.abs(result) + state.rest < float(space.limits.smallest_normal) * factor
    return xp.where(tiny & xp.isfinite(lifted), lifted / _LIFT, result)


@quiet
def entropy_of(x: Array, state: State, theta: Theta, add: Add) -> Array:
    """`log1p(rest) − Σ p·shifted`, lifted: the sum may be normal though every `p` but one is subnormal."""
    xp, terms = theta.space.xp, _lifted_weights(x, state.peak, theta)
    moment = add(xp.where(terms == 0, 0.0, terms * -shifted(x, state.peak, theta)[0]))
    others, _ = _lifted_sum(state.peak, State(x, 0.0), theta, add)
    log_total = xp.where(state.rest < float(theta.space.limits.eps), others, xp.log1p(state.rest) * _LIFT)
    return (moment / (1 + state.rest) + log_total) / _LIFT


@quiet
def probabilities(x: Array, state: State, theta: Theta) -> Array:
    """The softmax at the loaded entries `x` of the slices that `state` describes."""
    return subnormals.shrunk(theta.space, _lifted_weights(x, state.peak, theta) / (1 + state.rest), _LIFT)


@quiet
def log_probabilities(x: Array, state: State, theta: Theta) -> Array:
    """The log_softmax, likewise."""
    gap, error = shifted(x, state.peak, theta)
    return gap + (error - theta.space.xp.log1p(state.rest))
