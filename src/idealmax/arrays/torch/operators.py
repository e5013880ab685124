"""The operations as `torch.ops.idealmax.*`, which is how tracing, `vmap` and tensor subclasses meet them."""

from __future__ import annotations

from functools import partial
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from idealmax.arrays.torch.operations import (
    AXIS,
    DTYPE,
    NAMES,
    OPERATIONS,
    PARAMETERS,
    TEMPERATURE,
    THETA,
    X,
    compute,
)
from idealmax.arrays.torch.tensors import adopt, type_name
from idealmax.rules import arguments as checks
from idealmax.rules import dtypes
from idealmax.rules.axes import reduced_axes
from idealmax.rules.scores import check_scale_value

LIBRARY = torch.library.Library("idealmax", "DEF")

_BROADCAST = ("theta", "temperature", "where", "bias", "y")
_PER_POSITION = ("weight", "segment_ids")


def typed(name: str, arguments: Any) -> list[Any]:
    """The arguments, as the user gave them, in the types of the operator's schema."""
    x, values = arguments[X], list(arguments)
    values[AXIS] = list(reduced_axes(values[AXIS], x.ndim))
    if values[DTYPE] is not None:
        values[DTYPE] = getattr(torch, dtypes.result_type(type_name(x.dtype), type_name(values[DTYPE])))
    for at, parameter in enumerate(PARAMETERS[name]):
        (kind, word), value = parameter.split(), values[at]
        if at in (THETA, TEMPERATURE) and isinstance(value, Real):
            check_scale_value(word, value := float(value))
        if value is not None and kind.startswith("Tensor"):
            values[at] = adopt(value, x)
        elif value is not None and kind in ("int", "int?"):
            values[at] = checks.integer(word, value)
    return values


def operator(name: str) -> Any:
    return getattr(torch.ops.idealmax, name).default


def _run(name: str, x: Tensor, axes: list[int], *others: Any) -> Any:
    if name == "sample":
        uniforms = others[-1]
        others = (*others[:-1], lambda shape: uniforms)
    result = compute(name, (x, axes[0] if len(axes) == 1 else tuple(axes), *others))
    return tuple(map(_dense, result)) if isinstance(result, tuple) else _dense(result)


def _dense(result: Tensor) -> Tensor:
    """In the layout that `_describe` promises."""
    if result.storage_offset() == 0 and result.is_contiguous():
        return result
    return result.clone(memory_format=torch.contiguous_format)


def result_type(x: Tensor, dtype: torch.dtype | None) -> torch.dtype:
    return dtype or getattr(torch, dtypes.as_float(type_name(x.dtype)))


def _describe(name: str, *arguments: Any) -> Any:
    """Empty results. The arguments are checked when the operator runs."""
    given = dict(zip(NAMES[name], arguments, strict=True))
    x, dtype = given["x"], result_type(given["x"], given["dtype"])
    if given.get("promote") and (other := result_type(given["y"], None)) != dtype:
        dtype = torch.promote_types(torch.promote_types(dtype, other), torch.float32)
    results = tuple(
        x.new_empty(_shape(kind, given), dtype=torch.int64 if kind.endswith("indices") else dtype)
        for kind in OPERATIONS[name].results
    )
    return results if len(results) > 1 else results[0]


def _shape(kind: str, given: dict[str, Any]) -> list[Any]:
    shape, axes = list(given["x"].shape), given["axis"]

    def with_length(length: Any) -> list[Any]:
        return [length if a in axes else size for a, size in enumerate(shape)]

    slices = [size for a, size in enumerate(shape) if a not in axes]
    match kind:
        case "slices":
            return with_length(1) if given.get("keepdims") else slices
        case "loss":
            return slices if given["reduction"] == "none" else []
        case "top" | "top indices":
            return with_length(given["k"])
        case "drawn indices":
            return slices if given["size"] is None else [*slices, given["size"]]
        case "matrices":
            return slices + [shape[axes[0]]] * 2
        case "segments":
            if given["num_segments"] is None:
                raise ValueError("num_segments is needed where the values of segment_ids cannot be read")
            return with_length(given["num_segments"])
    return shape


def _batched(name: str, info: Any, dims: tuple[Any, ...], *arguments: Any) -> Any:
    """`vmap`'s rule: the batch becomes x's first axis, along which no slice lies."""
    words, size = NAMES[name], info.batch_size
    dims = tuple(dim if isinstance(dim, int) else None for dim in dims)
    values = [v if dim is None else v.movedim(dim, 0) for v, dim in zip(arguments, dims, strict=True)]
    given = dict(zip(words, values, strict=True))
    mapped = {word for word, dim in zip(words, dims, strict=True) if dim is not None}
    if not mapped.isdisjoint(_PER_POSITION) or given.get("reduction", "none") != "none":
        each = [operator(name)(*(v[i] if w in mapped else v for w, v in given.items())) for i in range(size)]
        paired = isinstance(each[0], tuple)
        return (
            (tuple(map(torch.stack, zip(*each, strict=True))), (0, 0)) if paired else (torch.stack(each), 0)
        )

    ndim = given["x"].ndim - ("x" in mapped)
    for word, value in given.items():
        if not isinstance(value, Tensor) or word in _PER_POSITION:
            continue
        if word in _BROADCAST and not (word == "y" and given.get("wrt") == "y"):
            if word in mapped:
                given[word] = value[(slice(None), *[None] * (ndim + 1 - value.ndim))]
        elif word not in mapped and (value.ndim or word in ("x", "target", "y")):
            given[word] = value.expand(size, *value.shape)
    given["axis"] = [a + 1 for a in given["axis"]]
    for word in mapped.intersection(("index", "top_k", "top_p", "min_p", "dy")):
        if given[word].ndim == 1:  # one value for all of a sample's slices or entries
            function = name.removeprefix("grad_").removesuffix("_from_logits")
            forward = OPERATIONS[function].results[0] if word == "dy" else "slices"
            shape = _shape(forward, given)
            given[word] = given[word][(slice(None), *[None] * (len(shape) - 1))].expand(shape)
    result = operator(name)(*given.values())
    return result, (0, 0) if isinstance(result, tuple) else 0


for _name, _parameters in PARAMETERS.items():
    _results = ", ".join("Tensor" for _ in OPERATIONS[_name].results)
    LIBRARY.define(f"{_name}({', '.join(_parameters)}) -> ({_results})", tags=(torch.Tag.pt2_compliant_tag,))
    LIBRARY.impl(_name, partial(_run, _name), "CompositeExplicitAutograd")
    torch.library.register_fake(f"idealmax::{_name}", partial(_describe, _name), lib=LIBRARY)
    torch.library.register_vmap(f"idealmax::{_name}", partial(_batched, _name), lib=LIBRARY)

# Unlike `clone`, a compiler neither removes this nor repeats it in the backward pass.
LIBRARY.define("copy(Tensor x) -> Tensor", tags=(torch.Tag.pt2_compliant_tag,))
LIBRARY.impl("copy", torch.clone, "CompositeExplicitAutograd")
torch.library.register_fake("idealmax::copy", torch.empty_like, lib=LIBRARY)
