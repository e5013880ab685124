"""JAX arrays and tracers. What `host` does not serve runs under `jax.jit`."""

from __future__ import annotations

from typing import Any

import jax

from idealmax.adapters.jax import host
from idealmax.adapters.jax.compiled import Compiled, is_eager_only
from idealmax.adapters.jax.kernels import KERNELS
from idealmax.adapters.jax.keys import is_key
from idealmax.adapters.jax.library import JAX
from idealmax.core.library import Decision
from idealmax.core.op import DTYPE, OWN, Arguments, Op, X, unpacked


def apply(op: Op, arguments: Arguments, out: Any = None) -> Any:
    if out is not None:
        raise TypeError("out cannot be used with JAX, whose arrays are immutable; use the returned array")
    if arguments[DTYPE] is not None:
        arguments = (*arguments[:DTYPE], JAX.type_name(arguments[DTYPE]), *arguments[OWN:])
    if not host.serves(*arguments) or (op.random and is_key(arguments[-1])):
        return Compiled().apply(op, arguments)
    result = host.apply(op, arguments)
    if op.random and isinstance(unpacked(result)[0], jax.core.Tracer):
        raise is_eager_only(op)
    return result


def decide(op: Op, arguments: Arguments) -> Decision:
    """A tracer does not say where its program will run, so that is taken to be on one default device."""
    if host.serves(*arguments):
        return host.decide(op, arguments)
    devices = jax.devices()[:1] if isinstance(x := arguments[X], jax.core.Tracer) else x.devices()
    return (KERNELS if [device.platform for device in devices] == ["cpu"] else JAX).decide(op, arguments)
