"""An op as JAX differentiates it: forwards, backwards and to any order.

JAX cannot differentiate a formula, which chooses between limits and splits numbers into parts. The op's
derivative is linear in `dy`, so its transpose gives the result's change, which is what JAX asks for.
"""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from idealmax.adapters.jax.library import JAX
from idealmax.core.op import OWN, Arguments, Op, Rule, packed, unpacked
from idealmax.core.point import Point
from idealmax.core.scores import Array, Scores
from idealmax.core.theta import Factors


class Static(NamedTuple):
    """What is fixed at compile time. `settings` has the op's own arguments, with None for each array."""

    op: Op
    axes: tuple[int, ...]
    reciprocal: bool
    work: str
    settings: tuple[Any, ...]


class Operands(NamedTuple):
    """`z` is `x + bias`. `arrays` has the own arguments, with None for each setting."""

    z: Array
    scale: Array | Factors | None
    where: Array | None
    arrays: tuple[Array, ...]


def split(op: Op, scores: Scores | Static, own: Arguments) -> tuple[Static, tuple[Array, ...]]:
    fixed = [type(value) in (bool, int, float, str) for value in own]
    settings = tuple(value if is_fixed else None for value, is_fixed in zip(own, fixed, strict=True))
    arrays = tuple(None if is_fixed else value for value, is_fixed in zip(own, fixed, strict=True))
    return Static(op, scores.axes, scores.reciprocal, scores.work, settings), arrays


def _joined(call: Static, at: Operands) -> tuple[Scores, list[Any]]:
    scores = Scores(at.z, call.axes, at.scale, call.reciprocal, at.where, None, call.work, call.work)
    return scores, [s if a is None else a for s, a in zip(call.settings, at.arrays, strict=True)]


@partial(jax.jit, static_argnums=0)
def _value(call: Static, at: Operands) -> Any:
    scores, own = _joined(call, at)
    return call.op.formula(scores, *own)


differentiable: Any = jax.custom_jvp(lambda call, at: _value(call, at), nondiff_argnums=(0,))
"""The op's results, in the working type."""


class _Point(Point):
    library = JAX
    detach = staticmethod(jax.lax.stop_gradient)
    cummax = staticmethod(jax.lax.cummax)
    given: tuple[Static, Operands]

    def evaluate(self, op: Op, *own: Any) -> Any:
        (call, arrays), at = split(op, self.given[0], own), self.given[1]
        return differentiable(call, at._replace(z=self.scores.x, arrays=arrays))

    def add_at(self, like: Array, indices: Array, terms: Array, axis: int) -> Array:
        others = [slice(None)] * like.ndim if indices.ndim == 1 else [*jnp.indices(terms.shape, sparse=True)]
        return jnp.zeros_like(like).at[(*others[:axis], indices, *others[axis + 1 :])].add(terms)


@partial(differentiable.defjvp, symbolic_zeros=True)
def _differentiate(call: Static, primals: tuple[Operands], tangents: tuple[Operands]) -> tuple[Any, Any]:
    (op, (at,), (change,)) = call.op, primals, tangents
    if not op.differentiable:
        raise TypeError(
            "JAX cannot differentiate the functions in idealmax.grad; "
            "for a second derivative, apply jax.grad twice or jax.hessian to the function itself"
        )
    named = {"x": change.z, "scale": change.scale, **dict(zip(op.names[OWN:], change.arrays, strict=True))}
    moving = {
        name: t for name, t in named.items() if isinstance(t, jax.Array) and t.dtype != jax.dtypes.float0
    }
    (scores, own), theta = _joined(call, at), partial(_theta, call, at.z.dtype)
    if "scale" in moving:
        _, moving["scale"] = jax.jvp(theta, (at.scale,), (moving["scale"],))
    y, *others = unpacked(results := differentiable(call, at))
    scores = scores._replace(scale=None if at.scale is None else theta(at.scale), reciprocal=False)
    point = _Point(op, scores, own, at.z.dtype, y)
    point.given = call, at

    # A dead entry's change counts for nothing, even if it is infinite; but in a NaN slice every gradient is
    # NaN.
    nans = sum(point.cast(jnp.isnan(point.of(name).z) & point.of(name).live) for name in op.logits)
    for name in moving.keys() & op.logits:
        moving[name] = jnp.where(point.of(name).live | (point.slice_sum(nans) > 0), moving[name], 0)

    def gradients(dy: Array) -> dict[str, Array]:
        found = point.gradients(dy, moving)
        return {name: found[name] for name in moving}

    found, transpose = jax.vjp(gradients, jnp.zeros_like(y))
    for name, like in found.items():
        if op.rules(*own).get(name) is Rule.POSITIONS:
            moving[name] = point.along(moving[name])
        moving[name] = jnp.broadcast_to(moving[name].astype(like.dtype), like.shape)
    fixed = [SymbolicZero(jax.typeof(other).to_tangent_aval()) for other in others]
    return results, packed([*transpose(moving), *fixed])


def _theta(call: Static, dtype: Any, scale: Array | Factors) -> Array:
    """θ, with the largest number for infinity so that 0·inf is 0."""
    largest = np.finfo(dtype).max
    if isinstance(scale, Factors):
        size = jnp.where(scale.infinite, largest, scale.power * (scale.high + scale.low))
        theta = jnp.where(scale.zero, 0, jnp.where(scale.negative, -size, size))
    else:
        theta = (
            jnp.where(scale == 0, largest, 1 / jnp.where(scale == 0, 1, scale)) if call.reciprocal else scale
        )
    return jnp.clip(theta, -largest, largest).astype(dtype)
