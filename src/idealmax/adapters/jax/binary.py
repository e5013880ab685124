"""Differentiation of an op of two arrays, `a` and `b`. `adapters/torch/binary.py` lists the op's methods."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from idealmax.adapters.jax.choice import linear
from idealmax.core.op import OPS
from idealmax.core.scores import Array


@partial(jax.custom_jvp, nondiff_argnums=(0, 3))
def differentiable(name: str, a: Array, b: Array, dtype: Any) -> Array:
    op: Any = OPS[name]
    return op.value(a, b, dtype)


@partial(differentiable.defjvp, symbolic_zeros=True)
def _differentiate(name: str, dtype: Any, primals: Any, tangents: Any) -> tuple[Array, Array]:
    op: Any = OPS[name]
    y = differentiable(name, primals[0], primals[1], dtype)
    moving = {wrt: t for wrt, t in zip("ab", tangents, strict=True) if type(t) is not SymbolicZero}
    shapes, result = {wrt: change.shape for wrt, change in moving.items()}, y.dtype

    def change(arrays: Any, changes: dict[str, Array]) -> Array:
        first, *others = (op.tangent(wrt, t, *arrays, result) for wrt, t in changes.items())
        return sum(others, first)

    def gradients(arrays: Any, dy: Array) -> dict[str, Array]:
        return {wrt: _summed_to(op.gradient_for(wrt, dy, *arrays), shape) for wrt, shape in shapes.items()}

    return y, linear(change, gradients, primals, moving) if moving else jnp.zeros_like(y)


def _summed_to(gradient: Array, shape: tuple[int, ...]) -> Array:
    shared = tuple(axis for axis, size in enumerate(shape) if size != gradient.shape[axis])
    return gradient.sum(shared, keepdims=True) if shared else gradient
