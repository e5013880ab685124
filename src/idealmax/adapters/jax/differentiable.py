"""An op as JAX differentiates it: forwards, backwards and to any order.

JAX cannot differentiate a formula, which chooses between limits and splits numbers into parts. The op's
derivative is linear in `dy`, so its transpose gives the result's change, which is what JAX asks for.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from idealmax.adapters.jax import kernels
from idealmax.adapters.jax.choice import choose, linear
from idealmax.adapters.jax.library import JAX, auto_axes, held
from idealmax.adapters.jax.operands import HostScale, Operands, Static, joined, loaded, split_own
from idealmax.core.op import LIKE_X, OWN, Op, Result, Rule, packed, unpacked
from idealmax.core.point import Point
from idealmax.core.scores import Array


@partial(jax.jit, static_argnums=0)
def _formula(call: Static, at: Operands) -> Any:
    scale, work = at.scale, held(call.work)
    if scale is not None:
        scale = scale.factors if isinstance(scale, HostScale) else scale.astype(held("float64"))
    scores, own = joined(call._replace(result=call.work), loaded(call, at), scale)
    results = unpacked(call.op.formula(scores, *own))
    unrounded = [(call.op.reduces and item == 0) or y.dtype != work for item, y in enumerate(results)]
    return packed(
        [y if stays else y.astype(held(call.result)) for y, stays in zip(results, unrounded, strict=True)]
    )


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def differentiable(call: Static, at: Operands) -> Any:
    """The op's results."""
    results = call.op.results(*joined(call, at, None)[1])
    return choose(_sharded(partial(_formula, call), at.x, call.axes, results), kernels.value(call, at), at)


def _sharded(function: Any, x: Array, axes: tuple[int, ...], results: Sequence[Result]) -> Any:
    """Under explicit sharding, XLA may shard a formula's steps as it likes. The results follow x."""
    sharding = jax.typeof(x).sharding
    if jax.sharding.AxisType.Explicit not in sharding.mesh.axis_types:
        return function

    def of(result: Result) -> Any:
        whole = result.rule is not Rule.ENTRIES
        spec = [None if whole and axis in axes else name for axis, name in enumerate(sharding.spec)]
        return sharding.update(spec=jax.sharding.PartitionSpec(*result.rule.pick(spec, axes)))

    return auto_axes(function, out_sharding=packed([*map(of, results)]))


class _Point(Point):
    library = JAX
    detach = staticmethod(jax.lax.stop_gradient)
    cummax = staticmethod(jax.lax.cummax)
    given: tuple[Static, Operands]

    def evaluate(self, op: Op, *own: Any) -> Any:
        (call, at), (settings, arrays) = self.given, split_own(own)
        call = call._replace(op=op, result=call.work, settings=settings)
        return differentiable(call, at._replace(x=self.scores.x, arrays=arrays))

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
    named = dict(zip(op.names[OWN:], change.arrays, strict=True))
    named |= {"x": change.x, "scale": change.scale, "bias": change.bias}
    moving = {
        name: t for name, t in named.items() if isinstance(t, jax.Array) and t.dtype != jax.dtypes.float0
    }
    y, *others = unpacked(results := differentiable(call, at))
    dy = linear(
        _sharded(partial(_change, call), y, (), [LIKE_X]),
        kernels.gradients(call, at, moving),
        (at, y),
        moving,
    )
    return results, packed([dy, *(SymbolicZero(jax.typeof(other).to_tangent_aval()) for other in others)])


def _change(call: Static, where: tuple[Operands, Array], changes: dict[str, Array]) -> Array:
    """The first result's change, for these changes of the arguments."""
    op, at, y, work = call.op, loaded(call, where[0]), where[1], held(call.work)
    moving, theta = {name: t for name, t in changes.items() if name != "bias"}, partial(_theta, call, work)
    if "bias" in changes:
        bias = changes["bias"].astype(work)
        moving |= {name: moving[name].astype(work) + bias if name in moving else bias for name in op.logits}
    if "scale" in moving:
        _, moving["scale"] = jax.jvp(theta, (at.scale,), (moving["scale"],))
    scores, own = joined(call, at, None if at.scale is None else theta(at.scale))
    point = _Point(op, scores._replace(reciprocal=False), own, work, y if y.dtype == work else None)
    point.given = call, at

    # A dead entry's change counts for nothing, even if it is infinite; but a NaN slice has NaN gradients.
    nans = sum(point.cast(jnp.isnan(point.of(name).z) & point.of(name).live) for name in op.logits)
    for name in moving.keys() & op.logits:
        moving[name] = jnp.where(point.of(name).live | (point.slice_sum(nans) > 0), moving[name], 0)

    def gradients(dy: Array) -> dict[str, Array]:
        found = point.gradients(dy, moving)
        return {name: found[name] for name in moving}

    zeros = (jnp.isnan(y) & False).astype(work)  # in an older JAX's shard_map, `zeros_like` loses y's type
    found, transpose = jax.vjp(gradients, zeros)
    for name, like in found.items():
        if op.rules(*own).get(name) is Rule.POSITIONS:
            moving[name] = point.along(moving[name])
        moving[name] = jnp.broadcast_to(moving[name].astype(like.dtype), like.shape)
    return transpose(moving)[0].astype(y.dtype)


def _theta(call: Static, dtype: Any, scale: Array | HostScale) -> Array:
    """θ, with the largest number for infinity so that 0·inf is 0."""
    largest = np.finfo(dtype).max
    if isinstance(scale, HostScale):
        power, high, low, negative, zero, infinite = scale.factors
        size = jnp.where(infinite, largest, power * (high + low))
        theta = jnp.where(zero, 0, jnp.where(negative, -size, size))
    else:
        scale = scale.astype(held("float64"))
        theta = (
            jnp.where(scale == 0, largest, 1 / jnp.where(scale == 0, 1, scale)) if call.reciprocal else scale
        )
    return jnp.clip(theta, -largest, largest).astype(dtype)
