"""The core within groups of positions, and running along an axis. The score options are `softmax`'s."""

from __future__ import annotations

from typing import Any

from idealmax.arrays.calls import segments, slices
from idealmax.arrays.dispatch import family
from idealmax.rules.scores import Array, Options


def segment_softmax(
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
    """The softmax within each group of positions along `axis` that share an id.

    `segment_ids` has one id per position, in any order, below `num_segments` (by default the largest + 1).
    A negative or too large id is an `IndexError`. The edge rules apply to each segment on its own.

    >>> segment_softmax([1.0, 7.0, 1.0], [0, 1, 0])
    array([0.5, 1. , 0.5])
    """
    options = Options(theta, temperature, where, bias, dtype)
    return family(segments.forward, x, axis, options, "segment_softmax", segment_ids, num_segments)


def segment_log_softmax(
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
    """The log_softmax within each segment, with the arguments of `segment_softmax`.

    >>> segment_log_softmax([1.0, 7.0, 1.0], [0, 1, 0]).round(4)
    array([-0.6931,  0.    , -0.6931])
    """
    options = Options(theta, temperature, where, bias, dtype)
    return family(segments.forward, x, axis, options, "segment_log_softmax", segment_ids, num_segments)


def segment_logsumexp(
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
    """The logsumexp of each segment, with `num_segments` along `axis`. An id that does not occur gives −inf.

    >>> segment_logsumexp([1.0, 7.0, 1.0], [0, 2, 0]).round(4)
    array([1.6931,   -inf, 7.    ])
    """
    options = Options(theta, temperature, where, bias, dtype)
    return family(segments.forward, x, axis, options, "segment_logsumexp", segment_ids, num_segments)


def logcumsumexp(
    x: Array,
    axis: int = -1,
    *,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """The running logsumexp, `log cumsum exp(s)`, along `axis`.

    It carries its value over dead entries, and is NaN from the first NaN on.

    >>> logcumsumexp([-1000.0, 0.0, 5.0, 0.0], where=[True, True, False, True]).round(4).tolist()
    [-1000.0, 0.0, 0.0, 0.6931]
    """
    options = Options(theta, temperature, where, bias, dtype)
    return family(slices.logcumsumexp, x, axis, options)
