"""Run an operation so that autograd, and whatever else is watching, can follow it.

In plain eager mode a light `Function` calls the kernels itself, since PyTorch's dispatcher costs more than a
small softmax. Under a tracer or a `torch.func` transform the registered operator runs instead.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch._C._functorch import TransformType, get_interpreter_stack, is_legacy_batchedtensor
from torch.autograd import Function, forward_ad

from idealmax.arrays.torch import operators, scale_gradient
from idealmax.arrays.torch.derivatives import FORMULAS, SHIFTING, Point, divisor
from idealmax.arrays.torch.device import mean
from idealmax.arrays.torch.operations import (
    AXIS,
    BIAS,
    COMMON,
    FROM_RESULT,
    OPERATIONS,
    TEMPERATURE,
    THETA,
    X,
    compute,
)
from idealmax.arrays.torch.snapshot import snapshot
from idealmax.arrays.torch.tensors import adopt
from idealmax.rules import arguments as checks

ORDINARY = (Tensor, torch.nn.Parameter)
_SECOND, _WEIGHT = COMMON, COMMON + 1


def is_watched() -> bool:
    """Whether anything but reverse-mode autograd needs to see each operation."""
    return (
        _are_functorch_transforms_active()
        or _len_torch_dispatch_stack() > 0
        or forward_ad._current_level >= 0
        or _is_tracing()
    )


def needs(arguments: Any) -> tuple[bool, bool]:
    """Whether a call needs the operator, and whether it needs a gradient."""
    special, gradient = is_watched(), False
    for value in arguments:
        if value is not None and isinstance(value, Tensor):
            special = special or type(value) not in ORDINARY
            gradient = gradient or value.requires_grad
    return special, gradient and is_grad_enabled()


def run(name: str, arguments: Any) -> Any:
    special, gradient = needs(arguments)
    if special:
        return run_operator(name, *snapshot(name, arguments))
    if not gradient or name == "sample":
        return compute(name, arguments)
    if name not in FORMULAS:
        raise _not_differentiable(name)
    return _Eager.apply(*snapshot(name, arguments), name)  # type: ignore[no-untyped-call]


def run_operator(name: str, *arguments: Any) -> Any:
    values = operators.typed(name, arguments)
    if name == "cross_entropy" and values[-1] != "none" and len(values[AXIS]) == 1:
        return _reduced_loss(values)
    if not (_are_functorch_transforms_active() or forward_ad._current_level >= 0):
        return operators.operator(name)(*values)
    if sum(level.key() == TransformType.Jvp for level in get_interpreter_stack() or ()) > 1:
        raise NotImplementedError(  # PyTorch would give zeros
            "forward mode cannot be nested through idealmax; use torch.func.hessian, or jacrev for one order"
        )
    values[AXIS] = _Axes(values[AXIS])
    return _Transformable.apply(*values, name)  # type: ignore[no-untyped-call]


def _reduced_loss(values: list[Any]) -> Tensor:
    """A mean or sum in PyTorch's operations, so that `vmap` can take it for each sample."""
    x, (axis,), *options, dtype, target, weight, ignore_index, smoothing, reduction = values
    checks.check_choice("reduction", reduction, checks.REDUCTIONS)
    result = operators.result_type(x, dtype)
    work = torch.promote_types(result, torch.float32)
    losses = run_operator(
        "cross_entropy", x, axis, *options, work, target, weight, ignore_index, smoothing, "none"
    )
    return mean(losses, divisor(x, axis, target, weight, ignore_index) if reduction == "mean" else 1).to(
        result
    )


def _not_differentiable(name: str) -> RuntimeError:
    return RuntimeError(
        f"idealmax.grad.{name.removeprefix('grad_')} has no gradient of its own; detach its arguments, or "
        "differentiate the forward function with create_graph=True"
    )


