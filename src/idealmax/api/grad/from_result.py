"""Gradients that take the forward result `y`. An entry without probability there counts as dead."""

from __future__ import annotations

from typing import Any

from idealmax.arrays.calls import slices
from idealmax.arrays.dispatch import family
from idealmax.rules.axes import Axis
from idealmax.rules.scores import Array, Options


def softmax(
    dy: Array,
    y: Array,
    axis: Axis = -1,
    *,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`θ·y·(dy − Σ y·dy)`, where `y` is the result of `softmax`.

    >>> softmax([1.0, 0.0], [0.5, 0.5], theta=2)
    array([ 0.5, -0.5])
    """
    options = Options(theta, temperature, where, bias, dtype)
    return family(slices.grad_from_result, y, axis, options, "grad_softmax", dy)


def log_softmax(
    dy: Array,
    y: Array,
    axis: Axis = -1,
    *,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`θ·(dy − exp(y)·Σ dy)`, where `y` is the result of `log_softmax`. The sum is over the live entries.

    >>> log_softmax([1.0, 0.0], [-0.6931471805599453] * 2)
    array([ 0.5, -0.5])
    """
    options = Options(theta, temperature, where, bias, dtype)
    return family(slices.grad_from_result, y, axis, options, "grad_log_softmax", dy)


def sparsemax(
    dy: Array,
    y: Array,
    axis: Axis = -1,
    *,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`θ·(dy − mean dy)` within the support of `y`, the result of `sparsemax`.

    >>> sparsemax([1.0, 0.0, 9.0], [0.75, 0.25, 0.0])
    array([ 0.5, -0.5,  0. ])
    """
    options = Options(theta, temperature, where, bias, dtype)
    return family(slices.grad_from_result, y, axis, options, "grad_sparsemax", dy)


def entmax15(
    dy: Array,
    y: Array,
    axis: Axis = -1,
    *,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """`θ·√y·(dy − Σ √y·dy / Σ √y)`, where `y` is the result of `entmax15`.

    >>> entmax15([1.0, 0.0, 9.0], [0.64, 0.36, 0.0]).round(3)
    array([ 0.343, -0.343,  0.   ])
    """
    options = Options(theta, temperature, where, bias, dtype)
    return family(slices.grad_from_result, y, axis, options, "grad_entmax15", dy)


def jacobian(
    y: Array,
    axis: int = -1,
    *,
    theta: float | Array | None = None,
    temperature: float | Array | None = None,
    where: Array | None = None,
    bias: Array | None = None,
    dtype: Any = None,
) -> Array:
    """softmax's matrix `∂y[i]/∂x[j] = θ·y[i]·(δ[i, j] − y[j])`. Two last axes take the place of `axis`.

    >>> jacobian([0.75, 0.25])
    array([[ 0.1875, -0.1875],
           [-0.1875,  0.1875]])
    """
    options = Options(theta, temperature, where, bias, dtype)
    return family(slices.grad_jacobian, y, axis, options)
