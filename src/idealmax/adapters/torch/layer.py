"""The output layer on tensors. It is one operator, so a compiler does not trace the loop over blocks."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from idealmax.adapters import torch as adapter
from idealmax.adapters.torch.device import Tensors
from idealmax.adapters.torch.operators import LIBRARY
from idealmax.adapters.torch.private import SEES_WATCHERS, forward_ad, may_transform
from idealmax.adapters.torch.tensors import adopt, type_name
from idealmax.core.axes import Shape
from idealmax.core.layer import blocks
from idealmax.core.layer.call import (
    NONE_WANTED,
    SCALES,
    Inputs,
    Outputs,
    Seeds,
    Settings,
    Wanted,
    check_shapes,
    no_gradient_for,
    typed,
)
from idealmax.core.layer.products import Arrays, Products
from idealmax.core.op import Arguments, Op

_SCHEMA = """output_layer(
    Tensor h, Tensor w, Tensor? bias, Tensor target, Tensor? theta, Tensor? temperature, Tensor? where,
    Tensor? weight, Tensor? dy, Tensor? d_entropy, bool[] wanted, bool log_prob, bool return_entropy,
    int ignore_index, float label_smoothing, float z_loss, str reduction, float? softcap, int? block_size,
    str product, str result
) -> (Tensor, Tensor, Tensor, Tensor, Tensor)"""
"""`Inputs`, `Seeds`, `Wanted` and `Settings` give `Outputs`, with an empty tensor for None."""

_INSTEAD = "use cross_entropy or log_prob on h @ w.T for that"


class _Products(Products):
    functions = torch
    apply: Any = staticmethod(adapter.apply)

    def __init__(self, like: Tensor) -> None:
        super().__init__()
        self.library, self.device, self.on_host = Tensors(), like.device, like.is_cpu

    def check(self, op: Op, shape: Shape, type_name: str, arguments: Arguments) -> None:
        adapter.decide(op, (self.zeros((), type_name).expand(shape), *arguments))

    def zeros(self, shape: Shape, type_name: str) -> Tensor:
        return torch.zeros(shape, dtype=getattr(torch, type_name), device=self.device)

    def arange(self, n: int) -> Tensor:
        return torch.arange(n, device=self.device)

    def from_bytes(self, memory: Any, type_name: str) -> Tensor:
        return torch.from_numpy(memory).view(getattr(torch, type_name))

    def add_at(self, total: Tensor, index: Arrays, terms: Tensor) -> Tensor:
        return total.index_put_(index, terms, accumulate=True)

    def add_product(self, total: Tensor | None, a: Tensor, b: Tensor, type_name: str) -> Tensor:
        if a.dtype is not getattr(torch, type_name):
            return super().add_product(total, a, b, type_name)
        return a @ b if total is None else total.addmm_(a, b)


def run(inputs: Inputs, settings: Settings, dtype: Any, seeds: Seeds | None) -> Outputs:
    """The results, or with `seeds` the gradients too. `torch.compile` traces this."""
    like = next(value for value in inputs if isinstance(value, Tensor))
    inputs = Inputs(*[None if value is None else adopt(value, like) for value in inputs])
    check_shapes(inputs, settings, type_name(inputs.target.dtype))
    types, dtype = (
        [type_name(factor.dtype) for factor in (inputs.h, inputs.w)],
        None if dtype is None else type_name(dtype),
    )
    if not like.is_meta and torch.is_autocast_enabled(like.device.type) and "float64" not in types:
        types, dtype = [type_name(torch.get_autocast_dtype(like.device.type))] * 2, dtype or "float32"
    settings = typed(settings, types[0], types[1], dtype)
    if SEES_WATCHERS and (may_transform() or forward_ad._current_level >= 0):
        raise NotImplementedError(
            f"the output layer supports neither torch.func nor forward mode; {_INSTEAD}"
        )
    needs = [value is not None and value.requires_grad and torch.is_grad_enabled() for value in inputs]
    for name, needed in zip(Inputs._fields[3:], needs[3:], strict=True):
        if needed:
            raise RuntimeError(no_gradient_for(name, f"{name}.detach()"))
    if seeds is None:
        return _call(inputs, Seeds(None), needs[:3] if settings.can_anticipate else NONE_WANTED, settings)
    seeds = Seeds(*[None if seed is None else adopt(seed, like) for seed in seeds])
    if any(needs) or (torch.is_grad_enabled() and any(s is not None and s.requires_grad for s in seeds)):
        raise RuntimeError(
            "the functions in idealmax.grad have no gradient of their own; detach their arguments"
        )
    y, entropy, *gradients = _call(inputs, seeds, (True, True, inputs.bias is not None), settings)
    return Outputs(y, entropy, *blocks.like_inputs(Tensors(), gradients, inputs))


def _call(inputs: Inputs, seeds: Seeds, wanted: Any, settings: Settings) -> Outputs:
    results = torch.ops.idealmax.output_layer(*inputs, *seeds, list(wanted), *settings)
    present = (True, settings.return_entropy, *wanted)
    return Outputs(*[result if present[at] else None for at, result in enumerate(results)])


def _split(arguments: Arguments) -> tuple[Inputs, Seeds | None, Wanted, Settings]:
    seeds = None if arguments[8] is None else Seeds(*arguments[8:10])
    return Inputs(*arguments[:8]), seeds, tuple(arguments[10]), Settings(*arguments[11:])


def _compute(*arguments: Any) -> tuple[Tensor, ...]:
    inputs, seeds, wanted, settings = _split(arguments)
    h, products = inputs.h, _Products(inputs.h)
    if h.is_cpu:  # the kernels are faster with a number than with a θ for each slice
        scales = {name: scale for name in SCALES if (scale := getattr(inputs, name)) is not None}
        inputs = inputs._replace(**{name: scale.item() for name, scale in scales.items() if not scale.ndim})
    autocast = torch.is_autocast_enabled(h.device.type)
    with torch.no_grad(), torch.autocast(h.device.type, enabled=False) if autocast else nullcontext():
        blocks.check(products, inputs, settings, seeds)
        outputs = blocks.evaluate(products, inputs, settings, wanted, seeds)
    return tuple(h.new_empty(0) if result is None else result.contiguous() for result in outputs)


def _describe(*arguments: Any) -> tuple[Tensor, ...]:
    (h, w, bias, *_), _, wanted, settings = _split(arguments)
    tokens = h.shape[:-1]
    outputs = (
        (True, tokens if settings.reduction == "none" else (), settings.result),
        (settings.return_entropy, tokens, settings.result),
        (wanted[0], h.shape, settings.product),
        (wanted[1], w.shape, settings.summed),
        (wanted[2], None if bias is None else bias.shape, settings.work),
    )
    return tuple(
        h.new_empty(shape, dtype=getattr(torch, name)) if present else h.new_empty(0)
        for present, shape, name in outputs
    )


def _remember(ctx: Any, inputs: Arguments, output: tuple[Tensor, ...]) -> None:
    tensors, _, wanted, ctx.settings = _split(inputs)
    ctx.gradients = [dx if made else None for dx, made in zip(output[2:], wanted, strict=True)]
    ctx.mark_non_differentiable(*output[2:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*tensors)


def _backward(ctx: Any, dy: Tensor | None, d_entropy: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
    """Gradients from the forward pass are scaled in place and given away. A second call makes them anew."""
    if torch.is_grad_enabled():
        raise NotImplementedError(f"the output layer does not support create_graph=True; {_INSTEAD}")
    gradients, ctx.gradients, wanted = ctx.gradients, [None] * 3, ctx.needs_input_grad[:3]
    if dy is None and d_entropy is None:
        gradients = [None] * 3
    elif all(dx is not None or not needed for dx, needed in zip(gradients, wanted, strict=True)):
        gradients = [dx.mul_(dy) if needed else None for dx, needed in zip(gradients, wanted, strict=True)]
    else:
        seeds = Seeds(torch.zeros_like(d_entropy) if dy is None else dy, d_entropy)  # type: ignore[arg-type]
        settings = ctx.settings._replace(return_entropy=False)
        gradients = _call(Inputs(*ctx.saved_tensors), seeds, wanted, settings)[2:]
    return *gradients, *[None] * (len(ctx.needs_input_grad) - 3)


LIBRARY.define(_SCHEMA, tags=(torch.Tag.pt2_compliant_tag,))
LIBRARY.impl("output_layer", _compute, "CompositeExplicitAutograd")
torch.library.register_fake("idealmax::output_layer", _describe, lib=LIBRARY)
torch.library.register_autograd("idealmax::output_layer", _backward, setup_context=_remember, lib=LIBRARY)