def _remember(name: str, ctx: Any, inputs: Any, output: Any, forward_too: bool = False) -> None:
    """Save the result and the tensors among the arguments, and keep the other arguments."""
    ctx.name, ctx.plain = name, (plain := list(inputs))
    if name not in FORMULAS:
        return
    ctx.places = places = [at for at, v in enumerate(plain) if v is not None and isinstance(v, Tensor)]
    y = output[0] if name == "top_k" else output
    ctx.x_type = inputs[X].dtype
    if name in FROM_RESULT and inputs[THETA] is inputs[TEMPERATURE] is inputs[BIAS] is None:
        places.remove(X)  # the result is enough, and x's memory can go
        plain[X] = None
    saved = [plain[at] for at in places]
    for at in places:
        plain[at] = None
    # The others' results are left free, since `loss /= n` is common.
    ctx.save_for_backward(y if name in FROM_RESULT else None, *saved)
    ctx.y_type = y.dtype
    if forward_too:
        ctx.y_shape = y.shape
        ctx.set_materialize_grads(False)
        ctx.save_for_forward(y if name in FROM_RESULT else None, *saved)


def _recall(ctx: Any) -> tuple[list[Any], Tensor | None]:
    if ctx.name not in FORMULAS:
        raise _not_differentiable(ctx.name)
    arguments, (y, *saved) = ctx.plain.copy(), ctx.saved_tensors
    for at, tensor in zip(ctx.places, saved, strict=True):
        arguments[at] = tensor
    if arguments[X] is None:
        arguments[X] = y
    return arguments, y


