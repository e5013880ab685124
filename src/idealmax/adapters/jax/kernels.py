"""An op and its gradient on the CPU's kernels, in a compiled program. They are traced with 64-bit types."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from idealmax.adapters.jax.library import Jax
from idealmax.adapters.jax.operands import HostScale, Operands, Static, joined, validity
from idealmax.adapters.numpy import NUMPY
from idealmax.core.library import Decision
from idealmax.core.loading import load
from idealmax.core.op import OWN, Arguments, Op, unpacked
from idealmax.core.scores import Array, Scores


class _Kernels(Jax):
    name, kernels = "jax", "cpu"

    def decide(self, op: Op, arguments: Arguments) -> Decision:
        decision = super().decide(op, arguments)
        return decision if decision.kernels else decision._replace(library=Jax.name)

    def kernel(self, op: Op, scores: Scores, own: Arguments) -> Callable[..., Any] | None:
        kernel = NUMPY.kernel(op, scores, own)
        return None if hasattr(kernel, "never_traced") else kernel


KERNELS = _Kernels()


def value(call: Static, at: Operands) -> Callable[[Operands], Any] | None:
    """The function for the op's results, if it has a kernel."""
    return partial(_value, call) if KERNELS.kernel(call.op, *joined(call, at, None)) else None


def gradients(call: Static, at: Operands, wanted: Collection[str]) -> Callable[..., Any] | None:
    """The function for the gradients with these names, if kernels give them all."""
    op, (scores, own) = call.op, joined(call, at, None)
    if set(wanted) <= {*op.logits, "bias"} and KERNELS.kernel(op.backward, scores, (None, *own)):
        return partial(_gradients, call, tuple(wanted))
    return None


def _joined(call: Static, at: Operands) -> tuple[Scores, list[Any]]:
    """A kernel makes a slice NaN if its θ is."""
    scale, valid = at.scale, validity(call, at)
    if isinstance(scale, HostScale):
        scale = jax.lax.bitcast_convert_type(scale.bits, jnp.float64)
    if valid is not None:
        scale = jnp.where(valid, 1.0 if scale is None else scale.astype(jnp.float64), jnp.nan)
    elif call.ordinary:
        scale = load("idealmax.adapters.jax.launch").Ordinary(scale)
    return joined(call, at, scale)


def _value(call: Static, at: Operands) -> Any:
    scores, own = _joined(call, at)
    return KERNELS.compute(call.op, scores, *own)


def _gradients(
    call: Static, wanted: Collection[str], point: tuple[Operands, Array], dy: Array
) -> dict[str, Array]:
    (at, y), op = point, call.op
    scores, own = _joined(call, at)
    if op.backward.from_result:  # a half type's result has too few digits
        exact = y.dtype == call.work or not KERNELS.kernel(op, scores, own)
        scores = scores._replace(x=y if exact else unpacked(_value(call._replace(result=call.work), at))[0])
    found = {}
    for name in op.logits:
        if name in wanted or "bias" in wanted:
            dtype = (at.x if name == "x" else own[op.names.index(name) - OWN]).dtype.name
            result = call.work if "bias" in wanted or dtype != call.result else dtype
            checked, arguments = KERNELS.check_own(
                op.backward, scores._replace(result=result), (dy, *op.backward_arguments(name, *own))
            )
            found[name] = unpacked(op.backward.run(KERNELS, checked, *arguments))[-1]
    if at.bias is not None and "bias" in wanted:
        spread = jax.linear_transpose(partial(jnp.broadcast_to, shape=at.x.shape), at.bias.astype(call.work))
        (found["bias"],) = spread(sum(found.values()))
    return {name: found[name] for name in wanted}
