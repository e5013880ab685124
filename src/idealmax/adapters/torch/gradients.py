"""The gradients of one call, by its arguments' places: from the op's kernels, or from its derivative."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import inf
from typing import Any

import torch
from torch import Tensor

from idealmax.adapters.torch.device import Tensors
from idealmax.adapters.torch.operators import typed
from idealmax.adapters.torch.tensors import adopt, widest
from idealmax.core.axes import reduced_axes
from idealmax.core.op import AXIS, BIAS, OWN, TEMPERATURE, THETA, WHERE, Arguments, Op, Rule, X, unpacked
from idealmax.core.point import Point
from idealmax.core.scores import Scores

Run = Callable[[Op, Arguments], Any]
"""Runs an op so that autograd follows it."""
Types = tuple[torch.dtype, torch.dtype]
"""x's and the result's."""

_LOWEST, _HIGHEST = (
    1e-6,
    1e6,
)  # for θ within these, dx neither underflows nor overflows much before dx/θ would
_BARELY_SUPPORTED = (torch.uint16, torch.uint32, torch.uint64)  # PyTorch cannot even compare them with int64


class TensorPoint(Point):
    library = Tensors()
    detach = staticmethod(Tensor.detach)
    run: Run

    def evaluate(self, op: Op, *own: Any) -> Any:
        x, axes, scale, reciprocal, where, bias, *_ = self.scores
        theta, temperature = (None, scale) if reciprocal else (scale, None)
        return self.run(op, (x, axes, theta, temperature, where, bias, self.work, *own))

    def cummax(self, values: Tensor, axis: int) -> Tensor:
        return values.cummax(axis).values

    def add_at(self, like: Tensor, indices: Tensor, terms: Tensor, axis: int) -> Tensor:
        zeros = torch.zeros_like(like)
        return (zeros.index_add if indices.ndim == 1 else zeros.scatter_add)(axis, indices, terms)


def by_derivative(
    run: Run,
    op: Op,
    arguments: Arguments,
    types: Types,
    y: Any,
    dy: Tensor,
    wanted: Sequence[int],
    make_point: Callable[..., TensorPoint] = TensorPoint,
) -> dict[int, Tensor]:
    """Autograd can follow these in turn. `y` is the result, if that was saved."""
    values, names = typed(op, arguments), {at: op.names[at] for at in wanted}
    for at, name in names.items():
        if op.arguments[at].rule is Rule.POSITIONS:  # as for the class weights in PyTorch's own losses
            raise RuntimeError(f"{op.name} has no gradient for {name}; pass {name}.detach()")
        if at in (THETA, TEMPERATURE):
            names[at] = "scale"
    for at, value in enumerate(values[OWN:], OWN):
        if isinstance(value, Tensor) and value.dtype in _BARELY_SUPPORTED and op.names[at] not in op.logits:
            values[at] = value.long()
    x, axes, theta, temperature, where, bias = values[: BIAS + 1]
    wide = any(dtype is torch.float64 or not dtype.is_floating_point for dtype in types)
    scale = theta if temperature is None else temperature
    scores = Scores(x, tuple(axes), scale, temperature is not None, where, bias, "", "")
    point = make_point(op, scores, values[OWN:], widest(x) if wide else torch.float32, y)
    point.run = run
    found = point.gradients(dy, names.values())
    return {at: found[name].sum_to_size(values[at].shape) for at, name in names.items()}


def kernels_give(op: Op, arguments: Arguments, wanted: Sequence[int], readable: bool) -> bool:
    """Whether `by_kernels` can. For a scale's gradient it reads the scale, so only eagerly on the CPU."""
    x = arguments[X]
    for at in wanted:
        if at in (THETA, TEMPERATURE):
            scale, simple = arguments[at], readable and x.is_cpu and len(op.logits) == 1 and not op.grouped
            if not (simple and x.ndim and x.numel() and ((scale >= _LOWEST) & (scale <= _HIGHEST)).all()):
                return False
        elif at != BIAS and op.names[at] not in op.logits:
            return False
    return True


def by_kernels(
    run: Run, op: Op, arguments: Arguments, types: Types, y: Any, dy: Tensor, wanted: Sequence[int]
) -> dict[int, Tensor]:
    x, axis, theta, temperature, where, bias, _, *own = arguments
    (x_type, y_type), dtype = types, None  # or the gradient's type, where x's does not suit it
    summed = BIAS in wanted or THETA in wanted or TEMPERATURE in wanted
    if y_type is not x_type or summed:
        dtype = torch.float64 if y_type is torch.float64 or not x_type.is_floating_point else x_type
        dtype = torch.promote_types(dtype, torch.float32) if summed else dtype
    common = (x if y is None else y, axis, theta, temperature, where, bias, dtype, dy)
    found = {}
    for name in op.logits:
        if (at := op.names.index(name)) in wanted or summed:
            given = own.copy()
            if at != X:
                given[at - OWN] = adopt(arguments[at], x).expand_as(x)
            found[at] = unpacked(run(op.backward, (*common, *op.backward_arguments(name, *given))))[-1]
    if BIAS in wanted:
        first, *others = found.values()
        found[BIAS] = sum(others, first)
    if THETA in wanted or TEMPERATURE in wanted:
        found[THETA] = found[TEMPERATURE] = _by_scale(op, arguments, found[X])
    return {at: found[at] if at == X else found[at].sum_to_size(arguments[at].shape) for at in wanted}


def _by_scale(op: Op, arguments: Arguments, dx: Tensor) -> Tensor:
    """The result depends on θ and on `z = x + bias` only through `θ·z`, so `θ·dθ = Σ z·dx = −T·dT`.

    This takes far fewer passes than the op's derivative, but says nothing at θ = 0.
    """
    x, bias, where = arguments[X], arguments[BIAS], arguments[WHERE]
    axes, z = reduced_axes(arguments[AXIS], x.ndim), x.to(dx.dtype)

    def total(terms: Tensor) -> Tensor:
        return terms.sum(axes, keepdim=True) if axes else terms

    if bias is not None:
        z = z + adopt(bias, x).to(dx.dtype)
    if where is not None:
        z = torch.where(adopt(where, x), z, -inf)
    # Unless the result shifts with the scores, Σ dx is 0, and centring avoids a cancellation.
    terms = z * dx if op.shifts or not axes else (z - z.amax(axes, keepdim=True)).mul_(dx)
    product = total(terms.nan_to_num_(0.0, 0.0, 0.0))  # an infinite entry adds nothing
    product = torch.where(total(dx).isnan(), torch.nan, product)
    return product / (arguments[THETA] if arguments[TEMPERATURE] is None else -arguments[TEMPERATURE])
