"""Autograd for an op of two arrays, `a` and `b`, which have no score options in common.

The op has a `value`, a kernel's `gradient_for` either array, the same as a `plain_gradient` that can be
differentiated again, and a `tangent` for forward mode.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from idealmax.adapters.torch.autograd import needs_operator
from idealmax.adapters.torch.private import forward_ad, may_be_batched
from idealmax.core.op import OPS


class _Binary(Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(name: str, a: Tensor, b: Tensor, dtype: Any) -> Tensor:
        op: Any = OPS[name]
        return op.value(a.detach(), b.detach(), dtype)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        ctx.name, a, b, _ = inputs
        ctx.dtype = output.dtype
        ctx.save_for_backward(a, b)
        ctx.save_for_forward(a, b)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        op: Any = OPS[ctx.name]
        a, b = ctx.saved_tensors
        again = torch.is_grad_enabled() or forward_ad._current_level >= 0 or may_be_batched(dy)
        find = op.plain_gradient if again else op.gradient_for
        da = find("a", dy, a, b).sum_to_size(a.shape) if ctx.needs_input_grad[1] else None
        db = find("b", dy, a, b).sum_to_size(b.shape) if ctx.needs_input_grad[2] else None
        return None, da, db, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        op: Any = OPS[ctx.name]
        changes = zip("ab", tangents[1:3], strict=True)
        return sum(op.tangent(wrt, t, *ctx.saved_tensors, ctx.dtype) for wrt, t in changes if t is not None)


_eager: Any = super(Function, _Binary).apply  # all that `Function.apply` adds is for `torch.func`


def differentiable(name: str, a: Tensor, b: Tensor, dtype: Any) -> Any:
    if needs_operator(a, b):
        return _Binary.apply(name, a, b, dtype)  # type: ignore[no-untyped-call]
    return (_eager if a.requires_grad or b.requires_grad else _Binary.forward)(name, a, b, dtype)
