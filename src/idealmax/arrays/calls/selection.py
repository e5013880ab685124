"""top_k and sample."""

from __future__ import annotations

import os
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from idealmax.arrays.calls import operands
from idealmax.arrays.library import Library
from idealmax.rules import arguments
from idealmax.rules.scores import Array, Scores


class TopK(NamedTuple):
    """The result of `top_k`."""

    values: Array
    indices: Array


def top_k(library: Library, scores: Scores, k: Any, log: bool) -> TopK:
    k = arguments.top_count(k, arguments.slice_length(scores))
    return TopK(*library.backend(scores).top_k(scores, k, bool(log)))


def grad_top_k(library: Library, scores: Scores, dy: Any, k: Any, log: bool) -> Array:
    k = arguments.top_count(k, arguments.slice_length(scores))
    dy = operands.full_dy(library, scores, dy, arguments.shape_with_length(scores, k))
    return library.backend(scores, dy).grad_top_k(scores, dy, bool(log))


def sample(
    library: Library, scores: Scores, size: Any, top_k: Any, top_p: Any, min_p: Any, rng: Any
) -> Array:
    n = arguments.slice_length(scores)
    draws = 1 if size is None else arguments.count("size", size)
    top_k = None if top_k is None else _top_k_filter(library, scores, top_k, n)
    top_p = None if top_p is None else _share(library, scores, "top_p", top_p)
    min_p = None if min_p is None else _share(library, scores, "min_p", min_p)
    # A library with random numbers of its own passes a function from a shape to them.
    draw = rng if callable(rng) else (_unseeded() if rng is None else np.random.default_rng(rng)).random
    uniforms = draw((*operands.slices(scores), draws))
    drawn = library.backend(scores).sample(scores, library.adopt(uniforms, scores.x)[0], top_k, top_p, min_p)
    extremes = library.extremes(drawn)
    if extremes and extremes[0] < 0:
        raise ValueError(
            f"cannot sample from {_first_failure(library, scores, drawn)}: "
            "it holds a NaN, or no entry that is above -inf and that where keeps"
        )
    return drawn if size is not None else drawn[..., 0] if drawn.ndim > 1 else drawn[0]


@cache
def _unseeded() -> np.random.Generator:
    """Seeding from the system takes longer than most draws, so it is done once per process."""
    return np.random.default_rng()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unseeded.cache_clear)


def _top_k_filter(library: Library, scores: Scores, top_k: Any, n: int) -> Array:
    top_k = operands.integers(library, scores, "top_k", min(top_k, n + 1) if type(top_k) is int else top_k)
    if extremes := library.extremes(top_k):
        arguments.check_top_k_filter(extremes[0])
        if extremes[1] >= 2**63:
            top_k = library.xp.clip(top_k, None, n + 1)
    return operands.per_slice(library, scores, "top_k", top_k, "int64")


def _share(library: Library, scores: Scores, name: str, value: Any) -> Array:
    share = operands.reals(library, scores, name, value)
    if extremes := library.extremes(share):
        arguments.check_share(name, *extremes)
    return operands.per_slice(library, scores, name, share, operands.wide(scores))


def _first_failure(library: Library, scores: Scores, drawn: Array) -> str:
    """The first slice that gave −1, as the user would index it."""
    place = [str(int(along[0])) for along in library.xp.nonzero(drawn < 0)[:-1]]
    place.insert(scores.axes[0], ":")
    return f"the slice x[{', '.join(place)}]"
