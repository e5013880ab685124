"""Tensors that NumPy cannot see, such as a GPU's. Nothing here waits for the device or reads a value."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from array_api_compat import torch as xp
from torch import Tensor

from idealmax import portable
from idealmax.arrays import array_api
from idealmax.arrays.calls import losses, segments, selection
from idealmax.arrays.torch import class_losses
from idealmax.arrays.torch.tensors import adopt, type_name, widest
from idealmax.gpu import card
from idealmax.rules.axes import Axis, Shape
from idealmax.rules.scores import Options, Scores, given_scale

_ON_CLASSES = (losses.log_prob, losses.grad_log_prob, losses.cross_entropy, losses.grad_cross_entropy)


def obstacle(scores: Scores) -> str | None:
    """Why the GPU's kernels cannot take these scores, or None if they can."""
    if scores.work != "float32" or not scores.x.numel():
        return "the kernels take neither float64 nor empty tensors"
    return card.obstacle(scores.x.device)


def backend(scores: Scores, like_x: Tensor | None = None) -> Any:
    """Who does the arithmetic on `scores`, and on a second tensor as large as x."""
    return portable if obstacle(scores) else _triton()


@cache
def _triton() -> SimpleNamespace:
    """The GPU's kernels, with the portable functions that it has none for."""
    from idealmax.gpu import calls

    return SimpleNamespace(**(vars(portable) | vars(calls)))


def unwrap(x: Tensor, axis: Axis, options: Options) -> Scores:
    """Check `x` and the score options, and make tensors on x's device of those that are arrays."""
    if options.dtype is not None:
        options = options._replace(dtype=type_name(options.dtype))
    scores = array_api.unwrap(TENSORS, x, axis, options)
    if not isinstance(scale := scores.scale, Tensor):
        return scores
    name = given_scale(options)[0]
    _require(scale >= 0 if scores.reciprocal else scale == scale, f"{name} is NaN or out of range")
    return scores._replace(scale=scale.to(widest(x)))


def _require(condition: Tensor, message: str) -> None:
    """Have the device itself stop the program unless `condition` holds throughout, as PyTorch's losses do."""
    torch._assert_async(condition.all(), f"idealmax: {message}")


class _Tensors:
    """PyTorch as a `Library`."""

    xp: Any = xp

    def backend(self, scores: Scores, like_x: Tensor | None = None) -> Any:
        return backend(scores, like_x)

    def adopt(self, value: Any, like: Tensor) -> tuple[Tensor, str, Tensor | None]:
        unmasked = adopt(~value.mask, like) if np.ma.is_masked(value) else None
        tensor = adopt(value, like)
        return tensor, type_name(tensor.dtype), unmasked

    def dense(self, array: Tensor, type_name: str, shape: Shape) -> Tensor:
        dtype = widest(array) if type_name == "float64" else getattr(torch, type_name)
        return array.to(dtype).expand(shape).contiguous()

    def extremes(self, array: Tensor) -> None:
        return None

    def sum(self, array: Tensor, divisor: Any = 1.0) -> Tensor:
        return mean(array, divisor)

    def rounded(self, array: Tensor, type_name: str) -> Tensor:
        return array.to(getattr(torch, type_name))


TENSORS = _Tensors()


def mean(terms: Tensor, divisor: float | Tensor) -> Tensor:
    """The sum of `terms` over `divisor`, or 0 if that is 0, in the device's widest type."""
    total = terms.sum(dtype=widest(terms))
    if isinstance(divisor, Tensor):
        return torch.where(divisor == 0, 0.0, total / torch.where(divisor == 0, 1.0, divisor))
    return total if divisor == 1 else total / divisor if divisor else torch.zeros_like(total)


def core(name: str, x: Tensor, axis: Axis, options: Options, flag: bool) -> Any:
    scores = unwrap(x, axis, options)
    return getattr(backend(scores), name)(scores, flag)


def family(call: Callable[..., Any], x: Tensor, axis: Axis, options: Options, *arguments: Any) -> Any:
    scores = unwrap(x, axis, options)
    if call in _ON_CLASSES and not obstacle(scores):
        result = class_losses.run(TENSORS, _triton(), call, scores, *arguments)
        if result is not None:
            return result
    if len(scores.axes) == 1:
        _require_ranges(call, x, x.shape[scores.axes[0]], *arguments)
    result = call(TENSORS, scores, *arguments)
    if call is selection.sample:
        _require(result >= 0, "cannot sample from a slice that holds a NaN or no live entry")
    return result


def _require_ranges(call: Callable[..., Any], x: Tensor, n: int, *arguments: Any) -> None:
    """The checks that `arrays.calls` leaves out because it cannot read the values."""
    if call in (losses.log_prob, losses.grad_log_prob):
        _require_indices("index", adopt(arguments[-1], x), n)
    elif call in (losses.cross_entropy, losses.grad_cross_entropy):
        _require_indices("target", adopt(arguments[-5], x), n, arguments[-3])
    elif call in (segments.forward, segments.gradient) and arguments[-1] is not None:
        _require_indices("segment_ids", adopt(arguments[-2], x), arguments[-1])
    elif call is selection.sample:
        top_k, *shares = (None if value is None else adopt(value, x) for value in arguments[1:4])
        if top_k is not None:
            _require(top_k >= 1, "top_k must be at least 1")
        for share in shares:
            if share is not None:
                _require(share.clamp(0, 1) == share, "top_p and min_p must be between 0 and 1")


def _require_indices(name: str, indices: Tensor, limit: int, ignored: int | None = None) -> None:
    if not indices.is_floating_point():
        indices = indices.long()
        inside = indices.clamp(0, limit - 1) == indices
        _require(inside if ignored is None else inside | (indices == ignored), f"{name} is out of range")
