"""Gradients of the segment functions and of logcumsumexp."""

from __future__ import annotations

from typing import Any

from idealmax.arrays.calls import segments, slices
from idealmax.arrays.dispatch import family
from idealmax.rules.scores import Array, Options


def segment_softmax(
    dy: Array,
    x: Array,
    segment_ids: Array,
    axis: int = 0,
    *,
    num_segments: int | None = None,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`θ·p·(dy − Σ p·dy)` within each segment, for its softmax `p`.

    >>> segment_softmax([1.0, 1.0, 0.0], [1.0, 7.0, 1.0], [0, 1, 0])
    array([ 0.25,  0.  , -0.25])
    """
    options = Options(theta, temperature, where, bias, dtype)
    return family(segments.gradient, x, axis, options, "grad_segment_softmax", dy, segment_ids, num_segments)


def segment_log_softmax(
    dy: Array,
    x: Array,
    segment_ids: Array,
    axis: int = 0,
    *,
    num_segments: int | None = None,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`θ·(dy − p·Σ dy)` within each segment. The sum is over its live entries.

    >>> segment_log_softmax([1.0, 1.0, 0.0], [1.0, 7.0, 1.0], [0, 1, 0])
    array([ 0.5,  0. , -0.5])
    """
    options = Options(theta, temperature, where, bias, dtype)
    return family(
        segments.gradient, x, axis, options, "grad_segment_log_softmax", dy, segment_ids, num_segments
    )


def segment_logsumexp(
    dy: Array,
    x: Array,
    segment_ids: Array,
    axis: int = 0,
    *,
    num_segments: int | None = None,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`θ·p` times the `dy` of the entry's segment.

    >>> segment_logsumexp([1.0, 3.0], [1.0, 7.0, 1.0], [0, 1, 0])
    array([0.5, 3. , 0.5])
    """
    options = Options(theta, temperature, where, bias, dtype)
    return family(
        segments.gradient, x, axis, options, "grad_segment_logsumexp", dy, segment_ids, num_segments
    )


def logcumsumexp(
    dy: Array,
    x: Array,
    axis: int = -1,
    *,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`θ·Σ dy[j]·exp(s[i] − logcumsumexp[j])` over the positions j ≥ i.

    >>> logcumsumexp([1.0, 1.0], [0.0, 0.0])
    array([1.5, 0.5])
    """
    options = Options(theta, temperature, where, bias, dtype)
    return family(slices.grad_logcumsumexp, x, axis, options, dy)
