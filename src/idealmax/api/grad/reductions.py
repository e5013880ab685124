"""Gradients of the functions that give one value, or a few, per slice."""

from __future__ import annotations

from typing import Any

from idealmax.arrays.calls import losses, selection, slices
from idealmax.arrays.dispatch import family
from idealmax.rules.axes import Axis
from idealmax.rules.scores import Array, Options


def logsumexp(
    dy: Array,
    x: Array,
    axis: Axis = -1,
    *,
    keepdims: bool = False,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`θ·dy·softmax(x)`, also where entries are +inf.

    >>> logsumexp(1.0, [3e8, 3e8, 0.0])
    array([0.5, 0.5, 0. ])
    """
    options = Options(theta, temperature, where, bias, dtype)
    return family(slices.grad_logsumexp, x, axis, options, dy, keepdims)


def log_prob(
    dy: Array,
    x: Array,
    index: int | Array,
    axis: int = -1,
    *,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`θ·dy·(one_hot(index) − softmax(x))`.

    >>> log_prob(1.0, [0.0, 0.0], 1)
    array([-0.5,  0.5])
    """
    options = Options(theta, temperature, where, bias, dtype)
    return family(losses.grad_log_prob, x, axis, options, dy, index)


def cross_entropy(
    x: Array,
    target: Array,
    axis: int = -1,
    *,
    weight: Array | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    dy: float | Array = 1.0,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> tuple[Array, Array]:
    """`(loss, dx)`: `cross_entropy` and its gradient, from one call. An ignored slice's gradient is 0.

    `dy` scales the gradient. With `reduction="none"` it may have a value per slice.

    >>> loss, dx = cross_entropy([[0.0, 0.0], [1.0, 5.0]], [0, -100])
    >>> dx
    array([[-0.5,  0.5],
           [ 0. ,  0. ]])
    """
    options = Options(theta, temperature, where, bias, dtype)
    return family(
        losses.grad_cross_entropy,
        x,
        axis,
        options,
        dy,
        target,
        weight,
        ignore_index,
        label_smoothing,
        reduction,
    )


def entropy(
    dy: Array,
    x: Array,
    axis: Axis = -1,
    *,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`−θ·dy·p·(log p + entropy)`, for the softmax `p`.

    >>> entropy(1.0, [2.0, float("-inf"), 0.0]).round(4)
    array([-0.21,  0.  ,  0.21])
    """
    options = Options(theta, temperature, where, bias, dtype)
    return family(slices.grad_entropy, x, axis, options, dy)


def kl_divergence(
    dy: Array,
    x: Array,
    y: Array,
    axis: Axis = -1,
    *,
    wrt: str = "x",
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`θ·dy·p·(log(p/q) − KL)`, or 0 where KL is infinite. `wrt="y"` gives y's gradient, `θ·dy·(q − p)`.

    >>> kl_divergence(1.0, [0.0, 0.0], [2.0, 0.0]).round(4)
    array([-0.5,  0.5])
    """
    options = Options(theta, temperature, where, bias, dtype)
    return family(losses.grad_kl_divergence, x, axis, options, dy, y, dtype is None, wrt)


def top_k(
    dy: Array,
    x: Array,
    k: int,
    axis: int = -1,
    *,
    log: bool = False,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """The gradient through the `values` of `top_k`, whose shape `dy` has.

    >>> top_k([1.0], [0.0, 0.0], 1)
    array([ 0.25, -0.25])
    """
    options = Options(theta, temperature, where, bias, dtype)
    return family(selection.grad_top_k, x, axis, options, dy, k, log)
