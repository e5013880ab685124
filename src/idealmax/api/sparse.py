"""sparsemax and entmax15. The score options and the edge rules are those of `softmax`."""

from __future__ import annotations

from typing import Any

from idealmax.arrays.calls import slices
from idealmax.arrays.dispatch import family
from idealmax.rules.axes import Axis
from idealmax.rules.scores import Array, Options


def sparsemax(
    x: Array,
    axis: Axis = -1,
    *,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """The probabilities nearest to the scores: `max(s − τ, 0)`, with the τ that makes each slice sum to 1.

    >>> sparsemax([1.0, 0.5, -1.0])
    array([0.75, 0.25, 0.  ])
    """
    options = Options(theta, temperature, where, bias, dtype)
    return family(slices.unary, x, axis, options, "sparsemax")


def entmax15(
    x: Array,
    axis: Axis = -1,
    *,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`max(s/2 − τ, 0)²`, with the τ that makes each slice sum to 1: between softmax and sparsemax.

    >>> entmax15([1.0, 0.5, -1.0]).round(3)
    array([0.674, 0.326, 0.   ])
    """
    options = Options(theta, temperature, where, bias, dtype)
    return family(slices.unary, x, axis, options, "entmax15")
