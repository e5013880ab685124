"""Losses on class indices on a GPU, whose kernels check, weight and reduce them with no other operation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor

from idealmax.arrays.calls import losses, operands
from idealmax.arrays.library import Library
from idealmax.rules import arguments
from idealmax.rules.scores import Scores


def checked(
    library: Library, kernels: Any, scores: Scores, target: Any, *settings: Any
) -> tuple[Any, ...] | None:
    """The kernels' target, weight and `Loss`, or None if the target holds no class indices."""
    n, name = arguments.slice_length(scores), "target" if settings else "index"
    if type(target) is int and not settings:
        arguments.check_range(name, target, target, n, "the length of x along axis")
    target, dtype = operands.plain(library, scores, name, target)
    if settings and target.is_floating_point():
        return None
    arguments.check_integers(name, dtype, target.shape)
    if settings or target.ndim:
        arguments.check_shape(name, target.shape, operands.slices(scores), "a class index per slice")
    if not settings:
        return target, None, kernels.Loss(sign=-1)
    weight, ignore_index, smoothing, reduction = settings
    arguments.check_choice("reduction", reduction, arguments.REDUCTIONS)
    if weight is not None:
        weight = operands.reals(library, scores, "weight", weight).contiguous()
        arguments.check_shape("weight", weight.shape, (n,), "one value per class")
    ignore_index = arguments.integer("ignore_index", ignore_index)
    return target, weight, kernels.Loss(ignore_index, arguments.smoothing(smoothing), reduction)


def run(library: Library, kernels: Any, call: Callable[..., Any], scores: Scores, *own: Any) -> Any:
    """The result of one of `losses`' four functions on classes, or None if the kernels cannot give it."""
    gradient = call in (losses.grad_log_prob, losses.grad_cross_entropy)
    if (ready := checked(library, kernels, scores, *own[gradient:])) is None:
        return None
    if not gradient:
        return kernels.class_loss(scores, *ready)[0]
    dy: Tensor = operands.reals(library, scores, "dy", own[0])
    if dy.ndim:
        wanted = operands.slices(scores) if ready[2].reduction == "none" else ()
        arguments.check_shape("dy", dy.shape, wanted, "one value per loss")
    both = kernels.class_loss_and_gradient(scores, dy, *ready)
    return both[1] if call is losses.grad_log_prob else both
