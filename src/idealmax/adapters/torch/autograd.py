"""Run an op so that autograd, and whatever else is watching, can follow it.

In plain eager mode a `Function` calls the kernels itself, since PyTorch's dispatcher costs more than a small
softmax. Under a tracer or a `torch.func` transform the registered operator runs instead.
"""

from __future__ import annotations

from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import Function
from torch.compiler import is_dynamo_compiling

from idealmax.adapters.torch import device, host, operators
from idealmax.adapters.torch.gradients import by_derivative, by_kernels, kernels_give
from idealmax.adapters.torch.private import (
    dispatch_modes,
    forward_ad,
    forward_transforms,
    is_tracing,
    may_be_batched,
    may_transform,
)
from idealmax.adapters.torch.snapshot import snapshot
from idealmax.adapters.torch.tensors import CONSTANTS, ORDINARY, tensors_among, type_name
from idealmax.core.op import AXIS, BIAS, DTYPE, OPS, OWN, TEMPERATURE, THETA, Arguments, Op, Rule, X, unpacked
from idealmax.core.scores import Scores

_ONLY_X = [X]
_NONES = (None,) * 16
_SCORE_PLACES = frozenset((THETA, TEMPERATURE, BIAS))


def needs_operator(*arguments: Any) -> bool:
    """Whether anything but reverse-mode autograd has to see a call with these arguments."""
    if is_watched(arguments[0]):
        return True
    return any(issubclass(other, Tensor) for other in set(map(type, arguments)) - ORDINARY - CONSTANTS)


def is_watched(x: Tensor) -> bool:
    """Where `torch.compile` gives up on a caller that raises, it still traces each function that it calls.

    So this has to be a function: the same test in the caller would be false, and lead on to the kernels.
    """
    return (
        is_dynamo_compiling()
        or may_transform()
        or dispatch_modes() > 0
        or forward_ad._current_level >= 0
        or is_tracing()
    )


@lru_cache(maxsize=256)
def _survey(*types: type) -> tuple[list[int], bool, bool]:
    """The places of the tensors; whether another argument can change; and whether one is a subclass."""
    places, others = (
        [at for at, kind in enumerate(types) if kind in ORDINARY],
        set(types) - ORDINARY - CONSTANTS,
    )
    return (
        _ONLY_X if places == _ONLY_X else places,
        bool(others),
        any(issubclass(kind, Tensor) for kind in others),
    )


def run(op: Op, arguments: Arguments) -> Any:
    x = arguments[X]
    if is_watched(x) or type(x) not in ORDINARY:
        return run_operator(op.name, *snapshot(op, arguments))
    places, mutable, subclassed = _survey(*map(type, arguments))
    if subclassed:
        return run_operator(op.name, *snapshot(op, arguments))
    if not (gradient := x.requires_grad):
        for at in places:
            gradient = gradient or arguments[at].requires_grad
    if not (gradient and is_grad_enabled()) or op.detached:
        return (host if x.is_cpu else device).compute(op, arguments, places)
    if not op.differentiable:
        if op.parts:
            return tuple(run(part, (*arguments, *own)) for part, own in op.parts)
        raise _not_differentiable(op)
    if mutable:
        places = tensors_among(arguments := snapshot(op, arguments))
    if places is _ONLY_X:
        return _eager((op, arguments, places), x)
    return _eager((op, arguments, places), *[arguments[at] for at in places])


def run_operator(name: str, *arguments: Any) -> Any:
    op = OPS[name]
    if op.parts:
        return tuple(run_operator(part.name, *arguments, *own) for part, own in op.parts)
    values = operators.typed(op, arguments)
    if op.detached:
        values = [value.detach() if isinstance(value, Tensor) else value for value in values]
    if op.differentiable and op.results(*values[OWN:])[0].rule is Rule.TOTAL and len(values[AXIS]) == 1:
        result = operators.result_type(values[X], values[DTYPE])
        types = type_name(torch.promote_types(result, torch.float32)), type_name(result)
        scores = Scores(values[X], tuple(values[AXIS]), None, False, None, None, *types)
        return op.run(_Unreduced(values), scores, *values[OWN:])
    if not (may_transform() or forward_ad._current_level >= 0):
        return operators.operator(op)(*values)
    if forward_transforms() > 1:
        raise _nested_forward_mode()
    values[AXIS] = _Axes(values[AXIS])
    return _Transformable.apply(*values, name)  # type: ignore[no-untyped-call]


