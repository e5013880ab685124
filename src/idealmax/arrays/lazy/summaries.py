"""What each function needs to know of a chunk, and how that merges. This is all NumPy.

A summary is a dict of arrays with x's axes, the reduced ones at length 1. Beside the state it holds the
function's answer for that part of the slice alone. A merge weighs the parts by their share of the whole.
"""

from __future__ import annotations

from collections.abc import Callable
from math import inf, nan
from typing import Any

import numpy as np

from idealmax.arrays import chunks
from idealmax.arrays.chunks import Array
from idealmax.arrays.ndarray import backend, both, mask_of, refuse_mask
from idealmax.portable import state as portable
from idealmax.portable.state import State
from idealmax.portable.theta import Theta
from idealmax.rules.scores import Scores

Summary = dict[str, Array]
Axes = tuple[int, ...]
Merge = Callable[[Summary, Summary, Axes, Theta], Summary]
"""From the parts, side by side along the axes, and the whole's state: the rest of the whole's summary."""


def state_of(summary: Summary, suffix: str = "") -> State:
    return State(summary["peak" + suffix], summary["rest" + suffix])


def plain(scores: Scores) -> Summary:
    return chunks.summarise(scores)._asdict()


def merge_plain(parts: Summary, whole: Summary, axes: Axes, theta: Theta) -> Summary:
    return {}


def _log_shares(parts: State, whole: State, theta: Theta) -> Array:
    """The log of each part's probability."""
    return np.minimum(portable.log_probabilities(parts.peak, whole, theta) + np.log1p(parts.rest), 0)


def _answer(scores: Scores, name: str, *operands: Any) -> Array:
    """A backend function's value per slice, not rounded to a half type, as a summary holds it."""
    values = getattr(backend(scores), name)(scores._replace(result=scores.work), *operands)
    return np.expand_dims(values, scores.axes).astype(chunks.wide_type(scores.work))


def times(weight: Array, values: Array) -> Array:
    """The product, where 0·inf is 0."""
    return np.where((weight == 0) & ~np.isnan(values), 0, weight * values)


def entropy(scores: Scores) -> Summary:
    return plain(scores) | {"value": _answer(scores, "entropy")}


def merge_entropy(parts: Summary, whole: Summary, axes: Axes, theta: Theta) -> Summary:
    logs = _log_shares(state_of(parts), state_of(whole), theta)
    return {"value": times(np.exp(logs), parts["value"] - logs).sum(axes, keepdims=True)}


def surprise(scores: Scores, target: Array | None, weight: Array | None, share: float) -> Summary:
    """`−Σ q·logp` and `Σ q`, for `q = share·weight·target`. Without a target, it is 1 at each live entry."""
    refuse_mask("target", target)
    refuse_mask("weight", weight)
    target = (portable.load(scores)[0] > -inf).astype(scores.work) if target is None else target
    wide, (axis,) = chunks.wide_type(scores.work), scores.axes
    mass = count = target.sum(axis, wide, keepdims=True)
    if weight is not None or share != 1:
        weight = np.ones(target.shape[axis]) if weight is None else weight
        weight = share * weight.astype(np.promote_types(scores.work, "float64"))
        mass = np.expand_dims((np.moveaxis(target, axis, -1) * weight).sum(-1, wide), axis)
    value = _answer(scores, "soft_cross_entropy", target, weight, 0.0)
    return plain(scores) | {"value": value, "mass": mass, "count": count}


def merge_surprise(parts: Summary, whole: Summary, axes: Axes, theta: Theta) -> Summary:
    value = parts["value"] - times(parts["mass"], _log_shares(state_of(parts), state_of(whole), theta))
    terms = {"value": value, "mass": parts["mass"], "count": parts["count"]}
    return {name: term.sum(axes, keepdims=True) for name, term in terms.items()}


