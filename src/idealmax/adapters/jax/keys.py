"""Random numbers for a compiled program. They come as words, which have 53 bits with or without float64."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from idealmax.adapters.numpy import NUMPY
from idealmax.core.axes import Shape
from idealmax.core.draws import HIGH_BITS, LOW_BITS, as_words
from idealmax.core.scores import Array


def is_key(rng: Any) -> bool:
    """Whether it is an array of keys, from `jax.random.key` or the older `PRNGKey`."""
    return isinstance(rng, jax.Array) and (_is_typed(rng) or (rng.dtype == jnp.uint32 and rng.ndim > 0))


def _is_typed(keys: Array) -> bool:
    return bool(jnp.issubdtype(keys.dtype, jax.dtypes.prng_key))


def words(rng: Any, shape: Shape) -> Array:
    """Uniform numbers of that shape: from one key, from a key per slice, or from whatever NumPy takes."""
    if not is_key(rng):
        return as_words(NUMPY.uniforms(rng, shape, None))
    keys = rng if _is_typed(rng) else jax.random.wrap_key_data(rng)
    if keys.shape not in ((), shape[:-1]):
        raise ValueError(
            f"rng has keys of shape {keys.shape}, but takes one, or one per slice: shape {shape[:-1]}"
        )
    return _words(keys, shape)


@partial(jax.jit, static_argnums=1)
def _words(keys: Array, shape: Shape) -> Array:
    if keys.ndim:
        return jax.vmap(lambda key: _words(key, shape[1:]))(keys)
    bits = jax.random.bits(keys, (*shape, 2), jnp.uint32)
    kept = jnp.stack([bits[..., 0] >> (32 - HIGH_BITS), bits[..., 1] >> (32 - LOW_BITS)], axis=-1)
    return kept.astype(jnp.int32).reshape((*shape[:-1], 2 * shape[-1]))
