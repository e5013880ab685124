"""JAX arrays and tracers. What `host` does not serve takes the portable path.

Arguments that are not JAX's stay in NumPy until a compiled function takes them, and so do indices that can be
read. They are then checked at their full width, also while `jax.jit` traces the caller.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from idealmax.arrays.array_api import unwrap
from idealmax.arrays.calls import selection
from idealmax.arrays.jax import host
from idealmax.arrays.jax.backend import SAMPLE_IS_EAGER, concrete, held, run
from idealmax.arrays.numpy_library import NUMPY
from idealmax.portable.arithmetic import quotient_of_sum
from idealmax.rules.axes import Axis, Shape
from idealmax.rules.dtypes import INTEGERS, LONG_DOUBLE
from idealmax.rules.numpy_types import name_of
from idealmax.rules.scores import Array, Options, Scores


class _Backend:
    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(run, name)


def _readable(array: Array) -> Array | None:
    """The values in NumPy, or None if they are being traced or lie with other processes."""
    if isinstance(array, jax.core.Tracer):
        array = concrete(array)
    if array is None or (isinstance(array, jax.Array) and not array.is_fully_addressable):
        return None
    return np.asarray(array)


class _Jax:
    xp: Any = jnp
    sum: Any = staticmethod(jax.jit(quotient_of_sum))

    def backend(self, scores: Scores, like_x: Array | None = None) -> Any:
        return _Backend()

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

    def rounded(self, array: Array, type_name: str) -> Array:
        return array.astype(held(type_name))


_JAX = _Jax()


def _checked_type(options: Options) -> Options:
    if options.dtype is not None:
        name = name_of(jnp.dtype(options.dtype))
        if name in LONG_DOUBLE or (name == "float64" and held(name) != name):
            raise TypeError(f"dtype is {name}, which JAX does not offer here; float64 needs jax_enable_x64")
        options = options._replace(dtype=name)
    return options


def family(call: Callable[..., Any], x: Any, axis: Axis, options: Options, *arguments: Any) -> Any:
    options = _checked_type(options)
    if not host.serves(x, *options, *arguments):
        return call(_JAX, unwrap(_JAX, x, axis, options), *arguments)
    result = host.family(call, x, axis, options, *arguments)
    if call is selection.sample and isinstance(result, jax.core.Tracer):
        raise TypeError(SAMPLE_IS_EAGER)
    return result


def core(name: str, x: Any, axis: Axis, options: Options, out: Any, flag: bool) -> Any:
    if out is not None:
        raise TypeError("out cannot be used with JAX, whose arrays are immutable; use the returned array")
    options = _checked_type(options)
    if host.serves(x, *options):
        return host.core(name, x, axis, options, flag)
    return run(name, unwrap(_JAX, x, axis, options), flag)
