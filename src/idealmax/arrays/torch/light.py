"""The calls that training loops make most, with the least Python around their kernels.

They are the core and cross-entropy, on the CPU, where only x needs a gradient and no option is an array.
Handling every case, as `autograd` does, takes as long as the kernels do on 100,000 entries.
"""

from __future__ import annotations

from typing import Any

from torch import Tensor, is_grad_enabled
from torch._C._functorch import is_legacy_batchedtensor
from torch.autograd import Function

from idealmax.arrays import dispatch, shortcuts
from idealmax.arrays.calls import losses, slices
from idealmax.arrays.torch import class_losses, device
from idealmax.arrays.torch.autograd import by_formulas, is_watched
from idealmax.arrays.torch.host import as_array, capped
from idealmax.arrays.torch.operations import COMMON


def _needs_formulas(dy: Tensor) -> bool:
    return is_grad_enabled() or type(dy) is not Tensor or is_watched() or is_legacy_batchedtensor(dy)


def _by_formulas(name: str, arguments: list[Any], y: Tensor | None, dy: Tensor) -> Tensor | None:
    wanted = [at == 0 for at in range(max(len(arguments), COMMON + 2))]
    return by_formulas(name, (dy.dtype,), arguments, y, dy, wanted)[0]


class _Core(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, call: tuple[Any, ...]) -> Tensor:
        name, axis, options = ctx.call = call
        y = capped(shortcuts.core, name, as_array(x), axis, options, None, False)
        ctx.save_for_backward(y if name == "softmax" else x)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        (name, axis, options), (saved,) = ctx.call, ctx.saved_tensors
        own: list[Any]
        if _needs_formulas(dy):
            own, y = [False] if name == "logsumexp" else [], saved if name == "softmax" else None
            return _by_formulas(name, [saved, axis, *options, *own], y, dy), None
        call: Any
        if name == "logsumexp":
            call, own = slices.grad_logsumexp, [as_array(dy), False]
        elif name == "log_softmax":
            call, own = slices.grad_log_softmax_from_logits, [as_array(dy)]
        else:
            call, own = slices.grad_from_result, ["grad_softmax", as_array(dy)]
        return capped(dispatch.family, call, as_array(saved), axis, options, *own), None


class _CrossEntropy(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, target: Tensor, call: tuple[Any, ...]) -> Tensor:
        axis, options, settings = ctx.call = call
        ctx.save_for_backward(x, target)
        arguments = (as_array(x), axis, options, as_array(target), *settings)
        return capped(dispatch.family, losses.cross_entropy, *arguments)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        (axis, options, settings), (x, target) = ctx.call, ctx.saved_tensors
        if _needs_formulas(dy):
            return _by_formulas("cross_entropy", [x, axis, *options, target, *settings], None, dy), None, None
        seed = as_array(dy) if dy.ndim else dy.item()
        arguments = (as_array(x), axis, options, seed, as_array(target), *settings)
        return capped(_gradient, losses.grad_cross_entropy, *arguments), None, None


class _DeviceCrossEntropy(Function):
    """On a GPU. The forward call keeps each slice's state and the mean's divisor for the backward one."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, target: Tensor, call: tuple[Any, ...]) -> Tensor:
        kernels, scores, loss, *ctx.call = call
        result, kept = kernels.class_loss(scores, target, None, loss)
        ctx.kernels, ctx.scores, ctx.loss = kernels, scores._replace(x=None), loss
        ctx.save_for_backward(x, target, kept)
        return result

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        (axis, options, settings), (x, target, kept) = ctx.call, ctx.saved_tensors
        if _needs_formulas(dy):
            return _by_formulas("cross_entropy", [x, axis, *options, target, *settings], None, dy), None, None
        return (
            ctx.kernels.class_loss_backward(ctx.scores._replace(x=x), dy, kept, target, None, ctx.loss),
            None,
            None,
        )


def device_cross_entropy(
    x: Tensor, target: Tensor, axis: Any, options: Any, settings: tuple[Any, ...]
) -> Any:
    """None if the GPU's kernels cannot take the call."""
    scores = device.unwrap(x, axis, options)
    if device.obstacle(scores) or target.is_floating_point():
        return None
    kernels = device.backend(scores)
    ready: Any = class_losses.checked(device.TENSORS, kernels, scores, target, *settings)
    return _DeviceCrossEntropy.apply(x, ready[0], (kernels, scores, ready[2], axis, options, settings))  # type: ignore[no-untyped-call]


def _gradient(*arguments: Any) -> Any:
    return dispatch.family(*arguments)[1]


# All that `Function.apply` adds to these is for `torch.func`.
core: Any = super(Function, _Core).apply
cross_entropy: Any = super(Function, _CrossEntropy).apply
