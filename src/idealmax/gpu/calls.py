"""The backend's functions, as `rules.backend` has them: each makes room for its results and launches."""

from __future__ import annotations

from functools import cache

import torch

from idealmax.gpu.kernels.core import LOG_SOFTMAX, LOGSUMEXP, SOFTMAX
from idealmax.gpu.kernels.cross_entropy import CROSS_ENTROPY, SMOOTHED_CROSS_ENTROPY
from idealmax.gpu.kernels.gradients import GRAD_LOG_SOFTMAX, GRAD_LOGSUMEXP, GRAD_SOFTMAX
from idealmax.gpu.launch import launch
from idealmax.gpu.program import Kernel
from idealmax.rules.axes import per_slice_shape
from idealmax.rules.scores import Array, Scores


def serves(scores: Scores) -> bool:
    """Whether the kernels take these scores: not float64, not empty, and on a card that Triton knows."""
    x = scores.x
    supported = not x.is_cuda or _is_supported(x.device)  # Triton's interpreter takes CPU tensors
    return scores.work == "float32" and x.numel() > 0 and supported


@cache
def _is_supported(device: torch.device) -> bool:
    return torch.version.hip is None and torch.cuda.get_device_capability(device) >= (8, 0)


def softmax(scores: Scores, return_logsumexp: bool) -> Array:
    return _normalise(SOFTMAX, scores, return_logsumexp)


def log_softmax(scores: Scores, return_logsumexp: bool) -> Array:
    return _normalise(LOG_SOFTMAX, scores, return_logsumexp)


def logsumexp(scores: Scores, keepdims: bool) -> Array:
    second = _per_slice(scores, scores.result, keepdims)
    launch(LOGSUMEXP, scores, {}, {"second": _kept(scores, second)})
    return second


def cross_entropy(scores: Scores, target: Array, weight: Array | None, smoothing: float) -> Array:
    return _losses(scores, target, weight, smoothing, None, None)


def grad_softmax(scores: Scores, dy: Array) -> Array:
    dx = _like_x(scores)
    launch(GRAD_SOFTMAX, scores, {"dy": dy, "y": dx}, {})
    return dx


def grad_log_softmax(scores: Scores, dy: Array) -> Array:
    dx = _like_x(scores)
    launch(GRAD_LOG_SOFTMAX, scores, {"dy": dy, "y": dx}, {})
    return dx


def grad_logsumexp(scores: Scores, dy: Array) -> Array:
    dx = _like_x(scores)
    launch(GRAD_LOGSUMEXP, scores, {"y": dx}, {"seed": _kept(scores, dy)})
    return dx


def grad_cross_entropy(
    scores: Scores, dy: Array, target: Array, weight: Array | None, smoothing: float
) -> tuple[Array, Array]:
    dx = _like_x(scores)
    return _losses(scores, target, weight, smoothing, _kept(scores, dy), dx), dx


def _normalise(kernel: Kernel, scores: Scores, return_logsumexp: bool) -> Array:
    y, second = _like_x(scores), _per_slice(scores, scores.result) if return_logsumexp else None
    if scores.result == "float32" and (kernel.apart or return_logsumexp):
        kernel = kernel._replace(held=2)  # what it will write from, beside the terms of `rest` in float64
    launch(kernel, scores, {"y": y}, {"second": None if second is None else _kept(scores, second)})
    return y if second is None else (y, second)


def _losses(
    scores: Scores,
    target: Array,
    weight: Array | None,
    smoothing: float,
    seed: Array | None,
    dx: Array | None,
) -> Array:
    kernel = SMOOTHED_CROSS_ENTROPY if smoothing else CROSS_ENTROPY
    if dx is not None:  # it holds both x, to know the dead entries, and the exponentials
        kernel = kernel._replace(held=max(kernel.held, 2))
    if weight is not None:
        weight = weight.reshape(-1, *(1,) * (scores.x.ndim - 1 - scores.axes[0]))
    losses = _per_slice(scores, scores.work)
    per_slice = {"target": _kept(scores, target), "seed": seed, "second": _kept(scores, losses)}
    launch(kernel, scores, {"weight": weight, "y": dx}, per_slice, smoothing)
    return losses


def _like_x(scores: Scores) -> torch.Tensor:
    return torch.empty_like(scores.x, dtype=getattr(torch, scores.result))


def _per_slice(scores: Scores, dtype: str, keepdims: bool = False) -> torch.Tensor:
    shape = per_slice_shape(tuple(scores.x.shape), scores.axes, keepdims)
    return scores.x.new_empty(shape, dtype=getattr(torch, dtype))


def _kept(scores: Scores, per_slice: torch.Tensor) -> torch.Tensor:
    """A view with the reduced axes back, at length 1."""
    return per_slice.view(per_slice_shape(tuple(scores.x.shape), scores.axes, True))