class _Unreduced(device.Tensors):
    """Leaves an op's sum over slices to PyTorch's operations, so that `vmap` can take it for each sample."""

    def __init__(self, values: list[Any]) -> None:
        self.values = values

    def compute(self, op: Op, scores: Scores, *own: Any) -> Any:
        return run_operator(op.name, *self.values[:DTYPE], getattr(torch, scores.work), *own)


def _not_differentiable(op: Op) -> RuntimeError:
    return RuntimeError(
        f"idealmax.grad.{op.name.removeprefix('grad_')} has no gradient of its own; detach its arguments, or "
        "differentiate the forward function with create_graph=True"
    )


def _nested_forward_mode() -> NotImplementedError:
    return NotImplementedError(  # PyTorch would give zeros
        "forward mode cannot be nested through idealmax; use torch.func.hessian, or jacrev for one order"
    )


def _remember(ctx: Any, op: Op, arguments: Arguments, places: list[int], y: Tensor) -> list[Any]:
    """Note the call in `ctx`, and return the tensors to save: those at `places`, and the result if needed.

    Other results are left free, since `loss /= n` is common.
    """
    x = arguments[X]
    if places is _ONLY_X:  # the usual case, in half the time
        ctx.call = op, [None, *arguments[AXIS:]], places, (x.dtype, y.dtype), 0 if op.from_result else None
        return [y if op.from_result else x]
    constants, saved, y_at = list(arguments), [], None
    for at in places:
        saved.append(constants[at])
        constants[at] = None
    if op.from_result:
        y_at = 0 if _SCORE_PLACES.isdisjoint(places) else len(saved)  # in x's place, if x's memory can go
        saved[y_at : y_at + 1] = (y,)
    ctx.call = op, constants, places, (x.dtype, y.dtype), y_at
    return saved


def _recall(ctx: Any) -> tuple[list[Any], Tensor | None]:
    op, constants, places, _, y_at = ctx.call
    if not op.differentiable:
        raise _not_differentiable(op)
    arguments, saved = constants.copy(), ctx.saved_tensors
    for number, at in enumerate(places):
        arguments[at] = saved[number]
    return arguments, None if y_at is None else saved[y_at]


def _gradients(ctx: Any, dy: Tensor, wanted: list[int]) -> dict[int, Tensor]:
    (op, _, _, types, _), (arguments, y) = ctx.call, _recall(ctx)
    if is_dynamo_compiling():  # compiled autograd
        from idealmax.adapters.torch.opaque import gradients

        return dict(zip(wanted, gradients(op.name, arguments, types, y, dy, wanted), strict=True))
    again = is_grad_enabled() or forward_ad._current_level >= 0 or may_be_batched(dy)
    if again or not kernels_give(op, arguments, wanted, not needs_operator(dy, *arguments)):
        return by_derivative(run, op, arguments, types, y, dy, wanted)
    return by_kernels(run, op, arguments, types, y, dy, wanted)


