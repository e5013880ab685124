"""An op's formula under `jax.jit`: one compiled function per signature, whatever the values of θ."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from idealmax.adapters.jax.differentiable import Operands, differentiable, split
from idealmax.adapters.jax.library import Jax, concrete, held
from idealmax.core.op import OWN, Op, packed, unpacked
from idealmax.core.scores import Array, Scores
from idealmax.core.theta import Factors, factors_on_host


class Compiled(Jax):
    """For one call. Where a check would have raised, had it seen the traced values, the slice becomes NaN."""

    def __init__(self) -> None:
        self.valid: list[Array] = []

    def require(self, valid: Callable[[], Array], message: str) -> None:
        self.valid.append(valid())

    def compute(self, op: Op, scores: Scores, *own: Any) -> Any:
        if op.parts:
            return tuple(self.compute(part, scores, *own) for part, own in op.parts)
        call, arrays = split(op, scores, own)
        scale = scores.scale
        if isinstance(scale, float):
            scale = _scalar_factors(scale, scores.reciprocal, held("float64"))
        elif isinstance(scale, np.ndarray):
            scale = factors_on_host(scale, scores.reciprocal, np.finfo(held("float64")))
        inputs = scores.x, scale, scores.where, _narrowed(scores.bias), tuple(map(_narrowed, arrays))
        if not op.random:
            return _compiled(call, scores.result, self.valid, *inputs)
        values = [concrete(leaf) for leaf in jax.tree.leaves(inputs)]
        if all(value is not None for value in values):
            drawn = _compiled(
                call, scores.result, [], *jax.tree.unflatten(jax.tree.structure(inputs), values)
            )
            if not isinstance(drawn, jax.core.Tracer):
                return drawn
        raise is_eager_only(op)


def is_eager_only(op: Op) -> TypeError:
    return TypeError(
        f"{op.name} cannot run under jax.jit or jax.vmap, where its random numbers would be reused; "
        "call it outside, or use jax.random.categorical on idealmax.log_softmax"
    )


@lru_cache(maxsize=256)
def _scalar_factors(scale: float, reciprocal: bool, dtype: np.dtype[Any]) -> Factors:
    return factors_on_host(scale, reciprocal, np.finfo(dtype))


def _narrowed(array: Array) -> Array:
    """A NumPy argument in a type that JAX takes. Its own conversion would wrap integers, and may warn."""
    if not isinstance(array, np.ndarray) or (array.dtype.isnative and held(array.dtype.name) == array.dtype):
        return array
    fits = array.dtype.kind in "iu" and -(2**31) <= array.min(initial=0) <= array.max(initial=0) < 2**31
    with np.errstate(over="ignore"):
        return array.astype(held("int64" if fits else "float64"))


@partial(jax.jit, static_argnums=(0, 1))
def _compiled(
    call: Any, result: str, valid: Any, x: Array, scale: Any, where: Any, bias: Any, own: Any
) -> Any:
    op, work = call.op, held(call.work)
    valid = [jnp.expand_dims(each, call.axes) if each.ndim else each for each in valid]
    if isinstance(scale, jax.Array):
        scale = scale.astype(held("float64"))
        valid.append(scale >= 0 if call.reciprocal else ~jnp.isnan(scale))

    def entries(logits: Array) -> Array:
        z = logits.astype(work) if bias is None else logits.astype(work) + bias.astype(work)
        for each in valid:
            z = jnp.where(each, z, z * jnp.where(each, 1, jnp.nan).astype(work))  # z * 1 may flush z
        return z

    own = tuple(entries(v) if name in op.logits else v for name, v in zip(op.names[OWN:], own, strict=True))
    results = unpacked(differentiable(call, Operands(entries(x), scale, where, own)))
    unrounded = [(op.reduces and item == 0) or y.dtype != work for item, y in enumerate(results)]
    return packed(
        [y if stays else y.astype(held(result)) for y, stays in zip(results, unrounded, strict=True)]
    )
