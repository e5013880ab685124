"""Eager calls on the CPU: the kernels see JAX's arrays as NumPy arrays over the same memory.

A compiled program would run the same kernels, but only after a compilation for each new shape.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import jax
import numpy as np
from jax.core import Tracer

from idealmax.adapters import numpy
from idealmax.adapters.jax.library import held
from idealmax.core.dtypes import result_type
from idealmax.core.library import Decision
from idealmax.core.numpy_types import name_of
from idealmax.core.op import DTYPE, OWN, Arguments, Op, Rule, X
from idealmax.core.scores import Array

_ALIGNMENT = 64
"""XLA adopts memory that begins at a multiple of this, and copies any other."""
_LARGE_BYTES = 2**19
"""A smaller result is copied by a compiled function sooner than `jax.device_put` adopts it."""
_copied = jax.jit(lambda result, x: result, keep_unused=True)  # x makes it committed to a device, or not


@cache
def _has_one_cpu() -> bool:
    return [device.platform for device in jax.devices()] == ["cpu"]


def serves(x: Array, *others: Any) -> bool:
    """Whether all values are at hand, and there is no doubt about where the result belongs."""
    if isinstance(x, Tracer) or not _has_one_cpu() or type(x.sharding) is jax.sharding.NamedSharding:
        return False
    return not any(isinstance(other, Tracer) for other in others)


def _arrays(values: Any) -> list[Any]:
    return [np.asarray(value) if isinstance(value, jax.Array) else value for value in values]


def _returned(result: Any, x: Array) -> Any:
    small = all(part.nbytes < _LARGE_BYTES for part in (result if isinstance(result, tuple) else (result,)))
    guarded = getattr(jax.config, "jax_transfer_guard_host_to_device") not in (None, "allow")  # noqa: B009
    return (
        _copied(result, x)
        if small and not guarded
        else jax.device_put(result, x.sharding if x.committed else None)
    )


def apply(op: Op, arguments: Arguments) -> Any:
    values, out = _arrays(arguments), None
    x = values[X]
    if x.nbytes >= _LARGE_BYTES and op.takes_out and op.results(*values[OWN:])[0].rule is Rule.ENTRIES:
        dtype = held(result_type(name_of(x.dtype), values[DTYPE]))
        space = np.empty(x.size * dtype.itemsize + _ALIGNMENT, np.uint8)
        out, values[DTYPE] = np.ndarray(x.shape, dtype, space, -space.ctypes.data % _ALIGNMENT), dtype.name
    return _returned(numpy.apply(op, values, out), arguments[X])


def decide(op: Op, arguments: Arguments) -> Decision:
    return numpy.decide(op, _arrays(arguments))._replace(library="jax")