class _Eager(Function):
    """It takes `(op, arguments, places)`, and then the tensors at those places."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Op, Arguments, list[int]], x: Tensor, *_: Tensor) -> Any:
        op, arguments, places = call
        if x.is_cpu:
            result, resumed, kept = host.compute(op, arguments, places), None, None
        else:
            result, resumed, kept = device.begin(op, arguments)
        saved = _remember(ctx, op, arguments, places, result if op.returns is None else result[0])
        if resumed:
            ctx.resumed = resumed
            saved.append(kept)
        ctx.save_for_backward(*saved)
        return result

    @staticmethod
    def backward(ctx: Any, dy: Tensor, *_: Any) -> Any:
        op, constants, places, (x_type, y_type), y_at = ctx.call
        only_x = places is _ONLY_X or True not in ctx.needs_input_grad[2:]
        if (
            not (only_x and x_type is y_type and type(dy) is Tensor)
            or is_grad_enabled()
            or is_watched(dy)
            or may_be_batched(dy)
        ):
            wanted = [at for at, needed in zip(places, ctx.needs_input_grad[1:], strict=True) if needed]
            return None, *map(_gradients(ctx, dy, wanted).get, places)
        # This is what training loops do most: one call of the backward op, with little Python around it.
        saved, on_cpu = ctx.saved_tensors, dy.is_cpu
        if not on_cpu and hasattr(ctx, "resumed"):
            return None, device.resume(ctx.resumed, saved[-1], saved[0], dy), *_NONES[: len(places) - 1]
        arguments, tensors = constants.copy(), [X, OWN]
        arguments[X], arguments[DTYPE] = saved[y_at or 0], None
        if places is not _ONLY_X:
            for number, at in enumerate(places[1:], 1):
                arguments[at] = saved[number]
                tensors.append(at + (at >= OWN))  # the own arguments move up, behind `dy`
        arguments.insert(OWN, dy)
        if len(op.logits) > 1:
            arguments[OWN + 1 :] = op.backward_arguments("x", *arguments[OWN + 1 :])
        if op.reduces and on_cpu and not dy.ndim:
            arguments[tensors.pop(1)] = dy.item()  # a number is sooner made than an array
        dx = (host if on_cpu else device).compute(op.backward, arguments, tensors, last=op.reduces)
        return (None, dx) if places is _ONLY_X else (None, dx, *_NONES[: len(places) - 1])


_eager: Any = super(Function, _Eager).apply  # all that `Function.apply` adds is for `torch.func`
if hasattr(
    _Eager, "_backward_cls"
):  # its own `apply` only looks `backward` up, which takes a small kernel's time
    _Eager._backward_cls.apply = _Eager.backward  # type: ignore[attr-defined]


def _setup(op: Op, ctx: Any, inputs: Any, output: Any) -> list[Any]:
    saved = _remember(ctx, op, inputs, tensors_among(inputs), unpacked(output)[0])
    if op.differentiable:
        ctx.save_for_backward(*saved)
    return saved


def _backward(ctx: Any, dy: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
    wanted = [at for at, needed in enumerate(ctx.needs_input_grad) if needed]
    found = {} if dy is None else _gradients(ctx, dy, wanted)
    return tuple(map(found.get, range(len(ctx.needs_input_grad))))


class _Axes(tuple[int, ...]):
    """One argument, where `torch.func` would take a list or a tuple apart. Each level gets the same one."""

    has_tangent = False


class _Transformable(Function):
    """The operator for `torch.func` and forward mode, neither of which follows `register_autograd`."""

    generate_vmap_rule = True

    @staticmethod
    def forward(*arguments: Any) -> Any:
        x, axes, *others, name = arguments
        return operators.operator(OPS[name])(x, list(axes), *others)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        saved = _setup(op := OPS[inputs[-1]], ctx, inputs[:-1], output)
        if op.differentiable:
            ctx.y_shape = unpacked(output)[0].shape
            # `jvp` must tell which tangents exist. But PyTorch 2.6's vmap takes no None for a second result.
            ctx.set_materialize_grads(op.returns is not None and forward_ad._current_level < 0)
            ctx.save_for_forward(*saved)

    backward = staticmethod(_backward)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        """The gradient is linear in `dy`, and this is its transpose."""
        op, constants, _, types, _ = ctx.call
        if constants[AXIS].has_tangent:  # `forward_transforms` could not tell
            raise _nested_forward_mode()
        constants[AXIS].has_tangent = True
        arguments, y = _recall(ctx)
        wanted = [at for at, t in enumerate(tangents) if t is not None and t.is_floating_point()]
        dy = torch.zeros(ctx.y_shape, dtype=types[1], device=arguments[X].device)
        evaluated = []

        def record(op: Op, arguments: Arguments) -> Any:
            evaluated.append(run(op, arguments))
            return evaluated[-1]

        def gradients(dy: Tensor) -> dict[int, Tensor]:
            return by_derivative(lambda *_: evaluated.pop(0), op, arguments, types, y, dy, wanted)

        # Inside `vjp` forward mode is on again, so an op that ran there would come back here without end.
        by_derivative(record, op, arguments, types, y, dy, wanted)
        found, transpose = torch.func.vjp(gradients, dy)[:2]
        (result,) = transpose({at: tangents[at].to(like.dtype) for at, like in found.items()})
        return result if op.returns is None else (result, None)


for _op in operators.REGISTERED:
    torch.library.register_autograd(
        f"idealmax::{_op.name}", _backward, setup_context=partial(_setup, _op), lib=operators.LIBRARY
    )
