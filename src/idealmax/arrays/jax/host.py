"""Eager calls on the CPU: the kernels see JAX's arrays as NumPy arrays over the same memory.

Traced calls cannot come here. A callback from a compiled program would keep it from being exported or cached,
and crashes a process that ends while the program still runs.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.core import Tracer

from idealmax.arrays import dispatch, shortcuts
from idealmax.arrays.jax.backend import held
from idealmax.rules.axes import Axis
from idealmax.rules.dtypes import result_type
from idealmax.rules.numpy_types import name_of
from idealmax.rules.scores import Array, Options

_ALIGNMENT = 64
"""XLA adopts memory that begins at a multiple of this, and copies any other."""
_LARGE_BYTES = 2**19
"""A smaller result is copied by a compiled function sooner than `jax.device_put` adopts it."""
_copied = jax.jit(lambda result: result)


@cache
def _has_one_cpu() -> bool:
    return [device.platform for device in jax.devices()] == ["cpu"]


def serves(x: Array, *others: Any) -> bool:
    """Whether all values are at hand, and there is no doubt about where the result belongs."""
    if isinstance(x, Tracer) or not (
        _has_one_cpu() and type(x.sharding) is jax.sharding.SingleDeviceSharding
    ):
        return False
    return not any(isinstance(other, Tracer) for other in others)


def _arrays(values: Any) -> list[Any]:
    return [np.asarray(value) if isinstance(value, jax.Array) else value for value in values]


def _returned(result: Any) -> Any:
    small = all(part.nbytes < _LARGE_BYTES for part in (result if isinstance(result, tuple) else (result,)))
    guarded = getattr(jax.config, "jax_transfer_guard_host_to_device") not in (None, "allow")  # noqa: B009
    return _copied(result) if small and not guarded else jax.device_put(result)


def core(name: str, x: Array, axis: Axis, options: Options, flag: bool) -> Any:
    array, out = np.asarray(x), None
    if array.nbytes >= _LARGE_BYTES and name != "logsumexp":
        dtype = held(result_type(name_of(array.dtype), options.dtype))
        space = np.empty(array.size * dtype.itemsize + _ALIGNMENT, np.uint8)
        out = np.ndarray(array.shape, dtype, space, -space.ctypes.data % _ALIGNMENT)
        options = options._replace(dtype=dtype.name)
    return _returned(shortcuts.core(name, array, axis, tuple(_arrays(options)), out, flag))


def family(call: Callable[..., Any], x: Array, axis: Axis, options: Options, *arguments: Any) -> Any:
    options = Options(*_arrays(options))
    return _returned(dispatch.family(call, np.asarray(x), axis, options, *_arrays(arguments)))
