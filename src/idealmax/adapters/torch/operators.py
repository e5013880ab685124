"""Each op as `torch.ops.idealmax.*`, which is how tracing, `vmap` and tensor subclasses meet it."""

from __future__ import annotations

from functools import partial
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from idealmax.adapters.torch import device, host, onnx
from idealmax.adapters.torch.tensors import adopt, tensors_among, type_name
from idealmax.core import arguments as checks
from idealmax.core import dtypes
from idealmax.core.axes import reduced_axes
from idealmax.core.op import (
    AXIS,
    DTYPE,
    OPS,
    OWN,
    TEMPERATURE,
    THETA,
    Arguments,
    Gradient,
    Op,
    Result,
    Rule,
    X,
    packed,
    unpacked,
)
from idealmax.core.scores import check_scale_value

LIBRARY = torch.library.Library("idealmax", "DEF")
REGISTERED = [op for op in OPS.values() if op.public]


def operator(op: Op) -> Any:
    return getattr(torch.ops.idealmax, op.name).default


def signature(op: Op) -> str:
    """The operator's schema without its name."""
    parameters = ", ".join(f"{argument.type} {argument.name}" for argument in op.arguments)
    return f"({parameters}) -> ({', '.join('Tensor' for _ in op.results(*[None] * len(op.own)))})"


def typed(op: Op, arguments: Arguments) -> list[Any]:
    """The arguments, as the user gave them, in the types of the operator's schema."""
    x, values = arguments[X], list(arguments)
    values[AXIS] = list(reduced_axes(values[AXIS], x.ndim))
    if values[DTYPE] is not None:
        values[DTYPE] = getattr(torch, dtypes.result_type(type_name(x.dtype), type_name(values[DTYPE])))
    for at, (argument, value) in enumerate(zip(op.arguments, values, strict=True)):
        if at in (THETA, TEMPERATURE) and isinstance(value, Real):
            check_scale_value(argument.name, value := float(value))
            value = onnx.constant(value)
        if value is not None and argument.type.startswith("Tensor"):
            values[at] = adopt(value, x)
        elif value is not None and argument.type in ("int", "int?"):
            values[at] = checks.integer(argument.name, value)
    return values


def result_type(x: Tensor, dtype: torch.dtype | None) -> torch.dtype:
    return dtype or getattr(torch, dtypes.as_float(type_name(x.dtype)))


def _run(op: Op, x: Tensor, axes: list[int], *others: Any) -> Any:
    if op.random:
        uniforms = others[-1]
        others = (*others[:-1], lambda shape: uniforms)
    arguments = (x, axes[0] if len(axes) == 1 else tuple(axes), *others)
    result = (host if x.is_cpu else device).compute(op, arguments, tensors_among(arguments))
    return packed([_dense(y) for y in unpacked(result)])


def _dense(result: Tensor) -> Tensor:
    """In the layout that `describe` promises."""
    if result.storage_offset() == 0 and result.is_contiguous():
        return result
    return result.clone(memory_format=torch.contiguous_format)


def describe(op: Op, *arguments: Any) -> Any:
    """Empty results. The arguments are checked when the operator runs."""
    given, x = dict(zip(op.names, arguments, strict=True)), arguments[X]
    dtype = result_type(x, arguments[DTYPE])
    for name in op.logits[1:] if given.get("promote") else ():
        if (other := result_type(given[name], None)) != dtype:
            dtype = torch.promote_types(torch.promote_types(dtype, other), torch.float32)

    def empty(result: Result) -> Tensor:
        if result.length is None:
            raise ValueError(f"{op.names[-1]} is needed where the values of {op.names[OWN]} cannot be read")
        own_type = getattr(torch, result.dtype) if result.dtype else dtype
        return x.new_empty(result.shape(x.shape, arguments[AXIS]), dtype=own_type)

    return packed([empty(result) for result in op.results(*arguments[OWN:])])


def _batched(op: Op, info: Any, dims: tuple[Any, ...], *arguments: Any) -> Any:
    """`vmap`'s rule: the batch becomes x's first axis, along which no slice lies."""
    size, mapped = info.batch_size, {at for at, dim in enumerate(dims) if isinstance(dim, int)}
    values = [value.movedim(dims[at], 0) if at in mapped else value for at, value in enumerate(arguments)]
    own = values[OWN:]
    rules, results = op.rules(*own), op.results(*own)
    if results[0].rule is Rule.TOTAL or any(rules[op.names[at]] is Rule.POSITIONS for at in mapped):
        each = [
            operator(op)(*(v[i] if at in mapped else v for at, v in enumerate(values))) for i in range(size)
        ]
        stacked = [torch.stack(parts) for parts in zip(*map(unpacked, each), strict=True)]
        return packed(stacked), packed([0] * len(results))

    axes = values[AXIS] = [a + 1 for a in values[AXIS]]
    shape = (size, *values[X].shape[X in mapped :])
    for at, (name, value) in enumerate(zip(op.names, values, strict=True)):
        if not isinstance(value, Tensor) or rules[name] is Rule.POSITIONS:
            continue
        if rules[name] is Rule.BROADCAST:
            if at in mapped:
                values[at] = value[(slice(None), *[None] * (len(shape) - value.ndim))]
        elif value.ndim == (at in mapped) and at != X:  # one value for all of a sample's slices or entries
            wanted = op.dy(*own) if isinstance(op, Gradient) and name == "dy" else Result(rules[name])
            if wanted.length is not None:
                full = wanted.shape(shape, axes)
                values[at] = value[(..., *[None] * (len(full) - 1))].expand(full)
        elif at not in mapped:
            values[at] = value.expand(size, *value.shape)
    return operator(op)(*values), packed([0] * len(results))


for _op in REGISTERED:
    LIBRARY.define(_op.name + signature(_op), tags=(torch.Tag.pt2_compliant_tag,))
    LIBRARY.impl(_op.name, partial(_run, _op), "CompositeExplicitAutograd")
    torch.library.register_fake(f"idealmax::{_op.name}", partial(describe, _op), lib=LIBRARY)
    torch.library.register_vmap(f"idealmax::{_op.name}", partial(_batched, _op), lib=LIBRARY)
    onnx.register(_op, LIBRARY)

# Unlike `clone`, a compiler neither removes this nor repeats it in the backward pass.
LIBRARY.define("copy(Tensor x) -> Tensor", tags=(torch.Tag.pt2_compliant_tag,))
LIBRARY.impl("copy", torch.clone, "CompositeExplicitAutograd")
torch.library.register_fake("idealmax::copy", torch.empty_like, lib=LIBRARY)
