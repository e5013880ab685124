"""The portable backend under `jax.jit`: one compiled function per signature, whatever the values of θ."""

from __future__ import annotations

from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from idealmax.arrays.jax.derivatives import Call, Operands, differentiable
from idealmax.portable.theta import Factors, factors_on_host
from idealmax.rules.axes import per_slice_shape
from idealmax.rules.scores import Array, Scores

_INDICES = {"segment_softmax": 0, "segment_log_softmax": 0, "segment_logsumexp": 0}
_INDICES |= {f"grad_{name}": 1 for name in _INDICES}
"""Which argument holds segment ids. The number of segments follows it."""

_SETTINGS = (bool, int, float)
SAMPLE_IS_EAGER = (
    "sample cannot run under jax.jit or jax.vmap, where its random numbers would be reused; "
    "call it outside, or use jax.random.categorical on idealmax.log_softmax"
)


def held(type_name: str) -> np.dtype[Any]:
    """The type that JAX uses for the named one: 32 bits for 64, unless `jax_enable_x64` is set."""
    return jax.dtypes.canonicalize_dtype(type_name)


def concrete(value: Any) -> Any:
    """The value behind a tracer, if it has one: it does under `jax.grad` alone."""
    return value.to_concrete_value() if hasattr(value, "to_concrete_value") else value


def run(name: str, scores: Scores, *arguments: Any) -> Any:
    """Call the backend's function `name`."""
    settings = tuple(a if type(a) in _SETTINGS else None for a in arguments)
    if name in ("softmax", "log_softmax", "logsumexp"):
        settings, arguments = (bool(arguments[0]),), (None,)
    arrays = tuple(None if type(a) in _SETTINGS else a.x if type(a) is Scores else a for a in arguments)
    call = Call(name, scores.axes, scores.reciprocal, scores.work, settings)
    scale = scores.scale
    if isinstance(scale, float):
        scale = _scalar_factors(scale, scores.reciprocal, held("float64"))
    elif isinstance(scale, np.ndarray):
        scale = factors_on_host(scale, scores.reciprocal, np.finfo(held("float64")))
    inputs = scores.x, scale, scores.where, _narrowed(scores.bias), tuple(map(_narrowed, arrays))
    return _sample(call, inputs) if name == "sample" else _compiled(call, scores.result, *inputs)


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


def _sample(call: Call, inputs: Any) -> Array:
    values = [concrete(leaf) for leaf in jax.tree.leaves(inputs)]
    if all(value is not None for value in values):
        drawn = _compiled(call, "int64", *jax.tree.unflatten(jax.tree.structure(inputs), values))
        if not isinstance(drawn, jax.core.Tracer):
            return drawn
    raise TypeError(SAMPLE_IS_EAGER)


@partial(jax.jit, static_argnums=(0, 1))
def _compiled(call: Call, result: str, x: Array, scale: Any, where: Array, bias: Array, arrays: Any) -> Any:
    work = held(call.work)
    invalid = _invalid(call, scale, arrays)

    def entries(logits: Array) -> Array:
        z = logits.astype(work) if bias is None else logits.astype(work) + bias.astype(work)
        if invalid is None:
            return z
        return jnp.where(invalid, z * jnp.where(invalid, jnp.nan, 1).astype(work), z)  # z * 1 may flush z

    if isinstance(scale, jax.Array):
        scale = scale.astype(held("float64"))
    if "kl_divergence" in call.name:
        arrays = (*arrays[:-1], entries(arrays[-1]))
    operands = Operands(entries(x), scale, where, arrays)
    if call.name in ("softmax", "log_softmax", "logsumexp"):
        y = differentiable(call._replace(settings=(False,)), operands).astype(held(result))
        if not call.settings[0]:
            return y
        if call.name == "logsumexp":
            return y.reshape(per_slice_shape(x.shape, call.axes, True))
        return y, differentiable(call.of("logsumexp", False), operands).astype(y.dtype)

    def rounded(array: Array) -> Array:
        return array.astype(held(result)) if jnp.issubdtype(array.dtype, jnp.floating) else array

    results = differentiable(call, operands)
    if call.name.endswith("cross_entropy"):  # the losses stay in the working type
        return (results[0], rounded(results[1])) if call.name.startswith("grad") else results
    return jax.tree.map(rounded, results)


def _invalid(call: Call, scale: Any, arrays: Any) -> Array | None:
    """The slices for which a check would have raised, had it seen the traced values. They become NaN."""
    invalid = None
    if isinstance(scale, jax.Array):
        invalid = ~(scale >= 0) if call.reciprocal else jnp.isnan(scale)
    if (place := _INDICES.get(call.name)) is not None:
        ids, count = arrays[place], min(call.settings[place + 1], np.iinfo(arrays[place].dtype).max)
        stray = jnp.any((ids < 0) | (ids >= count))
        invalid = stray if invalid is None else invalid | stray
    return invalid