def divergence(scores: Scores, y: Array) -> Summary:
    if (mask := mask_of(y)) is not None:  # a mask acts as `where`, which applies to both
        scores = scores._replace(where=both(scores.where, ~mask))
    other = scores._replace(x=np.broadcast_to(y, scores.x.shape))
    value = _answer(scores, "kl_divergence", other._replace(result=scores.work))
    # An entry that is dead only in y makes the whole infinite, even from a part with no probability.
    impossible = value == inf
    if impossible.any():
        (x, _), (y, _) = portable.load(scores), portable.load(other)
        impossible = ((x > -inf) & (y == -inf)).any(scores.axes, keepdims=True)
    if ((value == inf) & ~impossible).any():
        # The value may only have overflowed, which the part's share of the whole can undo.
        wide = chunks.wide_type(scores.work).name
        loaded = scores._replace(where=None, bias=None, masked=None, work=wide, result=wide)
        if scores.scale is not None:
            loaded = loaded._replace(scale=abs(scores.scale))  # loading has applied the sign
        value = _answer(loaded._replace(x=x), "kl_divergence", loaded._replace(x=y))
    of_y = {f"{name}_y": part for name, part in plain(other).items()}
    return plain(scores) | of_y | {"value": value, "impossible": impossible}


def merge_divergence(parts: Summary, whole: Summary, axes: Axes, theta: Theta) -> Summary:
    """The divergence within the parts and that between their shares, with no negative term."""
    of_y = portable.merge(state_of(parts, "_y"), axes, theta)
    log_p = _log_shares(state_of(parts), state_of(whole), theta)
    log_q = _log_shares(state_of(parts, "_y"), of_y, theta)
    p, q, ratio = np.exp(log_p), np.exp(log_q), log_p - log_q
    between = np.maximum(np.where(ratio > -1, p * (ratio + np.expm1(-ratio)), q - p + p * ratio), 0)
    infinite = parts["impossible"] | ((log_p > -inf) & ((log_q == -inf) | (parts["value"] == inf)))
    terms = np.where(infinite, inf, np.where(p == 0, q, between + p * parts["value"]))
    value = np.where(whole["peak"] == -inf, 0, terms.sum(axes, keepdims=True))
    return {
        "value": np.where(np.isnan(whole["peak"]) | np.isnan(of_y.peak), nan, value),
        "impossible": parts["impossible"].any(axes, keepdims=True),
        "peak_y": of_y.peak,
        "rest_y": of_y.rest,
    }


def _entries(scores: Scores, indices: Array) -> Array:
    """`portable.load` at `indices` along the axis alone."""
    picked: dict[str, Any] = {
        name: np.take_along_axis(np.broadcast_to(array, scores.x.shape), indices, scores.axes[0])
        for name in ("x", "where", "bias", "masked")
        if (array := getattr(scores, name)) is not None
    }
    return portable.load(scores._replace(**picked))[0].astype(chunks.wide_type(scores.work))


def chosen(scores: Scores, index: Array, start: Array) -> Summary:
    """The entry at `index` if this chunk has it, else −inf."""
    summary, n = plain(scores), scores.x.shape[scores.axes[0]]
    local = np.expand_dims(index - start.item(), scores.axes)
    inside = (local >= 0) & (local < n)
    entries = _entries(scores, np.where(inside, local, 0)) if n else summary["peak"]
    return summary | {"entries": np.where(inside, entries, -inf)}


def merge_chosen(parts: Summary, whole: Summary, axes: Axes, theta: Theta) -> Summary:
    return {"entries": parts["entries"].max(axes, keepdims=True)}


def leaders(scores: Scores, k: int, start: Array) -> Summary:
    """The first k entries by rank and their indices, which lie along the axis."""
    _, indices = backend(scores).top_k(scores, min(k, scores.x.shape[scores.axes[0]]), True)
    entries = _entries(scores, indices)
    return plain(scores) | {"entries": entries, "indices": indices + start.item()}


def merge_leaders(parts: Summary, whole: Summary, axes: Axes, theta: Theta, k: int) -> Summary:
    (axis,), entries = axes, parts["entries"]
    rank = np.where(theta.zero & (entries > -inf), 0, entries)
    order = np.argsort(-rank, axis, stable=True)[(slice(None),) * axis + (slice(k),)]
    entries, indices = (np.take_along_axis(parts[name], order, axis) for name in ("entries", "indices"))
    first: Array = np.indices(order.shape, sparse=True)[axis]
    return {"entries": entries, "indices": np.where(np.isnan(whole["peak"]), first, indices)}
