"""The calls that need little but `x`, and their gradients."""

from __future__ import annotations

from typing import Any

from idealmax.arrays.calls import operands
from idealmax.arrays.library import Library
from idealmax.rules.arguments import check_shape, slice_length
from idealmax.rules.scores import Array, Scores


def unary(library: Library, scores: Scores, name: str) -> Array:
    """entropy, sparsemax or entmax15."""
    return getattr(library.backend(scores), name)(scores)


def grad_from_result(library: Library, scores: Scores, name: str, dy: Any) -> Array:
    """A gradient for which `scores.x` is the forward result, so that the bias is already in it."""
    if scores.bias is not None:
        scores = scores._replace(bias=None)
    dy = operands.full_dy(library, scores, dy, scores.x.shape)
    return getattr(library.backend(scores, dy), name)(scores, dy)


def grad_log_softmax_from_logits(library: Library, scores: Scores, dy: Any) -> Array:
    """For autograd: only the logits tell a dead entry from one whose log-probability overflowed."""
    dy = operands.full_dy(library, scores, dy, scores.x.shape)
    return library.backend(scores, dy).grad_log_softmax(scores, dy, False)


def grad_jacobian(library: Library, scores: Scores) -> Array:
    slice_length(scores)
    return library.backend(scores).grad_jacobian(scores._replace(bias=None))


def grad_logsumexp(library: Library, scores: Scores, dy: Any, keepdims: bool) -> Array:
    if keepdims and (dy := operands.reals(library, scores, "dy", dy)).ndim:
        check_shape("dy", dy.shape, operands.slices(scores, True), operands.PER_SLICE)
        dy = library.xp.reshape(dy, operands.slices(scores))
    return library.backend(scores).grad_logsumexp(scores, operands.per_slice_dy(library, scores, dy))


def grad_entropy(library: Library, scores: Scores, dy: Any) -> Array:
    return library.backend(scores).grad_entropy(scores, operands.per_slice_dy(library, scores, dy))


def logcumsumexp(library: Library, scores: Scores) -> Array:
    slice_length(scores)
    return library.backend(scores).logcumsumexp(scores)


def grad_logcumsumexp(library: Library, scores: Scores, dy: Any) -> Array:
    slice_length(scores)
    dy = operands.full_dy(library, scores, dy, scores.x.shape)
    return library.backend(scores, dy).grad_logcumsumexp(scores, dy)
