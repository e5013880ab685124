"""Differentiation of an op of two arrays, `a` and `b`. `adapters/torch/binary.py` lists the op's methods.

JAX finds a gradient by transposing the result's change. That change is a primitive here, so that its
transpose can be the op's kernel.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from idealmax.core.op import OPS
from idealmax.core.scores import Array


def _value(name: str, a: Array, b: Array, dtype: Any) -> Array:
    op: Any = OPS[name]
    return op.value(a, b, dtype)


differentiable: Any = jax.custom_jvp(_value, nondiff_argnums=(0, 3))


@partial(differentiable.defjvp, symbolic_zeros=True)
def _differentiate(name: str, dtype: Any, primals: Any, tangents: Any) -> tuple[Array, Array]:
    y = differentiable(name, *primals, dtype)
    moving = [(wrt, t) for wrt, t in zip("ab", tangents, strict=True) if type(t) is not SymbolicZero]
    changes = [_change.bind(t, *primals, y, name=name, wrt=wrt) for wrt, t in moving]
    return y, sum(changes[1:], changes[0]) if changes else jnp.zeros_like(y)


def _tangent(change: Array, a: Array, b: Array, y: Array, *, name: str, wrt: str) -> Array:
    """`y` gives the result's shape and type."""
    op: Any = OPS[name]
    return op.tangent(wrt, change, a, b, y.dtype)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _gradient(name: str, wrt: str, dy: Array, a: Array, b: Array) -> Array:
    op: Any = OPS[name]
    return op.gradient_for(wrt, dy, a, b)


@_gradient.defjvp
def _differentiate_gradient(name: str, wrt: str, primals: Any, tangents: Any) -> Any:
    op: Any = OPS[name]
    return jax.jvp(partial(op.plain_gradient, wrt), primals, tangents)


def _transpose(dy: Array, change: Any, a: Array, b: Array, y: Array, *, name: str, wrt: str) -> Any:
    if type(dy) is ad.Zero:
        return None, None, None, None
    gradient = _gradient(name, wrt, dy, jnp.broadcast_to(a, (*y.shape[:-2], *a.shape[-2:])), b)
    shared = tuple(axis for axis, size in enumerate(change.aval.shape) if size != gradient.shape[axis])
    return gradient.sum(shared, keepdims=True) if shared else gradient, None, None, None


def _differentiate_change(primals: Any, tangents: Any, **settings: Any) -> Any:
    return jax.jvp(partial(_tangent, **settings), primals, tuple(map(ad.instantiate_zeros, tangents)))


def _batched(arrays: Any, axes: Any, **settings: Any) -> tuple[Array, int]:
    """The batch becomes one more axis of the stack."""
    size = next(array.shape[axis] for array, axis in zip(arrays, axes, strict=True) if axis is not None)
    change, a, b, y = (
        v[None] if axis is None else jnp.moveaxis(v, axis, 0) for v, axis in zip(arrays, axes, strict=True)
    )
    return _change.bind(change, a, b, jnp.broadcast_to(y, (size, *y.shape[1:])), **settings), 0


_change = Primitive("idealmax_binary_change")
_change.def_impl(jax.jit(_tangent, static_argnames=("name", "wrt")))
_change.def_abstract_eval(lambda change, a, b, y, **_: y)
mlir.register_lowering(_change, mlir.lower_fun(_tangent, multiple_results=False))
ad.primitive_jvps[_change], ad.primitive_transposes[_change] = _differentiate_change, _transpose
batching.primitive_batchers[_change] = _batched