def _backward(ctx: Any, dy: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
    (arguments, y), wanted = _recall(ctx), ctx.needs_input_grad
    if dy is None:
        return (None,) * len(wanted)
    only_first_order = not (
        is_grad_enabled() or forward_ad._current_level >= 0 or is_legacy_batchedtensor(dy)
    )
    if only_first_order and not _wants_target(ctx.name, wanted):
        if not (wanted[THETA] or wanted[TEMPERATURE]):
            return tuple(_by_kernels(ctx, arguments, y, dy, wanted))
        if not needs((dy, *arguments))[0] and scale_gradient.applies(ctx.name, arguments):
            return tuple(_by_kernels(ctx, arguments, y, dy, wanted))
    return tuple(by_formulas(ctx.name, (ctx.x_type, ctx.y_type), arguments, y, dy, wanted))


def _wants_target(name: str, wanted: Any) -> bool:
    return name == "cross_entropy" and (wanted[_SECOND] or wanted[_WEIGHT])


def _by_kernels(ctx: Any, arguments: list[Any], y: Any, dy: Tensor, wanted: Any) -> list[Tensor | None]:
    name = ctx.name
    gradients: list[Tensor | None] = [None] * len(wanted)
    x, axis, theta, temperature, where, bias, dtype, *own = arguments
    dtype = None  # or the gradient's type, where x's does not suit it
    scaled = wanted[THETA] or wanted[TEMPERATURE]
    if ctx.y_type is not ctx.x_type or wanted[BIAS] or scaled:
        dtype = (
            torch.float64 if ctx.y_type is torch.float64 or not ctx.x_type.is_floating_point else ctx.x_type
        )
        if wanted[BIAS] or scaled:  # their gradients are sums of dx
            dtype = torch.promote_types(dtype, torch.float32)
    common = (x if y is None else y, axis, theta, temperature, where, bias, dtype, dy)
    if name == "kl_divergence":
        return _kl_by_kernels(common, own[0], wanted)
    dx = run("grad_log_softmax_from_logits" if name == "log_softmax" else "grad_" + name, (*common, *own))
    if name == "cross_entropy":
        dx = dx[1]
    if wanted[X]:
        gradients[X] = dx
    if wanted[BIAS]:
        gradients[BIAS] = dx.sum_to_size(bias.shape)
    if scaled:
        gradients[THETA if wanted[THETA] else TEMPERATURE] = scale_gradient.from_dx(name, arguments, dx)
    return gradients


def _kl_by_kernels(common: tuple[Any, ...], y: Any, wanted: Any) -> list[Tensor | None]:
    gradients: list[Any] = [None] * len(wanted)
    if wanted[X] or wanted[BIAS]:
        gradients[X] = run("grad_kl_divergence", (*common, y, False, "x"))
    if wanted[_SECOND] or wanted[BIAS]:
        y = adopt(y, common[X])
        by_y = run("grad_kl_divergence", (*common, y.expand_as(common[X]), True, "y"))
        gradients[_SECOND] = by_y.sum_to_size(y.shape)
        if wanted[BIAS]:
            gradients[BIAS] = (gradients[X] + by_y).sum_to_size(common[BIAS].shape)
    return [gradient if keep else None for gradient, keep in zip(gradients, wanted, strict=True)]


def by_formulas(
    name: str,
    types: tuple[torch.dtype, ...],
    arguments: list[Any],
    y: Tensor | None,
    dy: Tensor,
    wanted: Any,
    run: Callable[..., Any] = run,
) -> list[Tensor | None]:
    """The `wanted` arguments' gradients, such that autograd can follow. `types` are x's and the result's."""
    if name == "cross_entropy" and wanted[_WEIGHT]:
        raise RuntimeError("cross_entropy has no gradient for weight; pass weight.detach()")
    arguments = operators.typed(name, arguments)
    at = Point(run, name, arguments, y, any(t is torch.float64 or not t.is_floating_point for t in types))
    ds = FORMULAS[name](at, dy.to(at.work), *arguments[COMMON:])
    ds, second = ds if isinstance(ds, tuple) else (ds, None)
    parts = [(at, ds)]
    gradients: list[Any] = [None] * len(wanted)
    gradients[X] = gradients[BIAS] = at.times_theta(ds)
    if name == "kl_divergence":
        parts.append((at.at(arguments[_SECOND].expand_as(at.x)), second))
        second = at.times_theta(second)
        gradients[BIAS] = gradients[BIAS] + second
    if second is not None:
        gradients[_SECOND] = second
    if wanted[THETA] or wanted[TEMPERATURE]:
        gradients[THETA] = gradients[TEMPERATURE] = sum(p.by_scale(d, name in SHIFTING) for p, d in parts)
    return [
        gradient.sum_to_size(arguments[i].shape) if wanted[i] else None
        for i, gradient in enumerate(gradients)
    ]


class _Eager(Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        name, arguments = arguments[-1], arguments[:-1]
        result = compute(name, arguments)
        _remember(name, ctx, arguments, result)
        return result

    backward = staticmethod(_backward)


class _Axes(tuple[int, ...]):
    """One argument, where `torch.func` would take a list or a tuple apart."""


class _Transformable(Function):
    """The operator for `torch.func` and forward mode, neither of which follows `register_autograd`."""

    generate_vmap_rule = True

    @staticmethod
    def forward(*arguments: Any) -> Any:
        x, axes, *others, name = arguments
        return operators.operator(name)(x, list(axes), *others)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        _remember(inputs[-1], ctx, inputs[:-1], output, True)

    backward = staticmethod(_backward)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        """The gradient is linear in `dy`, and this is its transpose."""
        if ctx.name == "sample":
            return None
        arguments, y = _recall(ctx)
        wanted = [tangent is not None and tangent.is_floating_point() for tangent in tangents]
        dy = torch.zeros(ctx.y_shape, dtype=ctx.y_type, device=arguments[X].device)
        evaluated = []

        def record(*call: Any) -> Any:
            evaluated.append(run(*call))
            return evaluated[-1]

        def gradients(dy: Tensor) -> list[Tensor]:
            found = by_formulas(
                ctx.name, (ctx.x_type, ctx.y_type), arguments, y, dy, wanted, lambda *call: evaluated.pop(0)
            )
            return [gradient for gradient in found if gradient is not None]

        # Inside `vjp` forward mode is on again, so an operation run there would come back here without end.
        by_formulas(ctx.name, (ctx.x_type, ctx.y_type), arguments, y, dy, wanted, record)
        results, transpose = torch.func.vjp(gradients, dy)[:2]
        given = [tangent for tangent, keep in zip(tangents, wanted, strict=True) if keep]
        (result,) = transpose([tangent.to(like.dtype) for tangent, like in zip(given, results, strict=True)])
        return (result, None) if ctx.name == "top_k" else result


for _name in OPERATIONS:
    torch.library.register_autograd(
        f"idealmax::{_name}", _backward, setup_context=partial(_remember, _name), lib=operators.LIBRARY
    )
