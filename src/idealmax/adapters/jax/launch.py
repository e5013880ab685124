"""A kernel's launch as a step of a program that XLA compiles for the CPU."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray, Tracer
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from idealmax.core.axes import Shape
from idealmax.core.numpy_types import named
from idealmax.core.scores import Array, Scores
from idealmax.cpu import xla
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.launch import Arrays, operands, trace
from idealmax.cpu.results import New
from idealmax.cpu.signature import Signature, signature_for

_TARGET = "idealmax_launch"


class Ordinary(NamedTuple):
    """In the place of `Scores.scale`: one traced float64 that is known to be within `ORDINARY_SCALES`."""

    value: Array


@cache
def is_available() -> bool:
    """XLA refuses a handler for a version of its interface that it no longer supports."""
    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text("utf-8")
    try:
        jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(xla.handler(header)), platform="cpu")
    except jax.errors.JaxRuntimeError:
        return False
    return True


@trace.register(Tracer)
def _trace(
    x: Array, kernel: type[Kernel], scores: Scores, more: Arrays, flags: tuple[str, ...], room: int
) -> Arrays:
    if isinstance(scores.scale, Ordinary):
        options = {"scale": scores.scale.value} | operands(scores._replace(scale=None))
    else:
        options = operands(scores)
    new = {name: item for name, item in more.items() if type(item) is New}
    given = {"x": x} | options | {name: item for name, item in more.items() if name not in new}

    def aligned(name: str, shape: Shape) -> Shape:
        """With a length for each of x's axes."""
        if kernel.role(name) == "slice" and name in more and 0 < len(shape) == x.ndim - len(scores.axes):
            sizes = iter(shape)
            return tuple(1 if axis in scores.axes else next(sizes) for axis in range(x.ndim))
        return (1,) * (x.ndim - len(shape)) + shape

    inputs = {name: jnp.reshape(item, aligned(name, np.shape(item))) for name, item in given.items()}
    dtypes = [(name, item.dtype) for name, item in inputs.items()]
    dtypes += [(name, named(item.dtype or scores.result)) for name, item in new.items()]
    types = scores.reciprocal, scores.work, scores.result
    results = _launch.bind(
        *inputs.values(),
        signature=signature_for(kernel, flags, types, tuple(dtypes), True),
        shape=x.shape,
        axes=scores.axes,
        results=tuple(
            (aligned(name, new[name].shape(scores)), dtype) for name, dtype in dtypes[len(inputs) :]
        ),
        room=room,
    )
    return more | {
        name: y.reshape(item.shape(scores)) for (name, item), y in zip(new.items(), results, strict=True)
    }


_launch = Primitive("idealmax_launch")
_launch.multiple_results = True
_launch.def_abstract_eval(lambda *_, results, **__: [ShapedArray(*result) for result in results])


def _batch(
    inputs: list[Array], dims: list[int | None], shape: Shape, axes: Shape, results: Any, **same: Any
) -> Any:
    """The batch is a new first axis, along which an input that is not mapped has no stride."""
    size = next(item.shape[dim] for item, dim in zip(inputs, dims, strict=True) if dim is not None)
    inputs = [
        item[None] if dim is None else jnp.moveaxis(item, dim, 0)
        for item, dim in zip(inputs, dims, strict=True)
    ]
    results = tuple(((size, *own), dtype) for own, dtype in results)
    axes = tuple(axis + 1 for axis in axes)
    return _launch.bind(*inputs, shape=(size, *shape), axes=axes, results=results, **same), [0] * len(results)


def _lower(
    context: Any, *inputs: Any, signature: Signature, shape: Shape, axes: Shape, results: Any, room: int
) -> Any:
    shapes = [aval.shape for aval in (*context.avals_in, *context.avals_out)]
    return jax.ffi.ffi_lowering(_TARGET)(
        context, *inputs, launch=xla.prepare(signature, shape, axes, shapes, room)
    )


batching.primitive_batchers[_launch] = _batch
mlir.register_lowering(_launch, _lower)
