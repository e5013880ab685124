"""JAX as a `Library`.

Arguments that are not JAX's stay in NumPy until a compiled function takes them, and so do indices that can be
read. They are then checked at their full width, also while `jax.jit` traces the caller.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from idealmax.adapters.numpy import NUMPY
from idealmax.core.arithmetic import quotient_of_sum
from idealmax.core.axes import Shape
from idealmax.core.dtypes import INTEGERS, LONG_DOUBLE
from idealmax.core.library import Library
from idealmax.core.loading import load
from idealmax.core.numpy_types import name_of
from idealmax.core.scores import Array


def _moved(name: str, home: Any, former_home: str) -> Any:
    """A function that was still experimental in JAX 0.6."""
    return getattr(home if hasattr(home, name) else load(former_home), name)


with_64_bits = _moved("enable_x64", jax, "jax.experimental")
auto_axes = _moved("auto_axes", jax.sharding, "jax.experimental.shard")


def held(type_name: str) -> np.dtype[Any]:
    """The type that JAX uses for the named one: 32 bits for 64, unless `jax_enable_x64` is set."""
    return jax.dtypes.canonicalize_dtype(type_name)


def concrete(value: Any) -> Any:
    """The value behind a tracer, if it has one: it does under `jax.grad` alone."""
    return value.to_concrete_value() if hasattr(value, "to_concrete_value") else value


def _readable(array: Array) -> Array | None:
    """The values in NumPy, or None if they are being traced or lie with other processes."""
    if isinstance(array, jax.core.Tracer):
        array = concrete(array)
    if array is None or (isinstance(array, jax.Array) and not array.is_fully_addressable):
        return None
    return np.asarray(array)


class Jax(Library):
    name, xp = "jax (XLA)", jnp
    sum: Any = staticmethod(jax.jit(quotient_of_sum))

    def type_name(self, dtype: Any) -> str:
        name = name_of(jnp.dtype(dtype))
        if name in LONG_DOUBLE or (name == "float64" and held(name) != name):
            raise TypeError(f"dtype is {name}, which JAX does not offer here; float64 needs jax_enable_x64")
        return name

    def adopt(self, value: Any, like: Array) -> tuple[Array, str, Array | None]:
        if not isinstance(value, jax.Array):
            array, name, unmasked = NUMPY.adopt(value, like)
            return array.copy(), name, unmasked  # JAX may read it much later, in a backward pass
        name = name_of(value.dtype)
        values = _readable(value) if name in INTEGERS and value is not like else None
        return value if values is None else values, name, None

    def dense(self, array: Array, type_name: str, shape: Shape) -> Array:
        dtype = held(type_name)
        if isinstance(array, jax.Array):
            return jnp.broadcast_to(array.astype(dtype), shape)
        if dtype == np.int32 and array.dtype.kind in "iu":  # saturate: a huge top_k still keeps every entry
            array = np.clip(array, -(2**31), 2**31 - 1)
        return NUMPY.dense(array, type_name, shape)

    def extremes(self, array: Array) -> tuple[float, float] | None:
        values = _readable(array)
        return None if values is None else NUMPY.extremes(values)

    def take(self, table: Array, indices: Array) -> Array:
        """Under explicit sharding, JAX wants to be told that the result is sharded as the indices are."""
        sharding = jax.typeof(indices).sharding
        return jnp.asarray(table).at[indices].get(out_sharding=sharding if any(sharding.spec) else None)

    def indices(
        self, name: str, array: Array, shape: Shape, n: int, ignored: int | None
    ) -> tuple[Array, Any]:
        """Those that could not be read are clipped, since a kernel trusts them."""
        index, ignored = super().indices(name, array, shape, n, ignored)
        if isinstance(index, jax.Array):
            clipped = jnp.clip(index, 0, n - 1)
            index = clipped if ignored is None else jnp.where(index == ignored, -1, clipped)
        return index, -1

    def rounded(self, array: Array, type_name: str) -> Array:
        return array.astype(held(type_name))


JAX = Jax()
