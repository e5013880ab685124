"""An op under `jax.jit`: one compiled function per signature, whatever the values of θ."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp

from idealmax.adapters.jax import keys
from idealmax.adapters.jax.choice import choose, usual_promotion
from idealmax.adapters.jax.differentiable import differentiable
from idealmax.adapters.jax.library import Jax, concrete
from idealmax.adapters.jax.operands import Operands, Static, joined, split
from idealmax.core.arithmetic import quotient_of_sum
from idealmax.core.axes import Shape
from idealmax.core.op import Arguments, Op, Rule, unpacked
from idealmax.core.scores import Array, Scores


@jax.custom_jvp
def _mean(array: Array, divisor: Array) -> Array:
    """`Library.sum`. Where the kernels run there is float64, in which narrower numbers are simply added."""

    def widened(both: tuple[Array, Array]) -> Array:
        return _over(jnp.sum(both[0], dtype=jnp.float64), both[1])

    fast = None if array.dtype == jnp.float64 else widened
    return choose(lambda both: quotient_of_sum(*both), fast, (array, divisor))


@_mean.defjvp
def _change_of_mean(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    mean = _mean(*primals)
    change, shift = (0.0 if t.dtype == jax.dtypes.float0 else jnp.sum(t, dtype=mean.dtype) for t in tangents)
    return mean, _over(change - jnp.where(jnp.isfinite(mean), mean, 0) * shift, primals[1]).astype(mean.dtype)


def _over(total: Array, divisor: Array) -> Array:
    return jnp.where(divisor == 0, 0, total / jnp.where(divisor == 0, 1, divisor))


class Compiled(Jax):
    """For one call. Where a check would have raised, had it seen the traced values, the slice becomes NaN."""

    sum: Any = staticmethod(jax.jit(lambda array, divisor=1.0: _mean(array, divisor)))

    def __init__(self) -> None:
        self.valid: list[Array] = []
        self.has_key = False

    def uniforms(self, rng: Any, shape: Shape, like: Array) -> Array:
        self.has_key = keys.is_key(rng)
        return keys.words(rng, shape)

    def apply(self, op: Op, arguments: Arguments) -> Any:
        with usual_promotion():
            return super().apply(op, arguments)

    def require(self, valid: Callable[[], Array], message: str) -> None:
        self.valid.append(valid())

    def compute(self, op: Op, scores: Scores, *own: Any) -> Any:
        if op.parts:
            return tuple(self.compute(part, scores, *own) for part, own in op.parts)
        call, at = split(op, scores, own)
        at = jax.lax.stop_gradient(at) if op.detached else at
        if not op.random or self.has_key:
            return _compiled(call, at, self.valid)
        values = [concrete(leaf) for leaf in jax.tree.leaves(at)]
        if all(value is not None for value in values):
            drawn = _compiled(call, jax.tree.unflatten(jax.tree.structure(at), values), [])
            if not isinstance(unpacked(drawn)[0], jax.core.Tracer):
                return drawn
        raise is_eager_only(op)


def is_eager_only(op: Op) -> TypeError:
    return TypeError(
        "sample cannot run under jax.jit or jax.vmap without a key, since its random numbers would be "
        "reused; pass rng=jax.random.key(seed)"
    )


@partial(jax.jit, static_argnums=0)
def _compiled(call: Static, at: Operands, checks: list[Array]) -> Any:
    if not checks:
        return differentiable(call, at)

    def per_slice(check: Array) -> Array:
        if check.ndim == at.x.ndim:
            return check.all(call.axes, keepdims=True)
        return jnp.expand_dims(check, call.axes) if check.ndim else check

    valid, op = reduce(jnp.logical_and, map(per_slice, checks)), call.op
    if not (op.differentiable and op.results(*joined(call, at, None)[1])[0].rule is Rule.SLICES):
        return differentiable(call, at._replace(valid=valid))
    # A loss is sooner spoilt afterwards. The NaN is made as 0/0 only if needed, for `jax.debug_nans`.
    y, valid = differentiable(call, at), (jnp.squeeze(valid, call.axes) if valid.ndim else valid)
    ones = valid.astype(y.dtype)
    return jnp.where(valid, y, y * (ones / ones))
